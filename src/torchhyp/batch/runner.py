"""Run a batch, in one process or sharded over the ranks of ``torchrun``."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..errors import InputError
from ..io.atomic import report_write_errors
from ..progress import track_progress
from ..studies import distributed
from .directory import delete_incomplete_files, open_batch_directory, write_summary
from .planning import InputSelection, iter_tasks, relocate_records
from .records import Record, read_records
from .worker import BatchWorker, StackAnalysis


class BatchOutcome(NamedTuple):
    summary: pd.DataFrame
    analysed_count: int  # the series of this run, without those that an earlier run completed


class _Shard(NamedTuple):
    reused: list[Record]
    analysed: list[Record]
    failures: list[Record]


def run_batch(
    selection: InputSelection,
    analyse: StackAnalysis,
    out: Path,
    *,
    settings: dict[str, Any],
    overwrite: bool = False,
    other_inputs: Sequence[Path] = (),
    format_error: Callable[[InputError], str] = str,
) -> BatchOutcome | None:
    """Analyse the series that ``out`` has no result for, and summarize all that it then holds.

    Args:
        settings: What defines the analysis. It must equal that of the results in ``out``.
        other_inputs: Files besides the series that ``overwrite`` must not destroy.
        format_error: Returns the text of an error for its row of the summary.

    Returns:
        The outcome on rank 0, and None on the others.

    Raises:
        InputError: If no series of ``selection`` has a result.
    """
    with distributed.join_process_group(), contextlib.ExitStack() as stack:
        is_root = distributed.get_rank_and_world_size()[0] == 0

        def open_directory() -> tuple[Path, list[Record]]:
            inputs = [*selection.files, *other_inputs]
            directory = stack.enter_context(open_batch_directory(out, settings, overwrite, inputs))
            return directory, relocate_records(read_records(directory), selection.files)

        directory, stored = _gather_or_raise(open_directory if is_root else None)[0]
        shards = _gather_or_raise(lambda: _run_shard(selection, analyse, directory, stored, out))
        if not is_root:
            return None
        reused, analysed, failures = (
            [record for records in part for record in records] for part in zip(*shards, strict=True)
        )
        for failure in failures:
            error = InputError(failure["message"], parameters=failure["parameters"])
            failure["message"] = format_error(error)
        if not reused and not analysed:
            first = failures[0]
            scope = f"none of the {len(failures)} inputs can be analysed; " if failures[1:] else ""
            name = "" if Path(first["file"]).name in first["message"] else f"{first['file']}: "
            raise InputError(scope + name + first["message"])
        current = reused + analysed
        earlier = _find_unrelated_records(stored, current + failures)
        summary = write_summary(directory, settings, current + earlier, failures)
        delete_incomplete_files(directory, [*{r["name"]: r for r in stored + analysed}.values()])
        return BatchOutcome(summary, len(analysed))


def _run_shard(
    selection: InputSelection,
    analyse: StackAnalysis,
    directory: Path,
    stored: Sequence[Record],
    out: Path,
) -> _Shard:
    rank, world_size = distributed.get_rank_and_world_size()
    reused: list[Record] = []
    file_count = 1 if selection.join else max(1, len(selection.files[rank::world_size]))
    with track_progress(file_count, "series") as progress, report_write_errors(out):
        worker = BatchWorker(directory, analyse, progress.update)
        for tasks in iter_tasks(selection, stored, rank, world_size):
            reused += [task.source for task in tasks if task.series is None]
            missing = [(source, series) for source, series in tasks if series is not None]
            progress.total += len(missing) - 1  # an unopened file counts as one series
            for source, series in missing:
                worker.add_series(source, series)
        worker.flush_stacks()
    return _Shard(reused, worker.records, worker.failures)


def _gather_or_raise(function: Callable[[], Any] | None) -> list[Any]:
    """Return each rank's result. An error on one rank is raised on all, so that none waits."""
    try:
        result = function() if function else None
    except (InputError, OSError) as error:
        result = error
    results = distributed.gather_from_ranks(result)
    for each in results:
        if isinstance(each, Exception):
            raise each
    return results


def _find_unrelated_records(stored: Sequence[Record], sources: Sequence[Record]) -> list[Record]:
    """Return the ``stored`` records whose data none of ``sources`` covers."""

    def list_paths(record: Record) -> set[str]:
        return {record["path"], *(entry[0] for entry in record["fingerprint"])}

    covered = {(path, source["channel"]) for source in sources for path in list_paths(source)}
    return [
        record
        for record in stored
        if covered.isdisjoint(
            (path, channel) for path in list_paths(record) for channel in (record["channel"], "")
        )
    ]
