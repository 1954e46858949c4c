"""Analyse a time column: its unit, direction, step and gaps."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...errors import InputError
from ...units import has_ambiguous_factor, parse_time_unit, split_words
from ..columns import TIME_COLUMN_ERROR, Column
from ..names import may_be_time_label, parse_epoch
from ..tables import is_row_counter
from .grid import MAX_SAMPLES, RATE_TOLERANCE, DeclaredSampleRate, TimeGrid, format_parameters
from .spacing import Spacing, TimestampSample, estimate_resolution, round_sample_rate

MAX_SAMPLES_PER_ROW = 100  # gaps may lengthen a series this much,
MIN_LENGTH_LIMIT = 2**24  # or up to this length


class TimeColumn:
    """A column of times, validated against ``declared_rate`` if there is one.

    ``rate_parameters`` are the caller's parameters that declare a sample rate, for error messages.
    """

    def __init__(
        self,
        column: Column,
        declared_rate: DeclaredSampleRate | None,
        rate_parameters: Sequence[str],
    ) -> None:
        self.name = f"the time column ({column.display_name})"
        if column.error_message not in (None, TIME_COLUMN_ERROR):
            raise InputError(f"{self.name} {column.error_message}")
        self.declared_rate, self.rate_parameters = declared_rate, rate_parameters
        head = _convert_to_numbers(column.read(slice(0, 4096)))
        self.newest_first = bool((head[1:] < head[:-1]).sum() > (head[1:] > head[:-1]).sum())
        self.column = column.reverse_rows() if self.newest_first else column
        self.origin = _convert_to_numbers(self.column.read(slice(0, 1)))[0]
        self.seconds_per_unit = _infer_seconds_per_unit(self.column, float(self.origin))

    def build_grid(self) -> TimeGrid:
        spacing = self._fit_spacing()
        rate, rows = self._resolve_sample_rate(spacing), self.column.length
        samples = spacing.compute_first_samples()
        missing = samples - spacing.first_rows
        length = rows + missing[-1]
        if length > min(max(MAX_SAMPLES_PER_ROW * rows, MIN_LENGTH_LIMIT), MAX_SAMPLES):
            raise self._build_row_error(
                "jumps",
                spacing.first_rows[np.diff(missing).argmax() + 1],
                f"its gaps would make {length:.3g} samples of {rows:,} rows, and the limit is "
                f"{MAX_SAMPLES_PER_ROW} times as many; correct that time, or split the data there",
            )
        return TimeGrid(
            rate,
            self._compute_start_time(),
            int(length),
            spacing.first_rows,
            samples.astype(np.int64),
            self.newest_first,
        )

    def _compute_start_time(self) -> float | None:
        if self.seconds_per_unit is None:
            return None
        epoch = 0 if self.column.dtype.kind == "M" else parse_epoch(self.column.unit)
        return epoch + float(self.origin) * self.seconds_per_unit

    def _resolve_sample_rate(self, spacing: Spacing) -> float:
        if self.seconds_per_unit is None:
            if self.declared_rate:
                return self.declared_rate.rate
            raise InputError(
                f"{self.column.display_name} steps by {spacing.step:.6g}, "
                "but may count something "
                f"other than seconds: give {format_parameters(self.rate_parameters)}",
                parameters=self.rate_parameters,
            )
        step, error = spacing.step * self.seconds_per_unit, spacing.error * self.seconds_per_unit
        if self.declared_rate:
            column = self.column
            is_assumed = column.dtype.kind in "iuf" and not parse_time_unit(
                column.unit, column.label
            )
            hint = "; if the times are not seconds, name their unit, as in 'time (ms)'"
            self.declared_rate.validate_step(step, error, self.name, hint if is_assumed else "")
            if abs(1 / self.declared_rate.rate - step) <= error:
                return self.declared_rate.rate
        return round_sample_rate(step, error)

    def _fit_spacing(self) -> Spacing:
        timestamps = TimestampSample.from_offsets(self._compute_offsets, self.column.length)
        if timestamps is None:
            raise InputError(f"{self.name} does not advance: save the times with more digits")
        steps, rows = np.diff(timestamps.offsets), timestamps.rows[1:]
        if (steps < 0).any():
            raise self._build_row_error(
                "is out of order", rows[steps < 0][0], "sort the rows by time"
            )
        repeats = rows[steps == 0]

        # A step of two is a missing row, unless such steps are many and rounding explains them.
        strict, lenient = (
            Spacing.from_timestamps(timestamps, 1.501),
            Spacing.from_timestamps(timestamps, 2.5),
        )
        has_many_gaps = strict.gap_fraction > max(0.1, 30 / strict.length)
        fits = [lenient, strict] if has_many_gaps else [strict, lenient]
        fits.sort(key=self._matches_declared_rate, reverse=True)
        uniform_fit = next(
            (fit for fit in fits if fit.is_even(self._estimate_resolution(fit))), None
        )
        if uniform_fit and (
            not len(repeats)
            or uniform_fit.explains_repeats(len(repeats), self._estimate_resolution(uniform_fit))
        ):
            return self._add_arange_error(uniform_fit)

        # Irregular timestamps are treated as uniform only if the caller declares a matching rate.
        hint = "keep one row for each time" if len(repeats) else "resample the data"
        has_isolated_repeats = 0 < len(repeats) < 0.01 * self.column.length
        is_steady = lenient.gap_fraction < 0.01 and strict.rate_change_row is None
        if self.seconds_per_unit and is_steady and not has_isolated_repeats:
            if self._matches_declared_rate(lenient):
                return replace(lenient, error=max(lenient.error, RATE_TOLERANCE * lenient.step))
            step = lenient.step * self.seconds_per_unit
            rate = round_sample_rate(step, RATE_TOLERANCE * step / 2)
            names = format_parameters(self.rate_parameters)
            hint += f", or give {names} to treat the rows as {1 / rate:.6g} s apart"
        if len(repeats):
            raise self._build_row_error("repeats a time", repeats[0], hint)
        row = strict.worst_row if strict.rate_change_row is None else strict.rate_change_row
        raise self._build_row_error("is unevenly spaced, as", row, hint)

    def _matches_declared_rate(self, spacing: Spacing) -> bool:
        if not (self.declared_rate and self.seconds_per_unit):
            return False
        return self.declared_rate.matches_step(
            spacing.step * self.seconds_per_unit, spacing.error * self.seconds_per_unit
        )

    def _add_arange_error(self, spacing: Spacing) -> Spacing:
        """``arange(1e9, end, 0.01)`` is perfectly even, but in a step rounded to 0.00999999."""
        precision = math.ulp(self.origin) if self.column.dtype.kind == "f" else 0
        if spacing.max_residual < precision / 100:
            return replace(spacing, error=max(spacing.error, precision / 2))
        return spacing

    def _compute_offsets(self, rows: slice) -> np.ndarray:
        times = self.column.read(rows)
        if not (is_finite := np.isfinite(times)).all():
            raise self._build_row_error(
                "has no time", rows.start + is_finite.argmin(), "remove that row"
            )
        return (_convert_to_numbers(times) - self.origin).astype(np.float64, copy=False)

    def _estimate_resolution(self, spacing: Spacing) -> float:
        """Estimate it at the worst row: times with a fixed digit count get coarser as they grow."""
        first = max(min(spacing.worst_row - 1, self.column.length - 64), 0)
        times = self.column.read(slice(first, first + 64))
        if times.dtype.kind not in "mM":
            return estimate_resolution(times)
        ticks_per_second = max(round(1 / (self.seconds_per_unit or 1)), 1)
        return float(np.gcd.reduce(_convert_to_numbers(times), initial=ticks_per_second))

    def _build_row_error(self, problem: str, row: int, hint: str) -> InputError:
        time = self.column.read(slice(int(row), int(row) + 1))[0]
        row_number = self.column.length - row if self.newest_first else row + 1
        parameters = [name for name in self.rate_parameters if f"{name}=" in hint]
        return InputError(
            f"{self.name} {problem} at row {row_number} ({time}): {hint}", parameters=parameters
        )


def _convert_to_numbers(times: np.ndarray) -> np.ndarray:
    """Convert to numbers that subtract exactly: float64 would round a count of nanoseconds."""
    return times.astype(np.float64 if times.dtype.kind == "f" else np.int64, copy=False)


def _infer_seconds_per_unit(column: Column, first: float) -> float | None:
    """Return None if the column orders the rows but does not determine their spacing."""
    if column.dtype.kind in "mM":
        if np.datetime_data(column.dtype)[0] in ("Y", "M", "generic"):
            return None
        tick = np.ones((), column.dtype.str.replace("M", "m"))
        return float(tick / np.timedelta64(1, "s"))
    if has_ambiguous_factor(column.unit, column.label):
        return None
    if seconds := parse_time_unit(column.unit, column.label):
        return seconds
    if abs(first) > 1e11:
        # Too large for seconds: infer the unit from the range of present-day Unix and GPS times.
        return next((unit for unit in (1e-3, 1e-6, 1e-9) if 9e8 < first * unit < 2.2e9), None)
    # A spreadsheet's dates and Modified Julian Dates count days, and now lie in this range.
    label = "".join(split_words(column.label))
    may_be_days = ("date" in label and first < 1e8) or ("stamp" in label and 3e4 < first < 7e4)
    has_other_unit = column.unit and not may_be_time_label(column.unit)
    return None if may_be_days or has_other_unit or is_row_counter(column) else 1.0
