"""Read a notch list: the bands to leave out of an analysis."""

import re
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..units import convert_to_hertz
from .channel_selection import read_column_values
from .columns import Column
from .formats.files import PathName, add_path_to_errors
from .formats.registry import TEXT, detect_format
from .tables import is_row_counter

_UPPER_EDGE_PATTERN = re.compile("(?i)high|upper|max|end|stop")
_WIDTH_PATTERN = re.compile("(?i)width|fwhm")


def read_notches(path: PathName) -> list[tuple[float, float]]:
    """Read bands in Hz from text. A row is low and high, or low-high, and any description."""
    path = Path(path).expanduser()
    with add_path_to_errors(path):
        if detect_format(path) is not TEXT:
            raise InputError("a notch list must be a text file")
        edges = _read_edge_columns(path)
        stated = [column for column in edges if column.unit]
        low, high = (
            convert_to_hertz(read_column_values(c), c.unit or (stated or [c])[0].unit, c.label)
            for c in edges
        )
        rows = np.flatnonzero(~(np.isnan(low) & np.isnan(high)))
        bands = [(float(low[row]), float(high[row])) for row in rows]
        for row, band in zip(rows, bands, strict=True):
            if not 0 <= band[0] <= band[1]:
                raise InputError(
                    f"row {row + 1} is {band[0]:g}, {band[1]:g}, which is not a valid band: "
                    "each row needs its low and then its high frequency, in Hz"
                )
    return bands


def _read_edge_columns(path: Path) -> list[Column]:
    from .formats.text.bands import parse_range_columns
    from .formats.text.content import read_text_content
    from .formats.text.table import parse_columns

    content = read_text_content(path)
    if columns := parse_range_columns(str(content, "utf-8-sig", "replace")):
        return columns
    table = [
        c for c in parse_columns(path, content, allow_extra_cells=True) if c.dtype.kind in "iuf"
    ]
    if len(table) > 2 and table[0].label and is_row_counter(table[0]):
        table = table[1:]
    if len(table) < 2:
        raise InputError("a notch list needs two columns of numbers: low and high, in Hz")
    if _WIDTH_PATTERN.search(table[1].label):
        raise InputError(
            f"{table[1].display_name} is a width: a notch list needs the low and high frequency"
        )
    return sorted(table[:2], key=lambda c: bool(_UPPER_EDGE_PATTERN.search(c.label)))
