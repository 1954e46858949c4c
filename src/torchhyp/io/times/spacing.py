"""Fit a uniform spacing to timestamps that may be rounded, jittered or missing."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MAX_JITTER = 0.1  # in steps: the allowed deviation from the grid, in addition to rounding

_CHUNK_ROWS = 2**18
_SAMPLE_ROWS = 2**16
_MAX_CONSECUTIVE_GAPS = 16  # more consecutive gaps than this are a change of rate


@dataclass(frozen=True)
class TimestampSample:
    """The rows that determine a time column: both sides of each irregular step, and a subsample.

    A uniform column of any length has few such rows, so it needs one pass and little memory.
    """

    rows: np.ndarray
    offsets: np.ndarray  # from the first row, in the column's unit
    median_step: float

    @classmethod
    def from_offsets(
        cls, read_offsets: Callable[[slice], np.ndarray], length: int
    ) -> "TimestampSample | None":
        """Scan the column in chunks. Return None if the times do not increase."""
        steps = np.diff(read_offsets(slice(0, _SAMPLE_ROWS)))
        if not (steps > 0).any():
            return None
        median_step = float(np.quantile(steps[steps > 0], 0.5, method="lower"))
        rows, offsets = [], []
        for first in range(0, length - 1, _CHUNK_ROWS):
            chunk = read_offsets(slice(first, first + _CHUNK_ROWS + 1))
            is_irregular = ~(np.abs(np.diff(chunk) - median_step) < 0.05 * median_step)
            keep = np.append(is_irregular, True) | np.append(True, is_irregular)
            keep[:: max(1, length // _SAMPLE_ROWS)] = True
            keep[0] = first == 0  # the chunk before has kept it
            rows.append(first + np.flatnonzero(keep))
            offsets.append(chunk[keep])
        return cls(np.concatenate(rows), np.concatenate(offsets), median_step)


@dataclass(frozen=True)
class Spacing:
    """Contiguous intervals of rows with a common step, separated by gaps."""

    step: float
    error: float  # of the step
    max_residual: float  # the largest deviation of a timestamp from its interval's grid
    worst_row: int
    first_rows: np.ndarray
    first_offsets: np.ndarray
    length: int

    @classmethod
    def from_timestamps(cls, timestamps: TimestampSample, min_gap: float) -> "Spacing":
        """Fit one slope, and one intercept per interval, by least squares.

        A logger that restarts need not return to its earlier grid. ``min_gap`` is in median steps.
        """
        rows, offsets, median_step = timestamps.rows, timestamps.offsets, timestamps.median_step
        is_gap = (np.diff(rows) == 1) & (np.diff(offsets) > min_gap * median_step)
        starts = np.append(0, np.flatnonzero(is_gap) + 1)
        counts = np.diff(starts, append=len(rows))

        def center_per_interval(values: np.ndarray) -> np.ndarray:
            return values - np.repeat(np.add.reduceat(values, starts) / counts, counts)

        x, y = center_per_interval(rows), center_per_interval(offsets)
        step = float((x * y).sum() / (x * x).sum())
        residuals = y - step * x
        spread = np.maximum.reduceat(residuals, starts) - np.minimum.reduceat(residuals, starts)
        max_residual = float(spread.max()) / 2
        error = (max_residual + 4 * math.ulp(offsets[-1])) / float(x.max())
        worst_row = int(rows[np.abs(np.diff(residuals)).argmax() + 1])
        return cls(
            step, error, max_residual, worst_row, rows[starts], offsets[starts], int(rows[-1]) + 1
        )

    @property
    def gap_fraction(self) -> float:
        return (len(self.first_rows) - 1) / self.length

    @property
    def rate_change_row(self) -> int | None:
        """The first row of a long sequence in which every step is a gap, or None."""
        rows = self.first_rows
        sequence_starts = np.flatnonzero(
            rows[_MAX_CONSECUTIVE_GAPS:] - rows[:-_MAX_CONSECUTIVE_GAPS] == _MAX_CONSECUTIVE_GAPS
        )
        return int(rows[sequence_starts[0]]) if len(sequence_starts) else None

    def is_even(self, resolution: float) -> bool:
        return (
            self.max_residual <= MAX_JITTER * self.step + resolution / 2
            and self.rate_change_row is None
        )

    def explains_repeats(self, count: int, resolution: float) -> bool:
        """Whether rounding, and not duplicate or interleaved rows, explains ``count`` repeats."""
        rows_per_time = resolution / self.step
        if rows_per_time < 1.2:
            return count >= 0.01 * self.length
        return abs(rows_per_time / round(rows_per_time) - 1) > 2e-3

    def compute_first_samples(self) -> np.ndarray:
        """Return each interval's first grid index, as floats: an outlier overflows int64."""
        missing = np.diff(np.rint(self.first_offsets / self.step) - self.first_rows)
        return self.first_rows + np.append(0, np.maximum(missing, 1).cumsum())


def estimate_resolution(times: np.ndarray) -> float:
    """Return the coarsest of 1, 0.1, 0.01, … to which all times are rounded, or their ulp."""
    if times.dtype.kind != "f":
        return 1.0
    precision = float(np.spacing(np.abs(times).max()))
    times = times.astype(np.float64)
    for decimals in range(16):
        if np.abs(times - times.round(decimals)).max() <= precision:
            return 10.0**-decimals + precision
    return precision


def round_sample_rate(step: float, error: float) -> float:
    """Return the sample rate with the fewest digits, as a rate or as a step, that the times allow.

    >>> round_sample_rate(0.00024414, 1e-8), round_sample_rate(15.000001, 1e-5) == 1 / 15
    (4096.0, True)
    """
    candidates = [2.0 ** -round(math.log2(step))]
    for digits in range(15):
        candidates += [float(f"{1 / step:.{digits}e}"), 1 / float(f"{step:.{digits}e}")]
    error = max(error, 1e-10 * step)
    return next((rate for rate in candidates if abs(1 / rate - step) <= error), 1 / step)
