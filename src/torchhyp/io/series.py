"""A time series as the readers return it."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from ..errors import InputError, build_parameter_error
from ..units import get_unit_text, strip_unit
from .exports import to_gwpy_time_series
from .lazy import LazyArray


@dataclass(frozen=True, eq=False)
class Series:
    """Evenly spaced samples, with NaN in the gaps.

    Attributes:
        values: ``[time]`` or ``[channel, time]``. Those of an HDF5 or .npy file are read when
            they are sliced, or passed to ``numpy.asarray``.
        sample_rate: In Hz.
        start_time: Seconds on the source's own clock, such as GPS; Unix time for dates.
        channels: The name of each channel.
        unit: The unit of the values, where the source states one.
        valid_band: The frequencies in Hz at which the data are calibrated, if known.
    """

    values: np.ndarray | LazyArray
    sample_rate: float
    start_time: float | None = None
    channels: tuple[str, ...] = ()
    unit: str | None = None
    valid_band: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        fields = {
            "sample_rate": strip_unit(self.sample_rate, "Hz", "sample_rate"),
            "start_time": strip_unit(self.start_time, "s", "start_time"),
            "valid_band": strip_unit(self.valid_band, "Hz", "valid_band"),
        }
        if isinstance(fields["valid_band"], np.ndarray):
            fields["valid_band"] = tuple(fields["valid_band"].tolist())
        if hasattr(self.values, "to_value"):  # an astropy quantity
            fields["unit"] = self.unit or get_unit_text(self.values) or None
            fields["values"] = self.values.to_value(self.unit)
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @property
    def duration(self) -> float:
        """In seconds, gaps included."""
        return self.values.shape[-1] / self.sample_rate

    def between(self, start: Any = None, end: Any = None) -> "Series":
        """Return the samples from ``start`` up to ``end``, without reading them.

        Times are seconds from the first sample. Where they cannot be that, they are times on
        the source's clock. A string is a number or an ISO date, in UTC unless it has an offset.
        Quantities, timedeltas and datetimes are converted.

        >>> series = Series(np.arange(8.0), sample_rate=2.0, start_time=1e9)
        >>> series.between(1, 2.5).values, series.between(1e9 + 3).values
        (array([2., 3., 4.]), array([6., 7.]))
        """
        arguments = {"start": start, "end": end}
        times = {
            name: _parse_time(name, time) for name, time in arguments.items() if time is not None
        }
        offsets = self._compute_offsets(times)
        first = self._find_sample_index(offsets.get("start", 0))
        stop = self._find_sample_index(offsets.get("end", self.duration))
        if first >= stop:
            raise InputError(f"{_format_times(times)} selects no samples", parameters=tuple(times))
        values = self.values
        return replace(
            self,
            values=(
                values.slice_samples(first, stop)
                if isinstance(values, LazyArray)
                else values[..., first:stop]
            ),
            start_time=(
                (self.start_time or 0) + first / self.sample_rate if first else self.start_time
            ),
        )

    def to_gwpy(self) -> Any:
        """Return a gwpy ``TimeSeries``, or a ``TimeSeriesDict`` for ``[channel, time]`` values."""
        return to_gwpy_time_series(
            np.asarray(self.values),
            self.sample_rate,
            unit=self.unit,
            names=self.channels,
            epoch=self.start_time,
        )

    def _compute_offsets(self, times: dict[str, float]) -> dict[str, float]:
        """Convert ``times`` to seconds from the first sample, using one origin for all."""
        origin, tolerance = self.start_time or 0, 0.5 / self.sample_rate
        for candidate_origin in (0, origin):
            if all(
                -tolerance <= time - candidate_origin <= self.duration + tolerance
                for time in times.values()
            ):
                return {name: time - candidate_origin for name, time in times.items()}
        clock_hint = (
            f", or times from {origin:.15g} to {origin + self.duration:.15g}" if origin else ""
        )
        raise InputError(
            f"{_format_times(times)} extends outside the data: "
            f"give seconds from 0 to {self.duration:.15g}{clock_hint}",
            parameters=tuple(times),
        )

    def _find_sample_index(self, offset: float) -> int:
        rounding_error = math.ulp(abs(self.start_time or 0) + self.duration) * 2
        sample = math.ceil((offset - rounding_error) * self.sample_rate)
        return min(max(sample, 0), self.values.shape[-1])


def _format_times(times: dict[str, float]) -> str:
    return " ".join(f"{name}={time:.15g}" for name, time in times.items()) or "the range"


def _parse_time(name: str, time: Any) -> float:
    time = strip_unit(time, "s", name)
    if not isinstance(time, date | np.datetime64):
        with suppress(TypeError, ValueError):
            return float(time)
    try:
        parsed = datetime.fromisoformat(str(time))
    except ValueError:
        raise build_parameter_error(name, time, "seconds or an ISO date") from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
