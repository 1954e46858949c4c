"""Differential entropies, in float64: a closed form for `Hyperbolic`, and integrals otherwise."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..likelihoods import LOG_2PI, compute_hyperbolic_shape
from .integration import apply_elementwise, compute_expectation
from .mixing import MixingDistribution, compute_axial_log_drop, compute_log_mixture_density
from .tails import LOG_CUTOFF

_MAX_ABS_LOG_RADIUS = 600.0
_ANGLE_STEP, _ANGLE_STEP_COUNT, _ANGLE_GRADING_LENGTH = 0.2, 44, 3.0


def compute_hyperbolic_entropy(xi_squared: Tensor, dof: int) -> Tensor:
    """Return the entropy of the symmetric hyperbolic distribution with unit variances.

    The mean log drop is (1 − base)/curvature − 1. That cancels near ξ = 0, where the entropy
    differs from the Gaussian's only by a term in ξ⁴.
    """
    threshold = 4e-5 / (dof + 1)
    base, curvature, log_peak_ratio = compute_hyperbolic_shape(xi_squared.clamp(min=threshold), dof)
    entropy = (1 - base) / curvature - 1 - log_peak_ratio
    return entropy.masked_fill(xi_squared < threshold, dof / 2) + dof / 2 * LOG_2PI


def compute_mixing_entropy(mixing: MixingDistribution) -> Tensor:
    """Return the entropy of the latent variance w."""
    mean = compute_mixing_expectation(mixing, lambda u, log_kernel: u - log_kernel)
    return mean + mixing.compute_log_normalizer()


def compute_mixing_expectation(
    mixing: MixingDistribution, statistic: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Return the mean of ``statistic(u, log_kernel)``, where u = ln w."""

    def evaluate_integrand(u: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        log_kernel = MixingDistribution(*parameters).compute_log_kernel(u)
        return log_kernel, statistic(u, log_kernel)

    def integrate_rows(*parameters: Tensor) -> Tensor:
        return compute_expectation(
            evaluate_integrand, _find_log_mixing_edges(*parameters), *parameters
        )

    return apply_elementwise(integrate_rows, *mixing)


def compute_mixture_entropy(
    mixing: MixingDistribution, alpha: Tensor, skew: Tensor, dof: int
) -> Tensor:
    """Return the entropy of βw + √w·z in ``dof`` dimensions, for ``skew`` = |β|.

    It is an integral over ln |x|. On each sphere the density is its value along β, times
    exp(−κ·(1 − cos θ)) with κ = |β|·|x|, so only that value needs a Bessel function.
    """
    integrate_rows = functools.partial(_integrate_mixture_entropy, dof)
    return apply_elementwise(
        integrate_rows, *mixing, alpha, skew, chunk_size=2**5 if dof > 1 else 2**9
    )


def _find_log_mixing_edges(*parameters: Tensor) -> Tensor:
    """Return the lower end, the mode and the upper end of ln w, ``[row, 3]``."""
    centered = MixingDistribution(*parameters).center_at_mode()
    left, right = centered.find_drop_offsets(LOG_CUTOFF)
    return centered.mode[:, None] + torch.stack([left, torch.zeros_like(left), right], 1)


def _integrate_mixture_entropy(dof: int, *parameters: Tensor) -> Tensor:
    def evaluate_integrand(log_distance: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        *mixing_parameters, alpha, skew = parameters
        mixing, distance = MixingDistribution(*mixing_parameters), log_distance.exp()
        radius = torch.hypot(mixing.delta, distance)
        rate = mixing.gamma * (mixing.gamma / (alpha + skew).masked_fill(alpha == 0, 1))
        log_drop = compute_axial_log_drop(mixing, alpha, skew, rate, distance, radius)
        log_density = compute_log_mixture_density(mixing, alpha, radius, log_drop, dof)
        log_area, mean_drop = _integrate_over_sphere(skew * distance, dof)
        return dof * log_distance + log_density + log_area, mean_drop - log_density

    low, mode, high = _find_log_mixing_edges(*parameters[:3]).T
    log_skew = parameters[-1].detach().log()
    center = torch.logaddexp(2 * (log_skew + mode), math.log(dof) + mode) / 2
    upper = torch.logaddexp(log_skew + high, math.log(dof**0.5 + 9) + high / 2)
    edges = torch.stack([low / 2 - LOG_CUTOFF / dof, center, upper], 1)
    edges = edges.clamp(-_MAX_ABS_LOG_RADIUS, _MAX_ABS_LOG_RADIUS)
    return compute_expectation(evaluate_integrand, edges, *parameters)


def _integrate_over_sphere(kappa: Tensor, dof: int) -> tuple[Tensor, Tensor]:
    """Return ln ∮ exp(−drop), up to a constant, and the mean of drop = κ·(1 − cos θ)."""
    if dof == 1:
        opposite = (-2 * kappa).exp()
        return opposite.log1p(), 2 * kappa * opposite / (1 + opposite)
    # In t = ln tan(θ/2), the integrand has one peak, of a width near (dof − 1)^(−½) for every κ.
    steps = torch.arange(-_ANGLE_STEP_COUNT, _ANGLE_STEP_COUNT + 1, device=kappa.device).to(kappa)
    graded = steps * (_ANGLE_STEP / _ANGLE_GRADING_LENGTH)
    mode = -0.5 * (2 / (dof - 1) * kappa.detach()).asinh()
    t = mode[..., None] + _ANGLE_GRADING_LENGTH / (dof - 1) ** 0.5 * graded.sinh()
    drop = 2 * kappa[..., None] * (2 * t).sigmoid()
    log_weights = graded.cosh().log() - (dof - 1) * torch.logaddexp(t, -t) - drop
    return log_weights.logsumexp(-1), (log_weights.softmax(-1) * drop).sum(-1)
