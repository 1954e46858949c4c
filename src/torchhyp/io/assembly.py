"""Build a Series from the selected columns and their time grid."""

from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from .channel_selection import validate_column
from .columns import Column
from .formats.gwosc import infer_valid_band
from .lazy import LazyArray
from .series import Series
from .times.column import TimeColumn
from .times.grid import (
    MAX_SAMPLES,
    DeclaredSampleRate,
    TimeGrid,
    declare_sample_rate,
    format_parameters,
)


def assemble_series(
    channels: Sequence[Column],
    declared_rate: DeclaredSampleRate | None,
    *,
    rate_parameters: Sequence[str],
    lazy: bool,
    is_stacked: bool = False,
) -> Series:
    """Return the columns as one Series, with a channel axis if ``is_stacked``.

    ``rate_parameters`` are the caller's parameters that declare a sample rate, for error messages.
    """
    for channel in channels:
        validate_column(channel)
    first = channels[0]
    for other in channels[1:]:
        if _get_time_axis(other) != _get_time_axis(first):
            raise InputError(
                f"{first.display_name} and {other.display_name} "
                "are not sampled at the same times: give one channel= at a time",
                parameters=("channel",),
            )
    grid = _build_time_grid(first, declared_rate, rate_parameters)

    def read_samples(start: int, stop: int) -> np.ndarray:
        rows = [grid.read_samples(channel, start, stop) for channel in channels]
        return np.stack(rows) if is_stacked else rows[0]

    values = LazyArray((len(channels), grid.length) if is_stacked else (grid.length,), read_samples)
    labels = tuple(channel.label or channel.name for channel in channels)
    return Series(
        values if lazy else values[...],
        grid.sample_rate,
        grid.start_time,
        labels if len(set(labels)) == len(labels) else tuple(column.name for column in channels),
        first.unit if all(channel.unit == first.unit for channel in channels) else None,
        _intersect_valid_bands(channels, grid.sample_rate),
    )


def _intersect_valid_bands(
    channels: Sequence[Column], sample_rate: float
) -> tuple[float, float] | None:
    bands = [
        band for c in channels if (band := c.valid_band or infer_valid_band(c.label, sample_rate))
    ]
    return (max(low for low, _ in bands), min(high for _, high in bands)) if bands else None


def _build_time_grid(
    column: Column, declared_rate: DeclaredSampleRate | None, rate_parameters: Sequence[str]
) -> TimeGrid:
    if column.length > MAX_SAMPLES:
        raise InputError(f"{column.length:,} samples are more than the limit of {MAX_SAMPLES:,}")
    attribute_rate = declare_sample_rate(column.sample_rate, "sample_rate", is_attribute=True)
    if column.times is not None and column.length > 1:
        time_column = TimeColumn(column.times, declared_rate or attribute_rate, rate_parameters)
        return time_column.build_grid()
    if attribute_rate and declared_rate:
        declared_rate.validate_step(1 / attribute_rate.rate, 0, "the data's own attributes")
    if known_rate := attribute_rate or declared_rate:
        return TimeGrid(known_rate.rate, column.start_time, column.length)
    raise InputError(
        f"there is no time column and no sample rate: give {format_parameters(rate_parameters)}",
        parameters=rate_parameters,
    )


def _get_time_axis(column: Column) -> tuple[object, ...]:
    return column.length, column.times, column.sample_rate, column.start_time
