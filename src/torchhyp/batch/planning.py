"""Find the series of a batch that one rank has yet to analyse."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..io.series import Series
from .inputs import BatchInput, FileReader, fingerprint_files, read_inputs
from .joining import join_consecutive_inputs
from .records import Record, assign_names


@dataclass(frozen=True)
class InputSelection:
    """The series of a batch.

    Attributes:
        read_file: Returns the series of one file, by channel.
        channels: What ``read_file`` selects. It is recorded, so that a complete file stays unread.
        join: Whether to join the consecutive files of each channel.
        start, end: As in `Series.between`, for each series after joining.
    """

    files: Sequence[Path]
    read_file: FileReader
    channels: Sequence[str] = ()
    join: bool = False
    start: str | None = None
    end: str | None = None


class BatchTask(NamedTuple):
    """``series`` is None if ``source`` is an earlier run's record, and is still valid."""

    source: Record
    series: Series | InputError | None


def relocate_records(records: Sequence[Record], files: Sequence[Path]) -> list[Record]:
    """Point each record whose file has moved at the one of ``files`` that has the same name."""
    paths = {str(file): str(file.resolve()) for file in files}

    def relocate_record(record: Record) -> Record:
        if record["file"] not in paths or Path(record["path"]).exists():
            return record
        path, ((_, *status), *others) = paths[record["file"]], record["fingerprint"]
        return record | {"path": path, "fingerprint": [[path, *status], *others]}

    return list(map(relocate_record, records))


def iter_tasks(
    selection: InputSelection, records: Sequence[Record], rank: int, world_size: int
) -> Iterator[list[BatchTask]]:
    """Yield this rank's tasks for each file in turn. A file is opened only when it is reached."""
    records_by_path = defaultdict(list)
    for record in records:
        records_by_path[record["path"]].append(record)
    file_names = assign_names(
        {str(file.resolve()): file.stem for file in selection.files},
        {record["path"]: record["name"].partition("/")[0] for record in records},
    )
    fingerprints = {file: fingerprint_files([file]) for file in selection.files}

    def plan_inputs(inputs: list[BatchInput]) -> list[BatchTask]:
        """Return the tasks of the inputs that start with one file."""
        path = str(inputs[0].files[0].resolve())
        stored = {record["channel"]: record for record in records_by_path[path]}
        channel_names = assign_names(
            {each.channel: each.channel for each in inputs},
            {channel: record["name"].partition("/")[2] for channel, record in stored.items()},
        )
        tasks = []
        for each in inputs:
            source = {
                "name": f"{file_names[path]}/{channel_names[each.channel]}",
                "file": str(each.files[0]),
                "path": path,
                "channel": each.channel,
                "fingerprint": [entry for file in each.files for entry in fingerprints[file]],
                "selection": [list(selection.channels), len(inputs)],
            }
            record = stored.get(each.channel)
            if record and record["fingerprint"] == source["fingerprint"]:
                tasks.append(BatchTask(record, None))
            else:
                tasks.append(BatchTask(source, _select_samples(each.series, selection)))
        return tasks

    def plan_file(file: Path) -> list[BatchTask]:
        current = [
            record
            for record in records_by_path[str(file.resolve())]
            if record["fingerprint"] == fingerprints[file]
            and record["selection"][0] == list(selection.channels)
        ]
        if current and len(current) == current[0]["selection"][1]:
            return [BatchTask(record, None) for record in current]
        return plan_inputs(read_inputs(file, selection.read_file))

    if selection.join:
        inputs = (
            each for file in selection.files for each in read_inputs(file, selection.read_file)
        )
        inputs_by_file = defaultdict(list)
        for each in join_consecutive_inputs(inputs):
            inputs_by_file[each.files[0]].append(each)
        tasks = [task for group in inputs_by_file.values() for task in plan_inputs(group)]
        yield tasks[rank::world_size]
    elif len(selection.files) >= world_size:
        yield from map(plan_file, selection.files[rank::world_size])
    else:
        yield [task for file in selection.files for task in plan_file(file)][rank::world_size]


def _select_samples(series: Series | InputError, selection: InputSelection) -> Series | InputError:
    try:
        return (
            series.between(selection.start, selection.end) if isinstance(series, Series) else series
        )
    except InputError as error:
        return error
