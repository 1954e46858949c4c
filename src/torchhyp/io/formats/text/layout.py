"""Detect the layout of a text file: separator, decimal mark, header and the range of rows."""

import re
from collections import Counter
from dataclasses import dataclass

from ....errors import InputError
from ...columns import MAX_COLUMNS
from .cells import (
    MISSING_VALUES,
    WHITESPACE,
    has_decimal_comma,
    has_decimal_point,
    is_comment,
    is_number,
    is_value,
    split_cells,
)
from .content import TextContent
from .header import are_default_names, parse_titles

_SEPARATORS = (";", "\t", "|", ",", WHITESPACE)  # the comma is late, since it may be a decimal mark
_HEAD_BYTES, _HEAD_LINES = 2**19, 2000
_HEADER_BYTES = 2**11
_SAMPLE_LINE_COUNT = 100
_MAX_FOOTER_LINES = 8
_ISO_DATETIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?Z?")
_SINGLE_NUMBER_PATTERN = re.compile(r"(?i)[-+]?\d+(,\d+)?(e[-+]?\d+)?")
# Parts of several numbers in one cell, which means that the separator is wrong.
_MULTIPLE_NUMBERS_PATTERN = re.compile(r"(?=.*[\s,;])[-+\d.,;:eE\s]*")
_QUOTED_CELL_PATTERN = re.compile(rb'(?<![^,;\t\n\xbf])"(?:[^"]|""){0,200}"(?=[,;\t\r\n])')
# A spreadsheet's error code, or digits without a letter: a damaged sample, and not a title.
_INVALID_NUMBER_PATTERN = re.compile(r"#.*|[\W\d]*\d[\W\d]*")
_SUMMARY_PATTERN = re.compile(r"(?i)(grand )?(totals?|sum|mean|average):?")


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str
    titles: list[str]  # one for each column, empty without a header
    iso_date_columns: list[int]  # the columns that the CSV parser converts to datetimes
    preamble: list[str]  # every line before the first row
    rows: slice  # of the file's bytes

    @property
    def header(self) -> str:
        """The line that contains the titles, or an empty string."""
        lines = reversed(self.preamble) if any(self.titles) else ()
        return next((line for line in lines if line.strip(" \t,;-")), "")


def detect_layout(content: TextContent) -> Layout:
    head = _join_quoted_lines(content[:_HEADER_BYTES]) + content[_HEADER_BYTES:_HEAD_BYTES]
    raw_lines = head.splitlines(keepends=True)
    if len(content) > _HEAD_BYTES:
        raw_lines.pop()  # the last line is truncated
    lines = [_decode_line(line) for line in raw_lines[:_HEAD_LINES]]
    nonempty = [line for line in lines if line.strip(' \t,;"') and not is_comment(line)]
    sample_lines = [line for line in nonempty if re.search(r"\d", line) or line in MISSING_VALUES][
        -_SAMPLE_LINE_COUNT:
    ]
    separator = _detect_separator(sample_lines, nonempty)

    rows = [cells for line in sample_lines if _is_row(cells := split_cells(line, separator))]
    if not rows or max(map(len, rows)) > MAX_COLUMNS:
        raise InputError(
            f"found no table of numbers: it needs a row for each sample, and at most "
            f"{MAX_COLUMNS} columns"
        )
    schema = _RowSchema.from_rows(rows, separator)
    first = _find_first_row(lines, schema)
    rows = [cells for cells in rows if schema.matches_row(cells)] or rows
    if first == 0 and are_default_names(lines[0], rows[-1]):
        first = 1
    titles = parse_titles(lines[:first], separator, rows)
    start = sum(map(len, raw_lines[:first]))
    return Layout(
        separator,
        _detect_decimal_mark([cell for cells in rows for cell in cells], separator),
        titles + [""] * (max(map(len, rows)) - len(titles)),
        [index for index, cell in enumerate(rows[-1]) if _ISO_DATETIME_PATTERN.fullmatch(cell)],
        lines[:first],
        slice(start, _find_end_of_rows(content, start, schema)),
    )


def _join_quoted_lines(text: bytes) -> bytes:
    """Replace the line breaks in quoted cells with spaces, which keeps every byte offset."""
    return _QUOTED_CELL_PATTERN.sub(lambda cell: re.sub(rb"[\r\n]", b" ", cell[0]), text)


def _decode_line(line: bytes) -> str:
    return line.decode("utf-8-sig", errors="replace").rstrip("\r\n")


def _is_row(cells: list[str]) -> bool:
    text_cells = [cell for cell in cells if cell not in MISSING_VALUES and not is_value(cell)]
    return len(text_cells) < sum(map(bool, cells)) and not any(
        map(_MULTIPLE_NUMBERS_PATTERN.fullmatch, text_cells)
    )


def _detect_separator(sample_lines: list[str], lines: list[str]) -> str:
    """Return the first separator that splits most of ``sample_lines`` into valid rows."""
    row_counts = {
        candidate: sum(
            _is_row(split_cells(line, candidate))
            for line in sample_lines
            if candidate in f"{line}{WHITESPACE}"
        )
        for candidate in _SEPARATORS
    }
    separator = next(
        candidate
        for candidate in _SEPARATORS
        if row_counts[candidate] > max(row_counts.values()) / 2 - 0.1
    )
    return WHITESPACE if separator == "," and _is_one_column(lines) else separator


def _is_one_column(lines: list[str]) -> bool:
    """Whether lines such as 3,14 are decimals, and not pairs of integers."""
    lines = [line.strip() for line in lines if line.strip() not in MISSING_VALUES]
    if lines and not _SINGLE_NUMBER_PATTERN.fullmatch(lines[-1]):
        return False
    first = next((i for i, line in enumerate(lines) if is_number(line)), 0)
    rows = lines[first:]
    if not all(map(_SINGLE_NUMBER_PATTERN.fullmatch, rows)):
        return False
    if first and "," in lines[first - 1]:
        return False
    integer_parts = [row.partition(",")[0] for row in rows]
    is_titled_decimal = first > 0 and len(set(integer_parts)) < len(integer_parts)
    return is_titled_decimal or any(re.search(r"^-0,|,0\d", row) for row in rows)


def _detect_decimal_mark(cells: list[str], separator: str) -> str:
    commas, points = (
        sum(map(predicate, cells)) for predicate in (has_decimal_comma, has_decimal_point)
    )
    if commas or points:
        return "," if commas > points and separator != "," else "."
    # Only cells such as 1,234 are left. Semicolons are there because commas mark decimals.
    return "," if separator == ";" and any("," in cell for cell in cells) else "."


@dataclass(frozen=True)
class _RowSchema:
    """The width and value columns that distinguish data rows from titles and footers."""

    separator: str
    width: int
    values: list[int]  # the columns of numbers and dates

    @classmethod
    def from_rows(cls, rows: list[list[str]], separator: str) -> "_RowSchema":
        [(width, _)] = Counter(map(len, reversed(rows))).most_common(1)
        counts = Counter(i for cells in rows for i, cell in enumerate(cells) if is_value(cell))
        values = sorted(i for i, count in counts.items() if count > len(rows) / 2)
        return cls(separator, width, values or sorted(counts) or [0])

    def matches_row(self, cells: list[str]) -> bool:
        """Whether the cells form a data row. An invalid cell is reported later, with its row."""
        if self.width == 1 and cells == [""]:  # how pandas writes NaN in a lone column
            return True
        nonempty = [cells[i] for i in self.values if i < len(cells) and cells[i]]
        if not nonempty or is_value(nonempty[0]) or nonempty[0] in MISSING_VALUES:
            return bool(nonempty)
        if len(cells) == self.width == 1:
            return bool(_INVALID_NUMBER_PATTERN.fullmatch(nonempty[0]))
        has_invalid_cell = bool(re.search(r"^#|\b\d", nonempty[0])) and len(nonempty) > 1
        return has_invalid_cell and all(map(is_value, nonempty[1:]))

    def is_complete_row(self, cells: list[str]) -> bool:
        if self.width == 1 and any(cells[1:]):  # a title that starts with a number
            return False
        return len(cells) > min(self.values[-1], self.width - 1) and self.matches_row(cells)

    def is_header(self, cells: list[str]) -> bool:
        return len(cells) >= self.width > 1 and all(
            cell and cell not in MISSING_VALUES and not is_value(cell)
            for cell in cells[: self.width]
        )


def _find_first_row(lines: list[str], schema: _RowSchema) -> int:
    """Return the index of the first data row, skipping numeric lines above the header."""
    row_indices: list[int] = []
    for index, line in enumerate(lines):
        cells = [] if is_comment(line) else split_cells(line, schema.separator)
        is_below_text = index and not row_indices and lines[index - 1][:1].strip("#%")
        if is_below_text and "-" in cells and not any(map(is_value, cells)):
            continue  # a row of units, with "-" for none
        if schema.is_complete_row(cells) or (row_indices and schema.matches_row(cells)):
            row_indices.append(index)
        elif schema.is_header(cells) or (any(cells) and all(lines[n] == '""' for n in row_indices)):
            row_indices.clear()
        if len(row_indices) == 4:
            break
    if not row_indices:
        raise InputError("found no rows of numbers below the header")
    return row_indices[0]


def _find_end_of_rows(content: TextContent, start: int, schema: _RowSchema) -> int:
    """Return the byte offset of a short footer, such as "End of data" or a total."""
    end, skipped = len(content), 0
    for raw_line in reversed(content[max(start, end - _HEAD_BYTES) :].splitlines(keepends=True)):
        line = _decode_line(raw_line)
        cells = [] if is_comment(line) else split_cells(line, schema.separator)
        if schema.matches_row(cells) and not _SUMMARY_PATTERN.fullmatch(cells[0]):
            return end
        end -= len(raw_line)
        skipped += any(cells)
        if skipped > _MAX_FOOTER_LINES:
            break
    return len(content)
