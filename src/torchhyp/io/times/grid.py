"""The uniform time grid of a file's rows, and declared sample rates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ...errors import InputError, build_parameter_error
from ...units import strip_unit
from ..columns import Column

MAX_SAMPLES = 2**36
RATE_TOLERANCE = 1e-3  # relative, so that 0.000244 s matches 4096 Hz


@dataclass(frozen=True)
class DeclaredSampleRate:
    """A sample rate in Hz. ``source`` describes its origin, and mentions ``parameters``."""

    rate: float
    source: str
    parameters: tuple[str, ...] = ()

    def matches_step(self, step: float, error: float = 0) -> bool:
        return abs(1 / self.rate - step) <= max(RATE_TOLERANCE * step, error)

    def validate_step(
        self,
        step: float,
        error: float,
        other_source: str,
        hint: str = "",
        parameters: Sequence[str] = (),
    ) -> None:
        if not self.matches_step(step, error):
            raise InputError(
                f"{self.source} contradicts {other_source}, where the step is {step:.6g} s "
                f"({1 / step:.6g} Hz): correct it or omit it{hint}",
                parameters=(*self.parameters, *parameters),
            )


def declare_sample_rate(
    value: Any, name: str, *, is_attribute: bool = False
) -> DeclaredSampleRate | None:
    """Validate ``sample_rate`` or ``dt``, given as an argument or as an attribute of the data."""
    if value is None:
        return None
    value = strip_unit(value, "s" if name == "dt" else "Hz", name)
    if isinstance(value, str) or not 1e-300 < value < math.inf:
        if is_attribute:
            raise InputError(f"the data's sample rate, {value}, must be positive and finite")
        raise build_parameter_error(name, value, "positive and finite")
    rate = 1 / float(value) if name == "dt" else float(value)
    if is_attribute:
        return DeclaredSampleRate(rate, f"the data's sample rate of {value:.10g} Hz")
    return DeclaredSampleRate(rate, f"{name}={value:.10g}", (name,))


def format_parameters(names: Sequence[str]) -> str:
    return " or ".join(f"{name}=" for name in names)


@dataclass(frozen=True)
class TimeGrid:
    """A uniform grid of ``length`` samples, and the first sample of each contiguous interval."""

    sample_rate: float
    start_time: float | None
    length: int
    first_rows: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))
    first_samples: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))
    newest_first: bool = False

    def read_samples(self, column: Column, first: int, stop: int) -> np.ndarray:
        """Return samples ``first:stop`` of the column, with NaN for its missing rows."""
        if self.newest_first:
            column = column.reverse_rows()
        if self.length == column.length:
            return np.require(column.read(slice(first, stop)), np.float64, ["C", "W"])
        ends = np.append(self.first_rows[1:], column.length)
        shifts = self.first_samples - self.first_rows
        lows, highs = (np.clip(edge - shifts, self.first_rows, ends) for edge in (first, stop))
        values = np.full(stop - first, np.nan)
        if len(intervals := np.flatnonzero(highs > lows)):
            low, high = int(lows[intervals[0]]), int(highs[intervals[-1]])
            samples = np.arange(low - first, high - first) + np.repeat(shifts, highs - lows)
            values[samples] = column.read(slice(low, high))
        return values
