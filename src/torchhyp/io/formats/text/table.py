"""Columns of delimited text, parsed by pandas."""

import io
import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from ....errors import InputError
from ...columns import TIME_COLUMN_ERROR, Column, build_column
from ...names import may_be_time_label, parse_astropy_units
from ...tables import extract_channels, find_time_column
from ..gwosc import annotate_gwosc_strain
from .cells import (
    COMMENT_PATTERN,
    COMMENT_PREFIXES,
    DATE_PATTERN,
    INLINE_COMMENT_PATTERN,
    MISSING_VALUES,
    TIME_OF_DAY_PATTERN,
    WHITESPACE,
    is_datetime,
    is_number,
    is_value,
    normalize_cells,
    parse_numbers,
)
from .content import TextContent, read_text_content
from .dates import parse_datetimes
from .layout import Layout, detect_layout

_MAX_SETTINGS_ROWS = 64
_ANY_COMMENT_PATTERN = re.compile(rf"(?m)^{COMMENT_PATTERN}.*|{INLINE_COMMENT_PATTERN}".encode())
_LINE_BLOCK_PATTERN = re.compile(
    rb"(?s).{1,65536}[^\n]*\n?"
)  # whole lines; most blocks have no comment
_COMPACT_DATE_PATTERN = re.compile(
    r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){1,2})?(\.0)?"
)
_DATE_PREFIX_PATTERN = re.compile(f"{DATE_PATTERN.pattern}( .*)?")
_TIME_SUFFIX_PATTERN = re.compile("(?i)[ap]m|utc|gmt")
_EMPTY_LINE_PATTERN = re.compile(rb"\n[ \t\r]*\n")
_GWOSC_HEADER_PATTERN = re.compile(
    r"(?: for (?P<detector>[A-Z]\d)\b.*\s*)?# This file "
    r"has (?P<rate>\d+) samples per second\s*# starting GPS (?P<start>\d+)"
)


def read_channels(path: Path) -> list[Column]:
    content = read_text_content(path)
    layout = detect_layout(content)
    table = _parse_columns(path, content, layout)
    if len(table) > max(table[0].length, 32):
        raise InputError("the table has more columns than rows: it needs a row for each sample")
    if len(table) == 1 and _has_empty_line(content, layout.rows, table[0].length):
        warnings.warn(
            f"{path.name}: empty lines were skipped; to mark a missing sample, write NaN",
            stacklevel=4,
        )
    if match := _GWOSC_HEADER_PATTERN.search("\n".join(layout.preamble)):
        rate, start = float(match["rate"]), float(match["start"])
        table = [replace(column, sample_rate=rate, start_time=start) for column in table]
        table = [annotate_gwosc_strain(column, match["detector"] or "") for column in table]
    return extract_channels(_drop_rows_without_time(table))


def read_columns(path: Path) -> list[Column]:
    return parse_columns(path, read_text_content(path))


def parse_columns(
    path: Path, content: TextContent, *, allow_extra_cells: bool = False
) -> list[Column]:
    """Return the file's columns. ``allow_extra_cells`` permits rows of different lengths."""
    return _parse_columns(path, content, detect_layout(content), allow_extra_cells)


def _parse_columns(
    path: Path, content: TextContent, layout: Layout, allow_extra_cells: bool = False
) -> list[Column]:
    # Given a path, and only then, pandas parses on several threads.
    rows = path if _can_parse_from_path(content, layout) else _extract_rows(content, layout)
    frame = _parse_frame(rows, layout, allow_extra_cells)
    titles = dict(enumerate(layout.titles))
    # A trailing separator adds no column, but an empty column with a title is kept.
    cells = {index: frame[index] for index in frame if titles[index] or _sample_cells(frame[index])}
    if not any(layout.titles) and not allow_extra_cells:
        _remove_settings_columns(cells, titles)
    for number in list(cells):
        _merge_date_columns(cells, titles, number)
    if not cells:
        raise InputError("every value is missing")
    columns = [_convert_column(cells[i], titles[i], i, layout.decimal) for i in cells]
    units = parse_astropy_units("\n".join(layout.preamble))
    return [replace(c, unit=units[c.name]) if c.name in units else c for c in columns]


def _remove_settings_columns(cells: dict[int, pd.Series], titles: dict[int, str]) -> None:
    """Remove the names and values of settings that an oscilloscope writes beside its first rows.

    The units among them become the titles of the remaining columns.
    """

    def is_short(index: int) -> bool:
        first_empty_row = min(len(cells[index]) - 1, _MAX_SETTINGS_ROWS)
        return bool(cells[index].iloc[first_empty_row:].isna().all())

    if 0 not in cells or not _is_text(cells[0]):
        return
    indices = list(takewhile(is_short, cells))
    if not 2 <= len(indices) < len(cells):
        return
    names, values, *_ = [cells.pop(index).iloc[:_MAX_SETTINGS_ROWS] for index in indices]
    settings = dict(zip(normalize_cells(names), normalize_cells(values), strict=True))
    for position, index in enumerate(cells):
        unit = settings.get("Vertical Units" if position else "Horizontal Units")
        titles[index] = f"({unit})" if isinstance(unit, str) else ""


def _has_empty_line(content: TextContent, rows: slice, count: int) -> bool:
    newline_count = np.count_nonzero(np.frombuffer(content, np.uint8)[rows][:-1] == ord("\n"))
    return bool(
        newline_count >= count and _EMPTY_LINE_PATTERN.search(content, rows.start, rows.stop)
    )


def _merge_date_columns(cells: dict[int, pd.Series], titles: dict[int, str], number: int) -> None:
    """Merge a date with its time of day and its PM or UTC suffix in the next columns."""
    for extra, pattern in enumerate((TIME_OF_DAY_PATTERN, _TIME_SUFFIX_PATTERN), start=number + 1):
        if not (
            _matches_pattern(cells.get(number), _DATE_PREFIX_PATTERN)
            and _matches_pattern(cells.get(extra), pattern)
        ):
            return
        cells[number] = normalize_cells(cells[number]) + " " + normalize_cells(cells.pop(extra))
        titles[number] = titles[number] or titles[extra]


def _can_parse_from_path(content: TextContent, layout: Layout) -> bool:
    """Whether the file on disk has only rows after a preamble that pandas can skip by count."""
    preamble = content[: layout.rows.start]
    return (
        not isinstance(content, bytes)
        and layout.rows.stop == len(content)
        and preamble.count(b"\n") == len(layout.preamble)
        and b'"' not in preamble
        and _may_contain(content, layout, "\n")
        and not any(
            _may_contain(content, layout, text) for text in (*COMMENT_PREFIXES, layout.header)
        )
    )


def _extract_rows(content: TextContent, layout: Layout) -> bytes:
    """Return the rows without comments, and without headers that concatenation repeated."""
    rows = content[layout.rows]
    if b"\n" not in rows:
        rows = rows.replace(b"\r", b"\n")
    if any(_may_contain(content, layout, prefix) for prefix in COMMENT_PREFIXES):
        rows = _LINE_BLOCK_PATTERN.sub(lambda block: _strip_comments(block[0]), rows)
    if _may_contain(content, layout, layout.header):
        header = re.escape(layout.header.encode())
        rows = re.sub(rb"\n(?:\xef\xbb\xbf)?%s(?=\r?\n)" % header, b"\n", rows)
    return rows


def _strip_comments(block: bytes) -> bytes:
    has_prefix = any(prefix.encode() in block for prefix in COMMENT_PREFIXES)
    return _ANY_COMMENT_PATTERN.sub(b"", block) if has_prefix else block


def _may_contain(content: TextContent, layout: Layout, text: str) -> bool:
    """Whether the rows contain every byte of ``text``: a fast necessary condition for a match."""
    start, stop = layout.rows.start, layout.rows.stop
    return bool(text) and all(
        content.find(bytes([byte]), start, stop) >= 0 for byte in text.encode()
    )


def _parse_frame(rows: Path | bytes, layout: Layout, allow_extra_cells: bool) -> pd.DataFrame:
    """Parse ``rows``: the bytes of the rows alone, or the path of the whole file."""
    skipped = len(layout.preamble) if isinstance(rows, Path) else 0
    count = len(layout.titles)

    def read_frame(in_chunks: bool) -> pd.DataFrame:
        return pd.read_csv(
            rows.absolute() if isinstance(rows, Path) else io.BytesIO(rows),
            compression=None,
            skiprows=skipped,
            sep=r"\s+" if layout.separator == WHITESPACE else layout.separator,
            decimal=layout.decimal,
            names=range(count),
            usecols=range(min(count, 3)) if allow_extra_cells else None,
            index_col=False,
            skipinitialspace=True,
            na_values=MISSING_VALUES,
            keep_default_na=False,
            encoding_errors="replace",
            parse_dates=[] if allow_extra_cells else layout.iso_date_columns,
            date_format="ISO8601",
            low_memory=in_chunks,
        )

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # that it would drop cells
            warnings.simplefilter("error", pd.errors.DtypeWarning)  # that chunks differ in type
            try:
                return read_frame(in_chunks=True)
            except pd.errors.DtypeWarning:
                return read_frame(in_chunks=False)
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        if ragged := re.search(r"line (\d+), saw (\d+)", str(error)):
            line = int(ragged[1]) + len(layout.preamble) - skipped
            raise InputError(f"line {line} has {ragged[2]} cells, and the rest {count}") from None
        cause = "a quote is not closed" if "EOF" in str(error) else "their lengths differ"
        raise InputError(f"the rows do not form a table: {cause}") from None


def _is_text(cells: pd.Series) -> bool:
    return cells.dtype.kind == "O"


def _sample_cells(cells: pd.Series) -> list[str]:
    """Return about 100 cells that are not missing, as text."""
    sample = normalize_cells(cells.iloc[:: len(cells) // 100 + 1]).dropna()
    return (sample if len(sample) else normalize_cells(cells.dropna().iloc[:100]).dropna()).tolist()


def _matches_pattern(cells: pd.Series | None, pattern: re.Pattern[str]) -> bool:
    return (
        cells is not None
        and _is_text(cells)
        and _is_true_for_most(_sample_cells(cells), pattern.fullmatch)
    )


def _is_true_for_most(cells: list[str], predicate: Callable[[str], object]) -> bool:
    return sum(bool(predicate(cell)) for cell in cells) >= max(len(cells) / 2, 1)


def _convert_column(cells: pd.Series, title: str, number: int, decimal: str) -> Column:
    if cells.dtype.kind == "M":
        return build_column(cells.dt.tz_localize(None).to_numpy(), title, number)
    if not (sample := _sample_cells(cells)):
        return build_column(np.full(len(cells), None), title, number, error_message="has no values")
    if is_compact_date := may_be_time_label(title) and all(
        map(_COMPACT_DATE_PATTERN.fullmatch, sample)
    ):
        cells = normalize_cells(cells).str.removesuffix(".0")
    if is_compact_date or _is_true_for_most(sample, is_datetime):
        return build_column(parse_datetimes(cells), title, number)
    if _is_text(cells) and _is_true_for_most(sample, is_number):
        try:
            return build_column(parse_numbers(cells, decimal), title, number)
        except InputError as error:
            # Raised only if this column is selected.
            return build_column(
                np.full(len(cells), np.nan), title, number, error_message=str(error)
            )
    if _is_text(cells):
        example = next((cell for cell in sample if not is_value(cell)), sample[0])
        error_message = f"holds text such as {example[:40]!r}, which is not a number or a date"
        return build_column(cells.to_numpy(), title, number, error_message=error_message)
    return build_column(cells.to_numpy(), title, number)


def _drop_rows_without_time(table: list[Column]) -> list[Column]:
    """Drop the rows without a time. Any missing samples then appear as a gap in the times."""
    times = find_time_column(table)
    if times is None or times.error_message not in (None, TIME_COLUMN_ERROR):
        return table
    keep = pd.notna(times.read(slice(None)))
    if keep.all():
        return table
    return [
        replace(column, length=int(keep.sum()), read=column.read(slice(None))[keep].__getitem__)
        for column in table
    ]
