"""Parse a notch list whose cells are not plain numbers: ranges such as 59-61, or 59 Hz."""

import re

import numpy as np

from ....errors import InputError
from ....units import convert_to_hertz
from ...columns import Column, build_column
from ...names import split_label_and_unit
from .cells import is_comment

_NUMBER = r"(?:\d+\.\d+|\.\d+|\d+)(?:e[-+]?\d+)?"
_UNIT = r"[a-zμµ]?hz\b"
_RANGE_MARK = r"\s*(?:[-–—−:…~]|\.\.\.?|to)\s*"
_BAND_PATTERN = re.compile(
    rf"(?i)(?:[^\d,;\t]*[,;\t])?[\s\"'(\[]*(?P<low>{_NUMBER})\s*(?P<low_unit>{_UNIT})?"
    rf"(?:(?P<range_mark>{_RANGE_MARK})|[\s,;|\"]+)"
    rf"(?P<high>{_NUMBER})(?![-:/]?\d|\.\d)\s*(?P<high_unit>{_UNIT})?"
)
_ANY_RANGE_PATTERN = re.compile(rf"(?im)^[^\d\n]*[\d.,e+-]*\d\s*(?:{_RANGE_MARK}[\d.]|{_UNIT})")
_DECIMAL_COMMA_PATTERN = re.compile(r"(?m)^\W*\d+(,\d+)?(?: ?[-–] ?\d+(,\d+)|[-–]\d+)")


def parse_range_columns(text: str) -> list[Column] | None:
    """Return the low and high edges in Hz, or None if ``text`` is a table of plain numbers."""
    if not _ANY_RANGE_PATTERN.search(text):
        return None
    lines = _replace_decimal_commas(text).splitlines()
    matches = {
        index: match
        for index, line in enumerate(lines)
        if not is_comment(line) and (match := _BAND_PATTERN.match(line))
    }
    range_count = sum(any(m.group("range_mark", "low_unit", "high_unit")) for m in matches.values())
    if not matches or 2 * range_count < len(matches):
        return None
    first = min(matches)
    for index, line in enumerate(lines):
        # Above the first band, only a line without letters is a damaged row and not a title.
        is_row = re.search(r"\d", line) and (index > first or not re.search(r"[^\W\d]", line))
        if is_row and index not in matches and not is_comment(line):
            raise InputError(
                f"line {index + 1} is {line[:40]!r}, which is not a band such as 59-61"
            )
    label, unit = _find_frequency_title(lines[:first])

    def parse_edge(match: re.Match[str], edge: str) -> float:
        if cell_unit := match[f"{edge}_unit"] or match["high_unit"] or match["low_unit"]:
            return convert_to_hertz(float(match[edge]), cell_unit)
        return convert_to_hertz(float(match[edge]), unit, label)

    return [
        build_column(np.array([parse_edge(match, edge) for match in matches.values()]), edge)
        for edge in ("low", "high")
    ]


def _replace_decimal_commas(text: str) -> str:
    """A comma in a low edge marks decimals. One in high edges alone may start the next cell."""
    matches = list(_DECIMAL_COMMA_PATTERN.finditer(text))
    if any(match[1] for match in matches):
        return _DECIMAL_COMMA_PATTERN.sub(lambda match: match[0].replace(",", "."), text)
    ambiguous = next((match[0] for match in matches if match[2]), None)
    if ambiguous and "," not in text[: matches[0].start()]:
        raise InputError(
            f"the comma in {ambiguous.strip()!r} may mark decimals or the next cell: "
            "use decimal points, or add a header"
        )
    return text


def _find_frequency_title(preamble: list[str]) -> tuple[str, str | None]:
    """Return the label and unit of the title that states a frequency unit, in the last line."""
    header = next((line for line in reversed(preamble) if line.strip(' \t,;"')), "")
    for title in re.split("[,;\t]", header):
        # "60 Hz harmonics" is a description, and not a unit.
        if re.search(rf"(?i)(?<![\d ])\s*(?<![a-z])(?:{_UNIT}|rad/s|rpm)", title):
            return split_label_and_unit(title.strip('"'))
    return "", None
