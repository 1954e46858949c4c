"""Parse the column titles of a text table."""

import re
from itertools import pairwise
from statistics import mode

from ....errors import InputError
from ....units import parse_frequency_unit, parse_time_unit
from ...names import is_time_label, may_be_time_label, split_label_and_unit
from .cells import WHITESPACE, is_comment, is_number, split_cells


def parse_titles(preamble: list[str], separator: str, rows: list[list[str]]) -> list[str]:
    """Return the titles in the last preamble line, comment or not, if it has one per column."""
    lines = [line for line in preamble if line.strip(' \t,;"#%-=')]
    uncommented_lines = [line for line in lines if not is_comment(line)]
    titles = _parse_header_line(uncommented_lines[-1], separator, rows) if uncommented_lines else []
    if not titles:
        return _parse_header_line(lines[-1], separator, rows) if lines else []
    if len(uncommented_lines) > 1 and _is_unit_row(titles):
        names = _parse_header_line(uncommented_lines[-2], separator, rows)
        if len(names) == len(titles):
            pairs = zip(names, titles, strict=True)
            return [
                f"{name} ({_strip_brackets(unit)})" if unit.strip("-()[]") else name
                for name, unit in pairs
            ]
    return titles


def are_default_names(line: str, row: list[str]) -> bool:
    """Whether the line is the header 0,1,… that pandas gives unnamed columns of floats."""
    names = line.removeprefix(",").split(",")
    is_counting = names == [str(number) for number in range(len(names))]
    return is_counting and all("." in cell for cell in row[-len(names) :])


def _parse_header_line(line: str, separator: str, rows: list[list[str]]) -> list[str]:
    width = mode(map(len, rows))
    if is_comment(line):
        text = line.strip().lstrip("#%/! \t")
        # Above a single column, several words are a comment and not a title.
        candidates = (
            [text.split()]
            if width == 1
            else [split_cells(text, separator), *_list_candidate_splits(text)]
        )
        return next((cells for cells in candidates if len(cells) == width), [])

    cells = split_cells(line, separator)
    first = split_label_and_unit(cells[0])[0]
    if (
        len(cells) > 1
        and is_number(cells[1])
        and first[:1].isalpha()
        and not may_be_time_label(first)
    ):
        return []  # a setting, such as "Interval (ms), 10"
    if separator == WHITESPACE:
        if titles := next(
            (names for names in (cells, *_list_candidate_splits(line)) if len(names) == width), []
        ):
            return titles
        if 1 < len(cells) < width and is_time_label(cells[0]):
            return [""] * (width - len(cells)) + cells  # a date with its time fills several cells
    elif not any(mode(bool(row[n:] and row[n]) for row in rows) for n in range(len(cells), width)):
        return cells
    if len(cells) == width - 1 > 1 and _has_row_numbers(rows):
        return ["", *cells]  # R writes no name over its row numbers
    if separator == "," and len(cells) > 1 and is_time_label(first):
        raise InputError(
            f"the header has {len(cells)} names, but the rows have {width} cells: "
            "if commas also mark decimals, save the file with semicolons between its columns"
        )
    return []


def _list_candidate_splits(line: str) -> list[list[str]]:
    """Return candidate splits of titles that may contain spaces or be followed by a unit."""
    patterns = (r"\s*[,;\t]\s*", r"\s{2,}", r"(?<!\sin)\s+(?![(\[]|in\s)")
    return [re.split(pattern, line.strip()) for pattern in patterns]


def _has_row_numbers(rows: list[list[str]]) -> bool:
    first_cells = [row[0] for row in rows]
    return all(map(str.isdecimal, first_cells)) and all(
        int(a) < int(b) for a, b in pairwise(first_cells)
    )


def _is_unit_row(cells: list[str]) -> bool:
    is_bracketed = all(cell[0] in "([" for cell in cells if cell)
    is_unit = re.fullmatch(r"[^\W\d_]+( since .*)?", cells[0]) and (
        parse_time_unit(cells[0]) or parse_frequency_unit(cells[0])
    )
    has_frequency_unit = any(re.fullmatch(r"\w?Hz|rad/s", cell) for cell in cells)
    return is_bracketed or bool(is_unit) or has_frequency_unit


def _strip_brackets(unit: str) -> str:
    return unit[1:-1] if unit[0] in "([" and unit[-1] in ")]" else unit
