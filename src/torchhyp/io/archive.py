"""The files of a result directory: that of one report, or that of a batch of series."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from ..errors import InputError
from .atomic import recover_directory, validate_inputs_preserved
from .escaping import escape_formula
from .locking import lock_directory
from .streams import open_hdf5_stream

FORMAT_VERSION = 2

TABLE_FILE, FIGURE_FILE, RESULT_FILE = "table.csv", "spectrum.png", "result.nc"
REPORT_FILES = (TABLE_FILE, FIGURE_FILE, RESULT_FILE)
DIAGNOSTIC_FILES = ("corner.png", "traces.png")

SUMMARY_FILE, OVERVIEW_FILE, MANIFEST_FILE = "summary.csv", "overview.png", "batch.json"
SERIES_DIRECTORY, CHUNK_DIRECTORY, RECORD_FILE = "series", "chunks", "series.json"
BATCH_ENTRIES = (SUMMARY_FILE, OVERVIEW_FILE, MANIFEST_FILE, SERIES_DIRECTORY, CHUNK_DIRECTORY)


def list_report_files(diagnostics: bool) -> tuple[str, ...]:
    return REPORT_FILES + DIAGNOSTIC_FILES if diagnostics else REPORT_FILES


def list_result_entries(directory: Path) -> list[str]:
    """Return the names in ``directory`` that belong to the results stored there."""
    names_by_marker = {RESULT_FILE: list_report_files(True), MANIFEST_FILE: BATCH_ENTRIES}
    return [
        name
        for marker, names in names_by_marker.items()
        for name in names
        if (directory / marker).exists() and (directory / name).exists()
    ]


@contextlib.contextmanager
def reserve_directory(
    directory: Path,
    names: Sequence[str],
    overwrite: bool,
    *,
    inputs: Iterable[Path] = (),
    replaces_result: bool = True,
) -> Iterator[None]:
    """Lock ``directory``, and check that the entries ``names`` may be written in it.

    Args:
        inputs: Files that must not be replaced, even with ``overwrite``.
        replaces_result: Whether all entries of a result stored there will be deleted too.
    """
    with lock_directory(directory):
        recover_directory(directory)
        result_entries = list_result_entries(directory) if replaces_result else []
        existing = [name for name in (*names, *result_entries) if (directory / name).exists()]
        validate_inputs_preserved([directory / name for name in existing], inputs)
        for name in existing:
            is_own = name in result_entries and name in (SERIES_DIRECTORY, CHUNK_DIRECTORY)
            if (directory / name).is_dir() and not is_own:
                raise InputError(f"cannot write to {directory}: its {name} is a directory")
        if existing and not overwrite:
            raise InputError(
                f"{directory} already holds {existing[0]}: choose another directory, "
                "or replace it with overwrite=True",
                parameters=("overwrite",),
            )
        yield


def write_table(path: Path, table: xr.Dataset) -> None:
    """Write a report's table as CSV, with the batch axes and the bin as leading columns."""
    rows = table.to_dataframe(dim_order=table["n"].dims)
    if "channel" in table.dims:
        rows = rows.rename(escape_formula, level="channel")
    rows.to_csv(path, index=table["n"].ndim > 1)


def write_frame(path: Path, frame: pd.DataFrame) -> None:
    """Write ``frame``, whose text may come from a user's files, as CSV."""
    text_columns = frame.select_dtypes(exclude=["number", "bool"])
    frame.assign(**text_columns.map(escape_formula)).to_csv(path, index=False)


def write_groups(path: Path, groups: dict[str, xr.Dataset], settings: dict[str, Any]) -> None:
    """Write one netCDF file. Clears ``groups``."""
    metadata = json.dumps({"format_version": FORMAT_VERSION, **settings})
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs={"torchhyp": metadata}), **groups})
    with open_hdf5_stream(path) as stream:
        tree.to_netcdf(stream, engine="h5netcdf")
    # Reference cycles, the tree's and Matplotlib's, would keep the draws in memory.
    tree.children = {}
    groups.clear()


def read_groups(
    path: Path, group_names: Sequence[str] | None = None
) -> tuple[dict[str, xr.Dataset], dict[str, Any], int]:
    """Return the groups (all, or those in ``group_names``), settings and format of a result."""
    try:
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            settings = json.loads(tree.attrs["torchhyp"])
            version = settings.pop("format_version")
            groups = {
                name: group.to_dataset().load()
                for name, group in tree.children.items()
                if group_names is None or name in group_names
            }
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a torchhyp result, or is damaged") from error
    _validate_version(path, version)
    return groups, settings, version


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps({"format_version": FORMAT_VERSION, **content}), encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Return what `write_json` wrote."""
    try:
        content = json.loads(path.read_bytes())
        _validate_version(path, content["format_version"])
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a torchhyp result, or is damaged") from error
    del content["format_version"]
    return content


def _validate_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, which needs a newer torchhyp")
