"""The pipeline's input: a user's time series of any type, with its sample rate."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ..errors import InputError, validate_positive
from ..io.converters import as_series
from ..io.lazy import LazyArray
from ..io.series import Series
from ..tensors import Device, as_float64, validate_device
from ..units import strip_unit

MIN_SAMPLE_COUNT = 128


@dataclass(frozen=True)
class SeriesBatch:
    """Samples ``[..., time]``, in memory or still in their file.

    Attributes:
        metadata: The input as a `Series`, if it has channel names, a unit or a start time.
    """

    values: Tensor | LazyArray
    sample_rate: float
    device: torch.device
    metadata: Series | None

    @classmethod
    def from_input(cls, x: Any, sample_rate: float | None, device: Device) -> Self:
        sample_rate = strip_unit(sample_rate, "Hz", "sample_rate")
        series = as_series(x, sample_rate)
        if series is not None:
            x, sample_rate = series.values, series.sample_rate
        if sample_rate is None:
            message = "an array has no times of its own: give sample_rate="
            raise InputError(message, parameters=("sample_rate",))
        validate_positive(sample_rate, "sample_rate")
        values = x if isinstance(x, LazyArray) else as_float64(x, "the series")
        value_count = math.prod(values.shape)
        if not values.shape or value_count == 0:
            raise InputError("the series is empty")
        if (sample_count := values.shape[-1]) < MIN_SAMPLE_COUNT:
            hint = "; time must be the last axis" if value_count > sample_count else ""
            raise InputError(
                f"the series is too short: {sample_count} samples, and {MIN_SAMPLE_COUNT} are "
                f"needed{hint}"
            )
        input_device = values.device if isinstance(values, Tensor) else torch.device("cpu")
        return cls(values, float(sample_rate), validate_device(device) or input_device, series)

    @property
    def labels(self) -> dict[str, Any]:
        """The channel names, unit and start time, as far as the input has them."""
        labels = {
            name: getattr(self.metadata, name, None) for name in ("channels", "unit", "start_time")
        }
        return {name: value for name, value in labels.items() if value is not None}

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size(self.values.shape[:-1])

    @property
    def series_count(self) -> int:
        return self.batch_shape.numel()

    @property
    def sample_count(self) -> int:
        return self.values.shape[-1]

    def read_rows(self, samples: slice = slice(None)) -> Tensor:
        """Return the slice ``samples`` of every series, as ``[series, time]`` on the device."""
        values = as_float64(self.values[..., samples], "the series", self.device)
        return values.reshape(-1, values.shape[-1])
