"""The mapping from a signal model's coordinates to named quantities."""

import math
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from ...errors import InputError
from ..binned import BinnedParameters
from ..parameters import Parameters, SiteParameters


@dataclass(frozen=True)
class SignalParameters(Parameters):
    """z is the waveform's parameters, and then the noise's for each channel and band in turn.

    Attributes:
        axes: The sizes of the noise parameters' own axes, by name.
    """

    signal: SiteParameters
    noise: BinnedParameters | None
    axes: dict[str, int]
    storage_key = "signal"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.signal.names + (self.noise.names if self.noise else ())))

    @property
    def sampled_names(self) -> tuple[str, ...]:
        return self.signal.names + (self.noise.sampled_names if self.noise else ())

    def has_quantity(self, name: str) -> bool:
        return self.signal.has_quantity(name) or (
            self.noise is not None and self.noise.has_quantity(name)
        )

    def get_event_dims(self, name: str) -> tuple[str, ...]:
        return (
            self.signal.get_event_dims(name) if self.signal.has_quantity(name) else tuple(self.axes)
        )

    def split_coordinates(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Split ``z`` into signal ``[..., P]`` and noise ``[..., channel, band, coordinate]``."""
        signal_size = sum(size or 1 for size in self.signal.sizes.values())
        grid_shape = self.axes.get("channel", 1), self.axes.get("band", 1)
        noise_size = (z.shape[-1] - signal_size) // math.prod(grid_shape)
        return z[..., :signal_size], z[..., signal_size:].unflatten(-1, (*grid_shape, noise_size))

    def compute_value(self, name: str, z: Tensor) -> Tensor:
        signal, noise = self.split_coordinates(z)
        if self.noise is None or self.signal.has_quantity(name):
            return self.signal.compute_value(name, signal)
        return self.noise.compute_value(name, noise).reshape(
            z.shape[:-1] + tuple(self.axes.values())
        )

    def curve(self, name: str, z: Tensor, frequencies: Tensor) -> Tensor:
        if self.noise is None or self.signal.has_quantity(name):
            raise InputError(f"{name} is not a function of frequency")
        values = self.noise.curve(name, self.split_coordinates(z)[1], frequencies.flatten())
        values = values if "channel" in self.axes else values.squeeze(-2)
        return values.view(values.shape[:-1] + frequencies.shape)

    def to_json(self) -> dict[str, Any]:
        noise = self.noise and self.noise.to_json()
        return self.signal.to_json() | {"noise": noise, "axes": self.axes}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        noise = fields["noise"] and BinnedParameters.from_json(fields["noise"])
        return cls(SiteParameters.from_json(fields), noise, fields["axes"])
