"""The hyperbolic, Whittle and Student-t log densities, as functions of a point's squared norm.

A point has ``dof`` = d real dimensions and the squared norm r. The hyperbolic density has the
order λ = (d + 1)/2 and the shape ζ = αδ, or ξ = (1 + ζ)^(−1/2). Its level s = δ/α equals its
variance per component, v, only in the Gaussian limit. With P = K_λ(ζ)·e^ζ·√(2ζ/π),

    ln p = −(d/2)·ln(2πs) − ln P − ζ·(√(1 + r/(sζ)) − 1)

P and v/s diverge in the Laplace limit. So everything here is built on Q = P·(1 − ξ²)^(d/2), which
as a function of ξ² is finite on all of [0, 1], and for even d is a polynomial.
"""

import math

import torch
from torch import Tensor

from .errors import build_parameter_error
from .special import MAX_DEGREE, log_bessel_polynomial, log_gamma_ratio, log_kve_partials
from .special.tracing import has_no_zero, memoize_scalar_calls

LOG_2PI = math.log(2 * math.pi)
_CUSP_OFFSET = 1e-18


def whittle_log_prob(r: Tensor, variance: Tensor, dof: int) -> Tensor:
    """ln p = −(d/2)·ln(2πv) − r/(2v): the Gaussian density of each point.

    >>> whittle_log_prob(torch.tensor(2.0), torch.tensor(1.0), 2)
    tensor(-2.8379)
    """
    return torch.addcdiv(_compute_log_gaussian_peak(variance, dof), r, variance, value=-0.5)


def student_t_log_prob(r: Tensor, level: Tensor, nu: Tensor, dof: int) -> Tensor:
    """The d-dimensional Student-t density of each point; ``level`` is the squared scale.

    >>> student_t_log_prob(torch.tensor(2.0), torch.tensor(1.0), torch.tensor(4.0), 2)
    tensor(-3.0543)
    """
    log_peak = _compute_log_gaussian_peak(level, dof) - student_t_log_normalizer(nu, dof)
    return torch.addcmul(log_peak, nu + dof, torch.log1p(r / (level * nu)), value=-0.5)


def student_t_log_normalizer(nu: Tensor, dof: int) -> Tensor:
    """N in ln p = −(d/2)·ln(2πs) − N − (ν + d)/2·ln(1 + r/(sν)). It tends to 0 as ν grows."""
    if dof == 2:
        return torch.zeros_like(nu)
    if dof == 4:
        return -torch.log1p(2 / nu)
    return -log_gamma_ratio(nu / 2, dof / 2)


def hyperbolic_log_prob(r: Tensor, variance: Tensor, zeta: Tensor, dof: int) -> Tensor:
    """The hyperbolic density of each point, from ζ = 0 (Laplace) to ζ = ∞ (Whittle) inclusive.

    >>> hyperbolic_log_prob(torch.tensor(2.0), torch.tensor(1.0), torch.tensor([0, torch.inf]), 2)
    tensor([-3.1888, -2.8379])
    """
    return hyperbolic_log_prob_by_xi_squared(r, variance, _compute_xi_squared(zeta), dof)


def hyperbolic_log_prob_by_xi_squared(
    r: Tensor, variance: Tensor, xi_squared: Tensor, dof: int
) -> Tensor:
    """``hyperbolic_log_prob`` in ξ² = 1/(1 + ζ), whose gradient is finite at ξ² = 0 and 1."""
    base, curvature, log_peak_ratio = compute_hyperbolic_shape(xi_squared, dof)
    q = r / variance
    log_peak = _compute_log_gaussian_peak(variance, dof) + log_peak_ratio
    return torch.addcdiv(log_peak, q, base + compute_hyperbola_root(q, base, curvature), value=-1)


@memoize_scalar_calls
def compute_hyperbolic_shape(xi_squared: Tensor, dof: int, /) -> tuple[Tensor, Tensor, Tensor]:
    """Return the shape coefficients ``(base, curvature, log_peak_ratio)``.

    At q = r/v, ln p is q/(base + √(base² + curvature·q)) below its maximum, with base = s/v and
    curvature = 1/(α²v). ``log_peak_ratio`` is the log of the maximum density over that of a
    Gaussian with the same variance.
    """
    log_q, log_gain = _compute_log_q_and_gain(xi_squared, dof)
    inverse_gain = torch.exp(-log_gain)
    # The offset, far below rounding error, smooths the Laplace cusp so that its gradient is 0.
    base = inverse_gain * (1 - xi_squared) + _CUSP_OFFSET
    return base, inverse_gain * xi_squared, dof / 2 * log_gain - log_q


def compute_hyperbola_root(q: Tensor, base: Tensor, curvature: Tensor) -> Tensor:
    """Return √(base² + curvature·q), for the coefficients of ``compute_hyperbolic_shape``."""
    return (curvature * q).add_(base.square()).sqrt_()


def hyperbolic_kernel(x: Tensor) -> Tensor:
    """√(1 + x) − 1, without cancellation.

    >>> hyperbolic_kernel(torch.tensor([1e-20, 3.0]))
    tensor([5.0000e-21, 1.0000e+00])
    """
    return x / (1 + (1 + x).sqrt_())


def hyperbolic_log_normalizer(zeta: Tensor, dof: int) -> Tensor:
    """ln P = ln(K_λ(ζ)·e^ζ·√(2ζ/π)), which tends to 0 as ζ grows."""
    leading_term = torch.log1p(zeta.reciprocal())
    if dof == 2:
        return leading_term
    if dof == 4:
        return torch.add(log_bessel_polynomial(2, _compute_xi_squared(zeta)), leading_term, alpha=2)
    return torch.add(
        _compute_log_q_and_gain(_compute_xi_squared(zeta), dof)[0], leading_term, alpha=dof / 2
    )


def log_variance_ratio(zeta: Tensor, dof: int) -> Tensor:
    """ln(v/s) = ln(K_{λ+1}(ζ)/K_λ(ζ)).

    >>> log_variance_ratio(zeta_from_xi(torch.tensor([0.3, 0.8])), 2).exp()
    tensor([1.2067, 5.6933])
    """
    return _compute_log_gain(_compute_xi_squared(zeta), dof) + torch.log1p(zeta.reciprocal())


def excess_variance(zeta: Tensor, dof: int) -> Tensor:
    """K_{λ+2}·K_λ/K_{λ+1}² − 1: the relative variance of the local noise level, at most 1/λ."""
    xi_squared = _compute_xi_squared(zeta)
    return torch.expm1(_compute_log_gain(xi_squared, dof + 2) - _compute_log_gain(xi_squared, dof))


def xi_from_zeta(zeta: Tensor) -> Tensor:
    """ξ = (1 + ζ)^(−1/2): 0 is Gaussian and 1 is Laplace."""
    return (1 + zeta).rsqrt()


def zeta_from_xi(xi: Tensor) -> Tensor:
    """ζ = 1/ξ² − 1."""
    return (1 - xi) * (1 + xi) / xi.square()


def _compute_xi_squared(zeta: Tensor) -> Tensor:
    return (1 + zeta).reciprocal()


def _compute_log_gaussian_peak(variance: Tensor, dof: int) -> Tensor:
    return -dof / 2 * (variance.log() + LOG_2PI)


def _compute_log_gain(xi_squared: Tensor, dof: int) -> Tensor:
    if dof == 2:  # The most common case; Q = 1.
        return log_bessel_polynomial(2, xi_squared)
    return _compute_log_q_and_gain(xi_squared, dof)[1]


def _compute_log_q_and_gain(xi_squared: Tensor, dof: int) -> tuple[Tensor, Tensor]:
    """Return ln Q and ln of the gain (1 − ξ²)·v/s, which is Q at order λ + 1 over Q at λ."""
    if dof < 1:
        raise build_parameter_error("dof", dof, "at least 1")
    if dof % 2 == 0 and dof // 2 < MAX_DEGREE:
        log_q, next_log_q = (log_bessel_polynomial(dof // 2 + k, xi_squared) for k in (0, 1))
        return log_q, next_log_q - log_q

    # Near ξ² = 0 and 1 these terms cancel, and the leading-order expansions are used instead.
    order, z = (dof + 1) / 2, xi_squared.double()
    low, high = 1e-5 / order, 1 - 3e-8
    clamped = z.clamp(low, high)
    complement = 1 - clamped
    log_k, slope = log_kve_partials(order, complement / clamped, ((0, 0), (0, 1)))
    log_q = log_k + order * complement.log() - 0.5 * (math.pi / 2 * clamped).log()
    log_gain = torch.log1p((order - 1) * clamped - complement * slope)
    if has_no_zero(z == clamped):
        return log_q.to(xi_squared), log_gain.to(xi_squared)

    log_q_at_one = math.lgamma(order) + order * math.log(2) - LOG_2PI / 2
    at_zero, at_one, slopes_at_one = z.new_tensor(
        [[dof * (dof - 2) / 8, dof / 2], [log_q_at_one, math.log(dof + 1)], [dof / 2 - 1, 1]]
    )
    z = z[..., None]
    gaussian = -torch.log1p(-z.clamp(max=low)) * at_zero
    laplace = torch.addcmul(at_one, slopes_at_one, z - 1)
    interior = torch.stack([log_q, log_gain], -1)
    combined = torch.where(z < low, gaussian, torch.where(z > high, laplace, interior)).to(
        xi_squared
    )
    return combined[..., 0], combined[..., 1]
