"""Interpret the names of columns and attributes: their role and their unit."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import InputError
from ..units import TIME_UNIT_NAMES, parse_frequency_unit, parse_time_unit, split_words

_TIME_PATTERN = re.compile(
    r"(gps|unix|utc|date|elapsed)?(time|times|timestamps?)|date|gps|utc|epoch|t"
)
_COUNTER_PATTERN = re.compile(
    r"(sample|row|index|idx|id|n|i|k|no|nr|unnamed)(number|index|no|id|0)?"
)
_FREQUENCY_PATTERN = re.compile(r"f|freqs?|frequency|frequencies|hz|omega|ω")
_FLAG_PATTERN = re.compile(r"(?:mask|flags?)\b|\b(?:qc|quality|(?:state|dq) ?vector)\b")
_EPOCH_PATTERN = re.compile(r" since +((?:1[6-9]|2\d)\d\d-.*)")  # in the Gregorian calendar
_ASTROPY_UNIT_PATTERN = re.compile(r"name: '?([^,'\n]+)'?[,\s#]+unit: '?([^,'}\n]+)")

_STEP_ATTRIBUTES = ("dt", "dx", "delta_t", "Xspacing", "cadence")
_RATE_ATTRIBUTES = ("sample_rate", "sampling_rate", "sampling_frequency", "samplerate", "fs", "Fs")
_START_ATTRIBUTES = ("t0", "x0", "Xstart", "start_time")


def split_label_and_unit(title: str) -> tuple[str, str | None]:
    """Split a column title into its label and its unit.

    >>> split_label_and_unit("Voltage [mV]")
    ('Voltage', 'mV')
    """
    match = re.fullmatch(r"(.*?)\s*(?<!sqrt)(?<![√^])[(\[](.*)[)\]]", title.strip())
    return (match[1], match[2].strip() or None) if match else (title.strip(), None)


def may_be_time_label(label: str) -> bool:
    """Whether the label may mean time. The values decide, since T is also a TDI channel."""
    return any(
        _TIME_PATTERN.fullmatch(word) or (len(word) > 1 and word in TIME_UNIT_NAMES)
        for word in split_words(label)
    )


def is_time_label(label: str) -> bool:
    """Whether the label can mean nothing but time."""
    word = "".join(word for word in split_words(label) if word not in TIME_UNIT_NAMES)
    return len(word) > 1 and bool(_TIME_PATTERN.fullmatch(word))


def is_counter_label(label: str) -> bool:
    return bool(_COUNTER_PATTERN.fullmatch("".join(split_words(label))))


def is_frequency_label(label: str, unit: str | None = None) -> bool:
    return (
        any(_FREQUENCY_PATTERN.fullmatch(word) for word in split_words(label))
        or parse_frequency_unit(unit) is not None
    )


def is_flag_label(label: str) -> bool:
    """Whether the label names quality flags or a bit mask."""
    return bool(_FLAG_PATTERN.search(" ".join(split_words(label))))


def require_time_unit(unit: str) -> float:
    """Return the seconds per ``unit``, which is seconds if it is empty."""
    if seconds := parse_time_unit(unit or "s"):
        return seconds
    raise InputError(f"the time axis is in {unit!r}, which is not a unit of time")


def parse_time_attributes(get_attribute: Callable[[str], Any]) -> dict[str, Any]:
    """Return the ``sample_rate`` and ``start_time`` that a file's attributes declare.

    A value is in Hz or seconds, unless an attribute such as ``dt_units`` or ``xunit`` says
    otherwise. A value in an unknown unit is not used.
    """
    axis_unit = decode_attribute(get_attribute("xunit")) or "s"

    def find_first_number(
        names: tuple[str, ...], parse_unit: Callable[[str], float | None], default_unit: str
    ) -> float | None:
        for name in names:
            value = np.asarray(get_attribute(name))
            if value.size == 1 and value.dtype.kind in "iuf" and math.isfinite(value.item()):
                units = (decode_attribute(get_attribute(f"{name}_{k}")) for k in ("units", "unit"))
                scale = parse_unit(next(filter(None, units), default_unit))
                return scale and float(value.item()) * scale
        return None

    step = find_first_number(_STEP_ATTRIBUTES, parse_time_unit, axis_unit)
    rate = 1 / step if step else find_first_number(_RATE_ATTRIBUTES, parse_frequency_unit, "Hz")
    return {
        "sample_rate": rate if rate and rate > 0 else None,
        "start_time": find_first_number(_START_ATTRIBUTES, parse_time_unit, axis_unit),
    }


def parse_epoch(unit: str | None) -> float:
    """Return the Unix time of the date in a unit such as ``days since 2024-01-01``, or else 0."""
    if not (match := _EPOCH_PATTERN.search(unit or "")):
        return 0.0
    import pandas as pd

    # udunits allows a zone offset without a sign, which pandas would take for the time of day.
    date = pd.to_datetime(
        re.sub(r"(:[\d.]+) (\d\d?:\d\d)$", r"\1 +\2", match[1]), utc=True, errors="coerce"
    )
    return 0.0 if pd.isna(date) else date.timestamp()


def parse_astropy_units(header: str) -> dict[str, str]:
    """Return the unit of each column in the YAML header that astropy writes with a table."""
    return dict(_ASTROPY_UNIT_PATTERN.findall(header))


def decode_attribute(value: Any) -> str:
    """Return the text of a string attribute, or an empty string for any other value."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value) if isinstance(value, str) else ""
