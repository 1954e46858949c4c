"""Units, without torch or astropy: of arguments, of times and frequencies, and of spectra."""

from .density import DensityUnit, convert_to_hertz
from .parsing import (
    TIME_UNIT_NAMES,
    has_ambiguous_factor,
    parse_frequency_unit,
    parse_time_unit,
    split_words,
)
from .quantities import get_unit_text, strip_unit

__all__ = [
    "TIME_UNIT_NAMES",
    "DensityUnit",
    "convert_to_hertz",
    "get_unit_text",
    "has_ambiguous_factor",
    "parse_frequency_unit",
    "parse_time_unit",
    "split_words",
    "strip_unit",
]
