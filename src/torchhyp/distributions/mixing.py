"""The mixing distribution of the latent variance w, which defines the whole family.

A generalised hyperbolic variable is μ + βw + √w·z, with z standard normal and

    p(w) = w^(λ−1)·exp(−(δ²/w + γ²w)/2) / Z(λ, δ, γ)

Its density is a ratio of two such Z, and so are the moments of w. Everything here is float64.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..likelihoods import LOG_2PI, xi_from_zeta
from ..special import log_kve
from ..special.tracing import has_no_zero, memoize_scalar_calls

MAX_EXPONENT = 700.0


def bounded_exp(u: Tensor) -> Tensor:
    """Return exp(u), clamped to be finite so that a zero coefficient still gives zero."""
    return u.clamp(max=MAX_EXPONENT).exp()


def safe_sqrt(square: Tensor) -> Tensor:
    """Return √square, with gradient 0 instead of ∞ at 0."""
    if has_no_zero(square):
        return square.sqrt()
    zero = square == 0
    return square.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


def safe_hypot(a: Tensor, b: Tensor) -> Tensor:
    """Return √(a² + b²), with gradient 0 instead of NaN at the origin."""
    if has_no_zero(a):
        return torch.hypot(a, b)
    origin = (a == 0) & (b == 0)
    return torch.hypot(a.masked_fill(origin, 1), b).masked_fill(origin, 0)


def safe_divide(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Divide with 0/0 = 0. ``numerator`` must be 0 wherever ``denominator`` is."""
    if has_no_zero(denominator):
        return numerator / denominator
    return numerator / denominator.masked_fill(denominator == 0, 1)


class ModeCenteredDensity(NamedTuple):
    """The density of ln w relative to its maximum: exp(−log_drop(u)) at offset u from the mode."""

    mode: Tensor
    right: Tensor
    left: Tensor

    @property
    def width(self) -> Tensor:
        """The standard deviation of a Gaussian with the same curvature."""
        return (self.right + self.left).rsqrt()

    def compute_log_drop(self, u: Tensor) -> Tensor:
        """Return right·(eᵘ − 1 − u) + left·(e⁻ᵘ − 1 + u), which is convex in ``u``."""
        bounded = u.clamp(-MAX_EXPONENT, MAX_EXPONENT)
        rise = bounded.expm1().sub_(u).mul_(self.right)
        return rise.addcmul_(bounded.neg_().expm1_().add_(u), self.left)

    def compute_drop_slope(self, u: Tensor) -> Tensor:
        """Return the derivative of ``compute_log_drop``."""
        bounded = u.clamp(-MAX_EXPONENT, MAX_EXPONENT)
        return self.right * bounded.expm1() - self.left * (-bounded).expm1()

    def find_drop_offsets(self, min_drop: Tensor | float) -> tuple[Tensor, Tensor]:
        """Return left and right offsets at which the log drop is slightly above ``min_drop``."""

        def compute_bound(curvature: Tensor) -> Tensor:
            ratio = min_drop / curvature
            return ratio + (2 * ratio).sqrt()

        common_bound = compute_bound(self.right + self.left)
        left, right = (compute_bound(side).log1p() for side in (self.left, self.right))
        return -common_bound.minimum(left), common_bound.minimum(right)


class MixingDistribution(NamedTuple):
    """A generalised inverse Gaussian: a gamma at δ = 0, and an inverse gamma at γ = 0."""

    lam: Tensor
    delta: Tensor
    gamma: Tensor

    def compute_xi(self) -> Tensor:
        """ξ = (1 + δγ)^(−1/2)."""
        return xi_from_zeta(self.delta * self.gamma)

    def is_normalizable(self) -> Tensor:
        """Return whether the density can be normalised."""
        return ((self.delta > 0) | (self.lam > 0)) & ((self.gamma > 0) | (self.lam < 0))

    def compute_log_normalizer(self) -> Tensor:
        """Return ln Z + δγ, where Z = 2·(δ/γ)^λ·K_λ(δγ); +∞ where Z diverges."""
        return _compute_log_normalizer(*self)

    def compute_log_kernel(self, u: Tensor) -> Tensor:
        """Return the log density of u = ln w, plus ``compute_log_normalizer``."""
        difference = self.gamma * bounded_exp(u / 2) - self.delta * bounded_exp(-u / 2)
        return self.lam * u - difference.square() / 2

    def compute_moments(self) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance of w; +∞ where they diverge."""
        lam, delta, gamma = self
        log_z0, log_z1, log_z2 = (
            MixingDistribution(lam + k, delta, gamma).compute_log_normalizer() for k in range(3)
        )
        has_mean, has_variance = log_z1 != math.inf, log_z2 != math.inf
        log_z1, log_z2 = log_z1.where(has_mean, log_z0), log_z2.where(has_variance, log_z0)
        # ln(E w²/(E w)²) is a second difference in λ; where that cancels, Debye's series holds.
        s = safe_hypot(lam + 1, delta * gamma).clamp(min=1)
        series = (1 + (((lam + 1) / s).square() - 0.5) / s) / s
        log_moment_ratio = torch.where(s > 3e3, series, log_z2 - 2 * log_z1 + log_z0)
        mean = (log_z1 - log_z0).exp()
        variance = mean.square() * log_moment_ratio.expm1()
        return mean.where(has_mean, math.inf), variance.where(has_variance, math.inf)

    def center_at_mode(self) -> ModeCenteredDensity:
        """Return the mode-centered density of ln w, detached from autograd."""
        return _center_at_mode(*(value.detach() for value in self))


@memoize_scalar_calls
def _compute_log_normalizer(lam: Tensor, delta: Tensor, gamma: Tensor) -> Tensor:
    def evaluate_interior(zeta: Tensor, delta: Tensor, gamma: Tensor) -> Tensor:
        return log_kve(lam, zeta) + lam * (delta.log() - gamma.log()) + math.log(2)

    zeta = delta * gamma
    if has_no_zero(zeta):
        return evaluate_interior(zeta, delta, gamma)
    at_limit, is_valid = zeta == 0, MixingDistribution(lam, delta, gamma).is_normalizable()
    delta, gamma = (value.masked_fill(value == 0, 1) for value in (delta, gamma))
    # The parameter that vanishes drops out of K_λ(ζ) → ½·Γ(|λ|)·(2/ζ)^|λ|.
    abs_lam = lam.abs().masked_fill(lam == 0, 1)
    limit = abs_lam.lgamma() + abs_lam * math.log(2) + zeta
    limit = limit + (lam - abs_lam) * delta.log() - (lam + abs_lam) * gamma.log()
    interior = evaluate_interior(zeta.masked_fill(at_limit, 1), delta, gamma)
    return torch.where(at_limit, limit.where(is_valid, math.inf), interior)


@memoize_scalar_calls
def _center_at_mode(lam: Tensor, delta: Tensor, gamma: Tensor) -> ModeCenteredDensity:
    zeta = delta * gamma
    major = (torch.hypot(lam, zeta) + lam.abs()) / 2  # The larger of the two curvatures.
    minor = zeta / 2 * (zeta / (2 * major))
    is_positive, log_scale = lam > 0, (2 * major).log()
    mode = torch.where(is_positive, log_scale - 2 * gamma.log(), 2 * delta.log() - log_scale)
    right, left = major.where(is_positive, minor), minor.where(is_positive, major)
    return ModeCenteredDensity(mode, right, left)


def compute_log_mixture_density(
    mixing: MixingDistribution, alpha: Tensor, radius: Tensor, log_drop: Tensor, dof: int
) -> Tensor:
    """ln p of μ + βw + √w·z in d dimensions, with radius = √(δ² + r).

    The caller passes log_drop = α·radius − βᵀ(x − μ) − δγ in a form that does not cancel.
    """
    conditional = MixingDistribution(mixing.lam - dof / 2, radius, alpha)
    log_normalizer = mixing.compute_log_normalizer() + dof / 2 * LOG_2PI
    return conditional.compute_log_normalizer() - log_drop - log_normalizer


def compute_axial_log_drop(
    mixing: MixingDistribution,
    alpha: Tensor,
    beta: Tensor,
    rate: Tensor,
    distance: Tensor,
    radius: Tensor,
) -> Tensor:
    """Return αq − βy − δγ for y = ``distance`` ≥ 0, q = ``radius`` and ``rate`` = α − β.

    It equals (αy − βq)²/(αq − βy + δγ), written with q − y so that nothing cancels.
    """
    radius_excess = mixing.delta * safe_divide(mixing.delta, radius + distance)
    numerator = rate * distance - beta * radius_excess
    denominator = rate * distance + alpha * radius_excess + mixing.delta * mixing.gamma
    return numerator * safe_divide(numerator, denominator)


def compute_mixture_moments(
    mixing: MixingDistribution, drift: Tensor, dispersion: Tensor | float
) -> tuple[Tensor, Tensor]:
    """Return the mean (NaN if undefined) and variance of drift·w + √(dispersion·w)·z."""
    mean, variance = mixing.compute_moments()
    is_undefined = (drift == 0) & (mixing.gamma == 0) & (mixing.lam >= -0.5)  # E √w diverges.
    shift = weight_moment(drift, mean).masked_fill(is_undefined, math.nan)
    return shift, dispersion * mean + weight_moment(drift.square(), variance)


def weight_moment(weight: Tensor, moment: Tensor) -> Tensor:
    """Return ``weight`` times ``moment``, with 0·∞ = 0."""
    return weight * moment.where((weight != 0) | moment.isfinite(), 0)
