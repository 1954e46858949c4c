"""Format numbers, frequency bands and tables as text."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

_MIN_P_VALUE = 1e-5  # the null distributions are not calibrated below this


def format_columns(rows: Sequence[Mapping[str, str]], *, is_numeric: bool = True) -> list[str]:
    """Return a heading line and one line per row. The last column is not padded."""
    columns = [[heading, *(row[heading] for row in rows)] for heading in rows[0]]
    pad = str.rjust if is_numeric else str.ljust
    widths = [max(map(len, column)) for column in columns[:-1]]
    return [
        "  ".join([*map(pad, cells, widths), cells[-1]]).rstrip()
        for cells in zip(*columns, strict=True)
    ]


def format_count(count: float, noun: str) -> str:
    """
    >>> format_count(1, "line"), format_count(1200, "line"), format_count(2, "series")
    ('1 line', '1,200 lines', '2 series')
    """
    return f"{count:,.0f} {noun}{'' if count == 1 or noun.endswith('s') else 's'}"


def format_list(items: Sequence[str]) -> str:
    """
    >>> format_list(["a"]), format_list(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_band(low: float, high: float) -> str:
    """Format both edges, with enough digits to distinguish them."""
    digits = 3 + max(0, int(-math.log10(1 - low / high))) if low < high < math.inf else 3
    return "-".join(
        np.format_float_positional(edge, digits + (edge >= 1000), fractional=False, trim="-")
        for edge in (low, high)
    )


def format_flagged_bands(low: np.ndarray, high: np.ndarray, flagged: np.ndarray) -> str:
    """Format the flagged bins, merging adjacent ones."""
    starts, stops = np.flatnonzero(np.diff(flagged, prepend=False, append=False)).reshape(-1, 2).T
    return ", ".join(map(format_band, low[starts], high[stops - 1]))


def format_p_value(p_value: float) -> str:
    if math.isnan(p_value):
        return "-"
    if p_value < _MIN_P_VALUE:
        return "<1e-5"
    return f"{p_value:.0e}" if p_value < 1e-3 else f"{p_value:.3f}"


def format_relative_interval(value: float, low: float, high: float) -> str:
    """Format the bounds as percentages of ``value``, with enough digits to be non-zero.

    >>> format_relative_interval(1, 0.8, 1.3), format_relative_interval(1, 0.9996, 1.0004)
    ('-20 +30', '-0.04 +0.04')
    """
    below, above = 100 * (low / value - 1), 100 * (high / value - 1)
    digits = max(1, math.ceil(-math.log10(above))) if 0 < above < 10 else 0
    return f"{below:+.{digits}f} {above:+.{digits}f}"
