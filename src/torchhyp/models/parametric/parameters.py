"""The map from a parametric model's coordinates to named quantities."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...errors import InputError
from ...lisa.spectrum_model import SpectrumModel
from ...tensors import as_float64
from ..binned import BinnedParameters
from ..noise.families import SCALE_POWERS, split_name
from ..parameters import Parameters, SiteParameters
from .function import SpectrumFunction


@dataclass(frozen=True)
class ParametricParameters(Parameters):
    """z is the PSD's free parameters, and then y in each band if the likelihood has a shape.

    Attributes:
        function: None in a loaded posterior, unless the PSD was a `SpectrumModel`.
        times: The segments' centers, if the PSD depends on time.
    """

    spectrum: SiteParameters
    bands: BinnedParameters
    function: SpectrumFunction | None
    times: Tensor | None
    storage_key = "parametric"

    @property
    def band_count(self) -> int:
        return len(self.bands.edges) - 1

    @property
    def names(self) -> tuple[str, ...]:
        shape_names = tuple(filter(self._is_shape_name, self.bands.names))
        return self.spectrum.names + shape_names

    @property
    def sampled_names(self) -> tuple[str, ...]:
        return self.spectrum.names + tuple(filter(self._is_shape_name, self.bands.sampled_names))

    def has_quantity(self, name: str) -> bool:
        return name == "psd" or self.spectrum.has_quantity(name) or self._is_shape_name(name)

    def get_event_dims(self, name: str) -> tuple[str, ...]:
        if self.spectrum.has_quantity(name):
            return self.spectrum.get_event_dims(name)
        return ("band",) if self.band_count > 1 else ()

    def split_coordinates(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return the PSD's parameters ``[..., P]``, and y ``[..., band]`` or ``[..., 0]``."""
        size = z.shape[-1] - (self.band_count if self.bands.family.shape_name else 0)
        return z[..., :size], z[..., size:]

    def compute_value(self, name: str, z: Tensor) -> Tensor:
        if self.spectrum.has_quantity(name):
            return self.spectrum.compute_value(name, self.split_coordinates(z)[0])
        if name == "psd":
            raise InputError("psd is a function of frequency: call curve('psd', frequencies)")
        values = self.bands.compute_value(name, self._get_band_coordinates(z))
        return values if self.band_count > 1 else values[..., 0]

    def curve(self, name: str, z: Tensor, frequencies: Tensor) -> Tensor:
        """``"psd"`` has the function's channel axes, and is the mean over any segments' times."""
        if name == "psd":
            if self.function is None:
                raise InputError(
                    "a stored posterior does not include psd_function: call "
                    "model.compute_psd(posterior, frequencies), or the function itself on the draws"
                )
            theta, times = self.split_coordinates(z)[0], self.times
            values = self.function.average_over_times(
                theta, frequencies.flatten(), None if times is None else times.to(z.device)
            )
        elif self._is_shape_name(name):
            values = self.bands.curve(name, self._get_band_coordinates(z), frequencies.flatten())
        else:
            raise InputError(f"{name} is not a function of frequency")
        return values.view(values.shape[:-1] + frequencies.shape)

    def to_json(self) -> dict[str, Any]:
        fields = self.spectrum.to_json() | {"bands": self.bands.to_json()}
        if self.function is not None and isinstance(self.function.function, SpectrumModel):
            fields["spectrum_model"] = dataclasses.asdict(self.function.function)
            fields["fixed"] = {name: float(value) for name, value in self.function.fixed.items()}
        return fields

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        spectrum, function = SiteParameters.from_json(fields), None
        if "spectrum_model" in fields:
            fixed = {name: as_float64(value, name) for name, value in fields["fixed"].items()}
            function = SpectrumFunction(SpectrumModel(**fields["spectrum_model"]), spectrum, fixed)
        return cls(spectrum, BinnedParameters.from_json(fields["bands"]), function, None)

    def _is_shape_name(self, name: str) -> bool:
        is_shape = self.bands.has_quantity(name) and split_name(name)[0] not in SCALE_POWERS
        return is_shape and not self.spectrum.has_quantity(name)

    def _get_band_coordinates(self, z: Tensor) -> Tensor:
        y = self.split_coordinates(z)[1]
        placeholder = torch.broadcast_to(0 * z[..., :1], (*z.shape[:-1], self.band_count))
        return (y if y.shape[-1] else placeholder)[..., None]
