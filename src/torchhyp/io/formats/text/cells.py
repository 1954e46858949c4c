"""Split a line into cells, and parse numbers in the notations of spreadsheets and instruments."""

import csv
import re

import numpy as np
import pandas as pd

from ....errors import InputError

WHITESPACE = " "  # as a separator: any run of spaces and tabs
COMMENT_PREFIXES = ("#", "%", "//", "!")
_HASH_PATTERN = r"#(?!(?i:N/A)|[A-Z/0]+[!?])"  # but not #N/A or #DIV/0!
COMMENT_PATTERN = rf'[ \t"]*(?:{_HASH_PATTERN}|%|//|!)'
INLINE_COMMENT_PATTERN = (
    rf'(?:[ \t]#[ \t][^"\n]*|(?<=\d) ?{_HASH_PATTERN}[^",;\t\n]*)$'  # after a row
)

_MISSING_WORDS = ("nan", "-nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "missing")
MISSING_VALUES = frozenset(
    {"", "-", "--", "–", "—", "?", ".", "NaN", "NaT", "-NaN"}
    | {case(word) for word in _MISSING_WORDS for case in (str.lower, str.upper, str.title)}
)

_DIGIT_GROUPS_PATTERN = r"[1-9]\d{0,2}(?:%s\d{3})+"
_GROUP_SPACE_PATTERN = "[ '’\u00a0\u202f]"


def _compile_number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    # A number with an exponent never has thousands separators.
    plain = rf"(?:\d+(?:{decimal}\d*)?|{decimal}\d+)(?:[ed][-+−]?\d+)?"
    integer_part = "|".join(
        _DIGIT_GROUPS_PATTERN % mark for mark in (grouping, _GROUP_SPACE_PATTERN)
    )
    grouped = rf"(?:{integer_part})(?:{decimal}\d*)?"
    return re.compile(rf"(?i)[-+−]?(?:{plain}|{grouped}|inf|infinity)")


_DECIMAL_POINT_PATTERN, _DECIMAL_COMMA_PATTERN = (
    _compile_number_pattern(r"\.", ","),
    _compile_number_pattern(",", r"\."),
)
TIME_OF_DAY_PATTERN = re.compile(
    r"(?i)(?:\d+ days? )?\d+:\d\d(?::\d\d(?:[.,]\d+)?)?"
    r"(?: ?[ap]m)?(?: ?(?:z|utc|gmt))?(?: ?[-+]\d\d:?(?:\d\d)?)?"
)
DATE_PATTERN = re.compile(
    r"(?i)(?:[a-z]{3,9},? )?"
    r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d{4}-\d\d|\d\d?[- /][a-z]{3,9}[- /]\d{2,4}"
    r"|[a-z]{3,9}\.? \d\d?,? \d{4})"
)
_DATE, _TIME_OF_DAY = (p.pattern.removeprefix("(?i)") for p in (DATE_PATTERN, TIME_OF_DAY_PATTERN))
_DATETIME_PATTERN = re.compile(
    rf"(?i){_DATE}(?:(?:t|_|,? +){_TIME_OF_DAY})?|{_TIME_OF_DAY}"
    r"|\d{8}t\d{4,6}[.\d]*z?"
)


def is_comment(line: str) -> bool:
    return bool(re.match(COMMENT_PATTERN, line))


def split_cells(line: str, separator: str) -> list[str]:
    line = re.sub(INLINE_COMMENT_PATTERN, "", line[: csv.field_size_limit()])
    if separator == WHITESPACE:
        line = line.replace("\t", WHITESPACE).strip()
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def is_number(cell: str) -> bool:
    return bool(_DECIMAL_POINT_PATTERN.fullmatch(cell) or _DECIMAL_COMMA_PATTERN.fullmatch(cell))


def is_datetime(cell: str) -> bool:
    """Whether the cell is a date, a time of day, or both."""
    return bool(_DATETIME_PATTERN.fullmatch(cell))


def is_value(cell: str) -> bool:
    return is_number(cell) or is_datetime(cell)


def has_decimal_comma(cell: str) -> bool:
    """Whether the cell is a number only if its comma is the decimal mark."""
    return bool(_DECIMAL_COMMA_PATTERN.fullmatch(cell)) and not _DECIMAL_POINT_PATTERN.fullmatch(
        cell
    )


def has_decimal_point(cell: str) -> bool:
    return bool(_DECIMAL_POINT_PATTERN.fullmatch(cell)) and not _DECIMAL_COMMA_PATTERN.fullmatch(
        cell
    )


def normalize_cells(cells: pd.Series) -> pd.Series:
    """Return the cells as stripped strings, with NaN for missing values."""
    text = cells.astype(object).map(lambda cell: str(cell).strip()).astype(object)
    return text.mask(text.isin(MISSING_VALUES))


def parse_numbers(cells: pd.Series, decimal: str) -> np.ndarray:
    """Parse a column that the CSV parser left as text. Much slower than that parser.

    ``decimal`` is the file's decimal mark, used if the cells do not determine theirs.
    An error message is written to follow the column's name.
    """
    cells = normalize_cells(cells)
    present = cells.dropna()
    by_point, by_comma = (
        present.map(pattern.fullmatch).notna()
        for pattern in (_DECIMAL_POINT_PATTERN, _DECIMAL_COMMA_PATTERN)
    )
    if by_point.sum() != by_comma.sum():
        decimal = "." if by_point.sum() > by_comma.sum() else ","
    elif decimal == "." and (with_comma := present[present.str.contains(",") & by_point]).size:
        raise InputError(
            f"holds {with_comma.iloc[0]!r}, whose comma may mark decimals or thousands: "
            "save the numbers with a decimal point and no thousands separator"
        )
    if not (valid := by_point if decimal == "." else by_comma).all():
        row = int(valid.idxmin())
        raise InputError(
            f"holds {present[row][:40]!r} in row {row + 1}, which is not a number like the others: "
            "correct it, or write NaN to make it a gap"
        )
    grouping = _GROUP_SPACE_PATTERN[1:-1] + ("," if decimal == "." else ".")
    translation = str.maketrans(f"{decimal}−dD", ".-ee", grouping)
    # Python's float is exact, which pandas.to_numeric is not.
    return cells.map(lambda cell: float(cell.translate(translation)), "ignore").to_numpy(np.float64)
