"""Ready PSD models for `Parametric`: sums of the instrument's noise and stochastic signals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Independent, Normal

from ..errors import InputError, build_parameter_error, validate_choice
from ..tensors import as_float64
from .backgrounds import (
    CORRECTION_KNOTS,
    compute_confusion_shape,
    compute_flexible_confusion_shape,
    compute_sound_wave_shape,
    compute_turbulence_shape,
    power_law,
)
from .noise import InstrumentTerms, validate_channels, validate_generation

_CORRECTION_PRIOR = Independent(Normal(torch.zeros(len(CORRECTION_KNOTS), device="cpu"), 1.0), 1)
# The default priors. A pair is uniform between its bounds.
_PRIORS: dict[str, dict[str, Any]] = {
    "instrument": {"log10_acceleration": (-16.0, -13.0), "log10_metrology": (-12.5, -9.5)},
    "confusion": {
        "log10_confusion": (-47.0, -43.0),
        "confusion_alpha": (0.5, 3.0),
        "log10_confusion_cutoff": (-3.2, -2.2),
        "log10_confusion_knee": (-3.0, -2.2),
        "log10_confusion_width": (-3.8, -2.6),
    },
    "flexible-confusion": {
        "log10_confusion": (-47.0, -43.0),
        "log10_confusion_knee": (-3.0, -2.2),
        "confusion_correction": _CORRECTION_PRIOR,
    },
    "power-law": {"log10_omega": (-15.0, -8.0), "slope": (-4.0, 4.0)},
    "phase-transition": {"log10_omega": (-15.0, -8.0), "log10_f_peak": (-3.7, -1.7)},
    "turbulence": {"log10_turbulence": (-12.0, -5.0), "log10_f_turbulence": (-3.7, -1.7)},
}
_CONFUSION_SHAPES: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "confusion": (compute_confusion_shape, ("alpha", "cutoff", "knee", "width")),
    "flexible-confusion": (compute_flexible_confusion_shape, ("knee", "correction")),
}
_LN_10 = math.log(10)


@dataclass(frozen=True)
class SpectrumModel:
    """The PSD of TDI channels as a sum of components: a ``psd_function`` with default `priors`.

    | component | parameters |
    |---|---|
    | ``"instrument"`` | ``log10_acceleration``, ``log10_metrology``, as in `noise_psd` |
    | ``"confusion"`` | ``log10_confusion``, and four for the shape of `confusion_psd` |
    | ``"flexible-confusion"`` | ``log10_confusion``, its knee, and a correction at ten knots |
    | ``"power-law"`` | ``log10_omega``, which is h²Ω at 3 mHz, and ``slope`` |
    | ``"phase-transition"`` | ``log10_omega`` and ``log10_f_peak`` of the sound waves' peak |
    | ``"turbulence"`` | ``log10_turbulence``, ``log10_f_turbulence``, as in `phase_transition` |

    Args:
        components: The names of the components.
        channels: Some of A, E and T, or one of X, Y and Z. Several give a leading channel axis.
        generation: The TDI generation, 1 or 2.

    Example:
        >>> model = SpectrumModel(["instrument", "power-law"], "AE")
        >>> list(model.priors)
        ['log10_acceleration', 'log10_metrology', 'log10_omega', 'slope']
        >>> model([1e-3], **{name: low for name, (low, _) in model.priors.items()}).shape
        torch.Size([2, 1])
    """

    components: Sequence[str] = ("instrument",)
    channels: str = "A"
    generation: int = 1

    def __post_init__(self) -> None:
        components = (self.components,) if isinstance(self.components, str) else self.components
        for name in components:
            validate_choice(name, "components", _PRIORS)
        names = [name for component in components for name in _PRIORS[component]]
        if not names or len(set(names)) < len(names):
            requirement = "distinct names: at most one confusion, and one kind of background"
            raise build_parameter_error("components", list(components), requirement)
        channels = validate_channels(self.channels)
        if len(channels) > 1 and channels[0] in "XYZ":
            requirement = "independent: X, Y and Z are correlated, so combine them into A, E and T"
            raise build_parameter_error("channels", channels, requirement)
        validate_generation(self.generation)
        object.__setattr__(self, "components", tuple(components))
        object.__setattr__(self, "channels", channels)

    @property
    def priors(self) -> dict[str, Any]:
        """The default priors. To replace or fix one, use ``model.priors | {name: ...}``."""
        return {name: bounds for key in self.components for name, bounds in _PRIORS[key].items()}

    def __call__(self, frequencies: Any, **parameters: Any) -> Tensor:
        """Return the PSD, ``[frequency]`` for one channel or ``[channel, frequency]``."""
        return self._stack_channels(self._compute_terms(frequencies, parameters), self.components)

    def compute_components(self, frequencies: Any, **parameters: Any) -> dict[str, Tensor]:
        """Return each component's part of the PSD, by name."""
        terms = self._compute_terms(frequencies, parameters)
        return {name: self._stack_channels(terms, [name]) for name in self.components}

    def _compute_terms(
        self, frequencies: Any, parameters: dict[str, Any]
    ) -> dict[str, dict[str, Tensor]]:
        """Return the components of each distinct spectrum. E has that of A."""
        if parameters.keys() != self.priors.keys():
            raise InputError(
                f"the model's parameters are {', '.join(self.priors)}, not {', '.join(parameters)}"
            )
        f = as_float64(frequencies, "frequencies")
        values = {}
        for name, parameter in parameters.items():
            value = as_float64(parameter, name, f.device, keep_gradient=True)
            is_logarithm = name.startswith("log10_")
            values[name.removeprefix("log10_")] = (value * _LN_10).exp() if is_logarithm else value
        terms = InstrumentTerms(f, self.generation)
        return {
            channel: {
                name: _compute_component(name, terms, channel, values) for name in self.components
            }
            for channel in dict.fromkeys(self.channels.replace("E", "A"))
        }

    def _stack_channels(self, terms: dict[str, dict[str, Tensor]], names: Sequence[str]) -> Tensor:
        sums = {
            channel: sum((parts[name] for name in names[1:]), parts[names[0]])
            for channel, parts in terms.items()
        }
        psds = torch.broadcast_tensors(*(sums[key] for key in self.channels.replace("E", "A")))
        return torch.stack(psds, -2) if len(psds) > 1 else psds[0]


def _compute_component(
    name: str, terms: InstrumentTerms, channel: str, values: dict[str, Tensor]
) -> Tensor:
    f = terms.f
    if name == "instrument":
        return terms.compute_noise_psd(channel, values["acceleration"], values["metrology"])
    if channel == "T":
        return torch.zeros_like(f)
    if name in _CONFUSION_SHAPES:
        compute_shape, keys = _CONFUSION_SHAPES[name]
        shape = compute_shape(f, *(values[f"confusion_{key}"] for key in keys))
        return values["confusion"] * shape * terms.compute_strain_response(channel)
    if name == "power-law":
        omega = power_law(f, amplitude=values["omega"], slope=values["slope"])
    elif name == "phase-transition":
        omega = values["omega"] * compute_sound_wave_shape(f, values["f_peak"])
    else:
        omega = values["turbulence"] * compute_turbulence_shape(f, values["f_turbulence"])
    return omega * terms.compute_omega_response(channel)
