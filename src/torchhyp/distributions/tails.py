"""Tail probabilities with full relative accuracy, as integrals over u = ln w.

The integrands contain no Bessel function and are log-concave up to a factor of two, so their range
is known in advance.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..special.tracing import has_no_zero
from .integration import apply_elementwise, integrate_log_space
from .mixing import MixingDistribution, bounded_exp

LOG_CUTOFF = 38.0  # Integrands are truncated at exp(-LOG_CUTOFF) of their maximum.


def compute_log_mixing_tail(mixing: MixingDistribution, u: Tensor, upper: Tensor) -> Tensor:
    """ln P(ln w > u) if upper, else ln P(ln w ≤ u)."""
    return _select_tail(*compute_log_outer_tail(mixing, u), upper)


def compute_log_outer_tail(mixing: MixingDistribution, u: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log probability of the tail at ``u`` that excludes the mode, and its side, ±1."""
    side = torch.where(u > mixing.center_at_mode().mode, 1.0, -1.0).to(u)
    return _normalize_tail(_integrate_mixing_tail, mixing, side, u), side


def compute_log_mixture_tail(
    mixing: MixingDistribution, beta: Tensor, y: Tensor, upper: Tensor
) -> Tensor:
    """ln P(βw + √w·z > y) if upper, else ln P(βw + √w·z ≤ y)."""
    side = torch.where(y > beta * mixing.center_at_mode().mode.exp(), 1.0, -1.0).to(y)
    return _select_tail(
        _normalize_tail(_integrate_mixture_tail, mixing, side, y, beta), side, upper
    )


def log_normal_cdf(z: Tensor) -> Tensor:
    """ln Φ(z), with a gradient that holds where that of ``torch.special.log_ndtr`` overflows."""
    near = (torch.erfc(z.clamp(-30, 30) * -math.sqrt(0.5)) / 2).log()
    if has_no_zero(z >= -30):
        return near
    far = z.clamp(-1e150, -30)
    w = far.square().reciprocal()
    series = w * (-1 + w * (5 / 2 + w * (-37 / 3 + w * (353 / 4 - w * 4081 / 5))))
    asymptote = series - far.square() / 2 - (-math.sqrt(2 * math.pi) * far).log()
    return torch.where(z < -30, asymptote, near)


def _select_tail(log_outer: Tensor, side: Tensor, upper: Tensor) -> Tensor:
    """Return the integrated outer tail or its complement, according to ``upper``."""
    return torch.where((side > 0) == upper, log_outer, (-log_outer.exp()).log1p())


def _normalize_tail(
    log_outer: Callable[..., Tensor],
    mixing: MixingDistribution,
    side: Tensor,
    point: Tensor,
    *others: Tensor,
) -> Tensor:
    is_infinite = point.isinf()
    outer = apply_elementwise(log_outer, *mixing, side, point.masked_fill(is_infinite, 0), *others)
    return (outer - mixing.compute_log_normalizer()).masked_fill(is_infinite, -math.inf)


def _integrate_mixing_tail(
    lam: Tensor, delta: Tensor, gamma: Tensor, side: Tensor, u: Tensor
) -> Tensor:
    def compute_log_integrand(distance: Tensor, *parameters: Tensor) -> Tensor:
        *mixing, side, u = parameters
        return MixingDistribution(*mixing).compute_log_kernel(u + side * distance)

    centered = MixingDistribution(lam, delta, gamma).center_at_mode()
    offset = u.detach() - centered.mode
    left, right = centered.find_drop_offsets(LOG_CUTOFF)
    # By convexity, the log drop grows at least as fast as from the mode, and as its tangent.
    length = torch.where(side > 0, right, -left).minimum(
        LOG_CUTOFF / centered.compute_drop_slope(offset).abs()
    )
    edges = torch.stack([torch.zeros_like(length), length], 1)
    return integrate_log_space(compute_log_integrand, edges, lam, delta, gamma, side, u)


def _integrate_mixture_tail(
    lam: Tensor, delta: Tensor, gamma: Tensor, side: Tensor, y: Tensor, beta: Tensor
) -> Tensor:
    """ln ∫ p(u)·Φ(z(u)) du, where z = (βw − y)/√w for the upper tail."""

    def compute_log_integrand(u: Tensor, *parameters: Tensor) -> Tensor:
        *mixing, beta, y, shift = parameters
        u = u + shift
        return MixingDistribution(*mixing).compute_log_kernel(u) + log_normal_cdf(
            _compute_z_score(u, beta, y)
        )

    parameters = (lam, delta, gamma, side * beta, side * y)
    edges = _find_mixture_edges(*(value.detach() for value in parameters))
    # Where Φ is too steep to resolve, the nodes move with its step to preserve the gradient.
    is_sharp = beta * y > 1e4 * (1 + lam.abs() + delta * gamma)
    step = (y.where(is_sharp, 1) / beta.where(is_sharp, 1)).log()
    return integrate_log_space(compute_log_integrand, edges, *parameters, step - step.detach())


def _compute_z_score(u: Tensor, beta: Tensor, y: Tensor) -> Tensor:
    return beta * bounded_exp(u / 2) - y * bounded_exp(-u / 2)


def _find_mixture_edges(
    lam: Tensor, delta: Tensor, gamma: Tensor, beta: Tensor, y: Tensor
) -> Tensor:
    """Return the sorted panel edges: the endpoints, the maximum and the step of Φ.

    Replacing ln Φ(z) by −min(z, 0)²/2 leaves a concave function. Where z > 0 that is the log
    density of u, and where z < 0 it is the log density of u given y.
    """
    prior = MixingDistribution(lam, delta, gamma)
    densities = (
        prior.center_at_mode(),
        MixingDistribution(lam, delta.hypot(y), gamma.hypot(beta)).center_at_mode(),
    )

    def compute_log_bound(u: Tensor) -> Tensor:
        return prior.compute_log_kernel(u) - _compute_z_score(u, beta, y).clamp(max=0).square() / 2

    modes = torch.stack([centered.mode for centered in densities])
    log_bounds = compute_log_bound(modes)
    is_conditional = log_bounds[1] > log_bounds[0]
    mode, threshold = (
        modes[1].where(is_conditional, modes[0]),
        log_bounds[1].where(is_conditional, log_bounds[0]) - LOG_CUTOFF,
    )
    # Select the smallest power of 2 at which the integrand is below the threshold.
    distances = torch.logspace(30, -40, 71, base=2, dtype=y.dtype, device=y.device)
    sides = y.new_tensor([[-1], [1]])
    below_count = (~(compute_log_bound(mode + sides * distances[:, None, None]) >= threshold)).sum(
        0
    )
    endpoints = mode + sides * distances[(below_count - 1).clamp(min=0)]
    step = (y / beta).abs().log().nan_to_num().clamp(*endpoints)
    return torch.stack([endpoints[0], mode.minimum(step), mode.maximum(step), endpoints[1]], 1)
