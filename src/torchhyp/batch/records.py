"""The stored result of each series of a batch.

The series that were analysed together share one netCDF file, their chunk, because a file for each
would take longer to write than its analysis. A series' directory holds its table, and a record of
its index in the chunk and of its input. A series is complete once its record exists.
"""

import contextlib
import re
import uuid
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..analysis.report import get_tables, write_result_file
from ..errors import InputError
from ..io import archive
from ..io.atomic import write_atomically, write_together
from ..reporting.flags import compute_bin_flags
from ..reporting.sentences import format_evidence
from ..reporting.summary import summarize_series
from ..reporting.tables import ReportTables

if TYPE_CHECKING:
    from ..analysis.report import Report

type Record = dict[str, Any]

_MAX_NAME_LENGTH = 50  # characters, each of up to 4 of the 255 bytes that file systems allow


def assign_names(labels: Mapping[str, str], existing: Mapping[str, str]) -> dict[str, str]:
    """Return a distinct directory name for each key of ``labels``. Those in ``existing`` stay.

    >>> assign_names({"a": "H1:x", "b": "h1/x", "c": "../.."}, {})
    {'a': 'H1_x', 'b': 'h1_x-2', 'c': 'series'}
    """
    names, used = dict(existing), {name.casefold() for name in existing.values()}
    for key, label in labels.items():
        if key not in names:
            stem = re.sub(r"[^\w.+-]+", "_", label)[-_MAX_NAME_LENGTH:].strip("._+-") or "series"
            name, number = stem, 1
            while name.casefold() in used:
                name = f"{stem}-{(number := number + 1)}"
            names[key] = name
            used.add(name.casefold())
    return names


def read_records(directory: Path) -> list[Record]:
    """Return the records that are intact, and whose chunks are."""
    records = []
    for path in sorted((directory / archive.SERIES_DIRECTORY).glob(f"*/*/{archive.RECORD_FILE}")):
        with contextlib.suppress(InputError):
            if path.with_name(archive.TABLE_FILE).exists():
                records.append(archive.read_json(path))
    chunks = (directory / archive.CHUNK_DIRECTORY).glob("*.nc")
    checksums = {path.name: zlib.crc32(path.read_bytes()) for path in chunks}
    return [record for record in records if checksums.get(record["chunk"]) == record["checksum"]]


def write_chunk(directory: Path, report: "Report", sources: Sequence[Record]) -> list[Record]:
    """Store ``report``, whose series have the ``name`` and ``input`` in ``sources``."""
    path = directory / archive.CHUNK_DIRECTORY / f"{uuid.uuid4().hex}.nc"
    with write_atomically(path) as temporary_path:
        write_result_file(report, temporary_path, max_draws=0)
    chunk = {"chunk": path.name, "checksum": zlib.crc32(path.read_bytes())}

    tables, records = get_tables(report), []
    rows = summarize_series(tables).to_dict("records")
    scope = f"Of the {len(rows)} series analysed together: " if len(rows) > 1 else ""
    notes = [scope + note for note in report.settings["notes"]]
    for index, (source, row) in enumerate(zip(sources, rows, strict=True)):
        series = tables.select_series(index)
        record = source | chunk | {"index": index, "notes": notes, "bins": _describe_bins(series)}
        record["summary"] = row | {"evidence": format_evidence(row)}
        _write_record(directory / archive.SERIES_DIRECTORY / source["name"], record, series)
        records.append(record)
    return records


def _write_record(directory: Path, record: Record, series: ReportTables) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    # A new record needs no staging: if it is incomplete, it counts as missing.
    is_replacement = (directory / archive.RECORD_FILE).exists()
    with write_together(directory) if is_replacement else contextlib.nullcontext(directory) as path:
        archive.write_table(path / archive.TABLE_FILE, series.table)
        archive.write_json(path / archive.RECORD_FILE, record)


def _describe_bins(series: ReportTables) -> dict[str, list[Any]]:
    """Return what the overview draws: over segments, the median PSD and the worst category."""
    table, shape = series.table, (-1, series.table.sizes["bin"])
    psd = table["psd"].median("segment") if "segment" in table.dims else table["psd"]
    low, high = series.bin_edges[:-1], series.bin_edges[1:]
    categories = compute_bin_flags(table).compute_categories().reshape(shape).max(0)
    columns = {"f_low": low, "f_high": high, "psd": psd.values, "category": categories}
    return {name: column.tolist() for name, column in columns.items()}
