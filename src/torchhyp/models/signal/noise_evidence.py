"""The evidence that data hold noise alone, with which a signal's evidence is compared."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from ...tensors import iter_chunks
from .likelihood import SignalLikelihood

_NODE_COUNT, _MAX_REFINEMENTS = 17, 8
_LOG_DENSITY_RANGE = 12.0  # below the maximum; a grid is narrowed to the nodes within it
_SHAPE_NODE_COUNT = 65  # the integrand may have a narrow peak beside a long, flat tail


def compute_noise_log_evidence(
    likelihood: SignalLikelihood, ranges: Mapping[str, tuple[float, float]]
) -> float:
    """Integrate the likelihood of no signal over the noise parameters of each band.

    Args:
        likelihood: Of one channel, with no batch axes.
        ranges: Uniform priors on log10 of the family's scale and then of its shape, as it has them.
    """
    r = likelihood.compute_power(likelihood.data)
    weights = torch.ones_like(r) if likelihood.weights is None else likelihood.weights
    limits = [r.new_tensor(bounds) * math.log(10) for bounds in ranges.values()]
    sizes, total = likelihood.bands.sizes.tolist(), likelihood.log_jacobian
    for band_r, band_weights in zip(r[0].split(sizes), weights[0].split(sizes), strict=True):
        total = total + _integrate_band(likelihood, band_r, band_weights, limits)
    return float(total)


def _integrate_band(
    likelihood: SignalLikelihood, r: Tensor, weights: Tensor, limits: list[Tensor]
) -> Tensor:
    def compute_log_likelihood(log_scale: Tensor, log_shape: Tensor) -> Tensor:
        noise = torch.stack(torch.broadcast_tensors(log_scale, log_shape), -1)
        rows = noise.view(-1, 2)
        parts = [
            likelihood.compute_point_log_prob(r, *rows[chunk].split(1, -1)) @ weights
            for chunk in iter_chunks(len(rows), 8 * len(r), r.device)
        ]
        return torch.cat(parts).view(noise.shape[:-1])

    def integrate_scale(log_shape: Tensor) -> Tensor:
        bounds = limits[0].expand(*log_shape.shape, 2)
        return _compute_log_mean(
            lambda log_scale: compute_log_likelihood(log_scale, log_shape[..., None]),
            bounds,
            _NODE_COUNT,
        )

    zero = r.new_zeros(())
    if len(limits) == 2:
        return _compute_log_mean(integrate_scale, limits[1], _SHAPE_NODE_COUNT)
    return integrate_scale(zero) if limits else compute_log_likelihood(zero, zero)


def _compute_log_mean(function: Callable[[Tensor], Tensor], bounds: Tensor, count: int) -> Tensor:
    """Return ln of the mean of exp(``function``) over ``bounds[..., 2]``, on a grid that zooms."""
    fractions = torch.linspace(0, 1, count, dtype=bounds.dtype, device=bounds.device)
    low, high = bounds.split(1, -1)
    for _ in range(_MAX_REFINEMENTS):
        nodes, step = low.lerp(high, fractions), (high - low) / (count - 1)
        values = function(nodes)
        maximum = values.amax(-1, keepdim=True)
        is_significant = values > maximum - _LOG_DENSITY_RANGE
        if (is_significant.sum(-1) > count // 2).all():
            break
        low = (nodes.where(is_significant, math.inf).amin(-1, keepdim=True) - step).maximum(low)
        high = (nodes.where(is_significant, -math.inf).amax(-1, keepdim=True) + step).minimum(high)
    mean = torch.trapezoid((values - maximum).exp(), nodes) / bounds.diff()[..., 0]
    return mean.log() + maximum[..., 0]
