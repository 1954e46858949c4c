"""Read stored reports: a directory of its own, or one series of a batch directory."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from ..errors import InputError
from ..io import archive
from .migration import migrate_format_1
from .tables import ReportTables

FRAME_GROUPS = ("transients", "lines", "sample_statistics")
TABLE_GROUPS = ("table", "spectrum", *FRAME_GROUPS)


class StoredReport(NamedTuple):
    """The tables of a report, and the netCDF groups of its posterior if they were read."""

    tables: ReportTables
    posterior_groups: dict[str, xr.Dataset]

    def select_series(self, record: dict[str, Any]) -> "StoredReport":
        """Return the series of this chunk of a batch that ``record`` describes."""
        index, described = record["index"], record["input"]
        tables = self.tables.select_series(index)
        transients = tables.transients
        if "start_time" in described:
            transients = transients.assign(clock_time=described["start_time"] + transients["time"])
        settings = tables.settings | {"input": described, "notes": record["notes"]}

        def select_group(group: xr.Dataset) -> xr.Dataset:
            size = group.sizes.get("element", 0) // self.tables.series_count
            indexer = {"element": slice(index * size, (index + 1) * size)}
            return group.isel(
                indexer | self.tables.build_indexer(index), drop=True, missing_dims="ignore"
            )

        return StoredReport(
            replace(tables, transients=transients, settings=settings),
            {name: select_group(group) for name, group in self.posterior_groups.items()},
        )


def is_batch_directory(directory: str | Path) -> bool:
    return (Path(directory) / archive.MANIFEST_FILE).is_file()


def read_report(directory: str | Path, group_names: Sequence[str] | None = None) -> StoredReport:
    """Read a directory or a netCDF file: all its groups, or only ``group_names``."""
    directory = Path(directory).expanduser()
    if is_batch_directory(directory):
        raise InputError(
            f"{directory} holds a batch of series: name one of the directories in the result "
            f"column of its {archive.SUMMARY_FILE}"
        )
    path = directory / archive.RESULT_FILE if directory.is_dir() else directory
    if not path.is_file() and (directory / archive.RECORD_FILE).is_file():
        return read_batch_series([directory], group_names)[0]
    if not path.is_file():
        raise InputError(f"there is no report at {directory}: {path} does not exist")
    groups, settings, version = archive.read_groups(path, group_names)
    if version == 1:
        groups, settings = migrate_format_1(groups, settings)
    frames = {name: groups.pop(name).to_dataframe().reset_index(drop=True) for name in FRAME_GROUPS}
    tables = ReportTables(
        table=groups.pop("table"), spectrum=groups.pop("spectrum"), settings=settings, **frames
    )
    return StoredReport(tables, groups)


def read_batch_series(
    directories: Sequence[Path], group_names: Sequence[str] | None = None
) -> list[StoredReport]:
    """Read series directories of a batch. Each chunk that they refer to is read once."""
    chunks: dict[Path, StoredReport] = {}
    reports = []
    for directory in directories:
        record = archive.read_json(directory / archive.RECORD_FILE)
        path = get_chunk_path(directory, record)
        if not path.is_file():
            raise InputError(
                f"{directory} refers to {path}, which does not exist: "
                "copy a batch directory as a whole"
            )
        if path not in chunks:
            chunks[path] = read_report(path, group_names)
        reports.append(chunks[path].select_series(record))
    return reports


def get_chunk_path(series_directory: Path, record: dict[str, Any]) -> Path:
    """Return ``DIR/chunks/NAME`` for ``DIR/series/FILE/CHANNEL``."""
    batch_directory = series_directory.resolve().parent.parent.parent
    return batch_directory / archive.CHUNK_DIRECTORY / record["chunk"]


def find_batch_series(directory: Path, series: str | None) -> Path:
    """Return the directory of the series whose channel, file or ``FILE/CHANNEL`` is ``series``."""
    rows = read_batch_summary(directory).query("result != ''")
    matches = [
        row.result
        for row in rows.itertuples()
        if series
        in (None, row.channel, row.name, row.file, Path(row.file).name, Path(row.file).stem)
    ]
    if len(matches) != 1:
        raise InputError(
            f"{len(matches)} series in {directory} match: select one with series=, by its channel, "
            f"its file, or both, such as {rows['name'].iloc[0]!r}",
            parameters=("series",),
        )
    return directory / matches[0]


def read_batch_summary(directory: Path) -> pd.DataFrame:
    """Return the rows of a batch directory's summary, with their text unescaped."""
    manifest = archive.read_json(directory / archive.MANIFEST_FILE)
    if "summary" not in manifest:
        raise InputError(f"{directory} holds an unfinished batch: run its command again")
    return pd.DataFrame(manifest["summary"])
