"""The noise parameters that a `SignalLikelihood` is called with, by name."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Uniform

from ...errors import InputError
from ...tensors import as_float64
from ..noise.families import LikelihoodFamily, split_name
from ..noise.priors import NoisePriors
from ..priors import FlatPrior


def validate_noise_names(names: tuple[str, ...], family: LikelihoodFamily | None) -> None:
    if family is not None:
        _build_noise_converter(family, names)
    elif names:
        raise InputError(f"the gaussian likelihood has no parameter {', '.join(names)}")


def parse_noise_arguments(
    noise: dict[str, Any],
    family: LikelihoodFamily | None,
    to_grid: Callable[[Tensor], Tensor],
    device: torch.device,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the log scale and log shape on the grid, and a mask of out-of-range values."""
    zero = torch.zeros(1, 1, dtype=torch.float64, device=device)
    if family is None:
        return zero, zero, zero.any()
    converter = _build_noise_converter(family, tuple(noise))
    values = {
        name: to_grid(
            value.to(zero) if isinstance(value, Tensor) else as_float64(value, name, zero.device)
        )
        for name, value in noise.items()
    }
    log_shape = converter.compute_shape_from_sites(values)
    log_scale = converter.compute_scale_from_sites(values, log_shape)
    # Student's density is Gaussian to rounding long before its formula fails at ν = ∞.
    log_shape = log_shape.clamp(max=70)
    is_not_nan = ~sum(values.values(), zero).isnan()
    return (
        log_scale,
        log_shape,
        (is_not_nan & (log_shape.isnan() | ~log_scale.isfinite())).flatten(-2).any(-1),
    )


@functools.lru_cache(32)
def _build_noise_converter(family: LikelihoodFamily, names: tuple[str, ...]) -> NoisePriors:
    """Return the converter from ``names`` to log scale and log shape; its priors are dummies."""
    if len(names) != (2 if family.shape_name else 1):
        expected = " and ".join(filter(None, [family.scale_name, family.shape_name]))
        raise InputError(f"the {family.name} likelihood needs {expected}, or their equivalents")
    zero = torch.zeros((), dtype=torch.float64, device="cpu")
    ranges = {
        name: Uniform(zero - 1, zero) if split_name(name)[1] else Uniform(zero, zero + 1)
        for name in names
    }
    return NoisePriors(family, ranges, FlatPrior(zero))
