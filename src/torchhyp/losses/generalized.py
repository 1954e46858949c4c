"""The symmetric generalised hyperbolic loss of a point, as a function of its scaled norm.

The latent variance w has the density w^(λ−1)·exp(−(δ²/w + α²w)/2)/Z(λ, δ, α). With ζ = αδ and
H = √(λ² + ζ²), the choice δ² = H − λ and α² = H + λ puts the mode of ln w at 0. The unit scale is
then the Gaussian's standard deviation at ξ = 0, and Student's scale at ξ = 1 with λ < 0.

    −ln p = ln Z(λ, δ, α) − ln Z(λ − d/2, √(δ² + norm²), α) + (d/2)·ln 2π
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from .arrays import Array, compute_hypot, compute_sign, convert_number, get_namespace
from .remainder_table import interpolate_remainder, load_remainder_table

_MAX_ZETA = 1e12
# For λ ≥ 0, ζ also sets the width of the density's cusp or pole, which must stay resolvable.
_MIN_ZETA, _MIN_CUSP_ZETA = 1e-30, 1e-8


class _LogIntegral(NamedTuple):
    """ln(Z/2) + S, where S is the root of `remainder_table`. Differences of S need their own form.

    The slope in ``order`` is that of ln Z. The other two are those of ``value``.
    """

    value: Array
    root: Array
    order_slope: Array = None
    log_delta_slope: Array = None
    log_alpha_slope: Array = None


def compute_generalized_losses(norm: Tensor, shape: Sequence[Tensor | float], dof: int) -> Tensor:
    """Return the loss of each point, differentiable by autograd. ``shape`` is ``[xi, lam]``."""
    return compute_generalized_terms(norm, shape, dof, False)[0]


def compute_generalized_terms(
    norm: Array, shape: Sequence[Array | float], dof: int, needs_slopes: bool
) -> list[Array]:
    """Return the loss of each point and, if requested, its slopes in ``norm``, ξ and λ."""
    xp, table = get_namespace(norm), load_remainder_table(norm)
    xi, lam = convert_number(shape[0], norm), convert_number(shape[1], norm)
    sign, xi_squared = compute_sign(lam), xi * xi + 1 / _MAX_ZETA
    zeta, min_zeta = (1 - xi) * (1 + xi) / xi_squared, (sign + 1) * (_MIN_CUSP_ZETA / 2) + _MIN_ZETA
    is_unclamped = zeta > min_zeta
    zeta = xp.maximum(zeta, min_zeta)
    curvature = xp.hypot(lam, zeta)
    major = xp.sqrt(curvature + sign * lam)
    delta, alpha = xp.where(sign > 0, zeta / major, major), xp.where(sign > 0, major, zeta / major)

    order, radius = lam - dof / 2, compute_hypot(delta, norm)
    prior = _compute_log_integral(table, lam, delta, alpha, needs_slopes)
    posterior = _compute_log_integral(table, order, radius, alpha, needs_slopes)
    alpha_norm, root_sum = alpha * norm, posterior.root + prior.root
    root_increase = alpha_norm * (alpha_norm / root_sum) - dof / 2 * (lam + order) / root_sum
    losses = root_increase - posterior.value + prior.value
    if not needs_slopes:
        return [losses]

    x = alpha * radius
    norm_slope = (x * (x / posterior.root) - posterior.log_delta_slope) * (norm / radius) / radius
    width_ratio = delta / radius
    log_delta_slope = prior.log_delta_slope - posterior.log_delta_slope * width_ratio * width_ratio
    log_delta_slope -= root_increase / posterior.root * (zeta * (zeta / prior.root))
    log_alpha_slope = root_increase - posterior.log_alpha_slope
    log_alpha_slope -= (order * order + 1) / posterior.root
    log_alpha_slope += prior.log_alpha_slope + (lam * lam + 1) / prior.root

    # By the chain rule through δ² = H − λ and α² = H + λ.
    weight = 0.5 / curvature
    xi_slope = log_delta_slope * (alpha * alpha * weight)
    xi_slope += log_alpha_slope * (delta * delta * weight)
    xi_slope *= -2 * xi * is_unclamped / xi_squared / (xi_squared * zeta)
    lam_slope = (log_alpha_slope - log_delta_slope) * weight
    lam_slope += prior.order_slope - posterior.order_slope
    return [losses, norm_slope, xi_slope, lam_slope]


def _compute_log_integral(
    table: Array, order: Array, delta: Array, alpha: Array, needs_slopes: bool
) -> _LogIntegral:
    """Evaluate Z(order, δ, α) = 2·(δ/α)^order·K_order(αδ)."""
    xp, sign = get_namespace(delta), compute_sign(order)
    abs_order, log_delta, log_alpha, x = sign * order, xp.log(delta), xp.log(alpha), alpha * delta
    root = compute_hypot(xp.sqrt(order * order + 1), x)
    remainder, *slopes = interpolate_remainder(
        table, abs_order, log_delta + log_alpha, needs_slopes
    )
    root_sum = root + abs_order
    log_root_sum = xp.log(root_sum)
    # The terms that are proportional to the order.
    linear_term = sign * log_root_sum + (1 - sign) * log_delta - (1 + sign) * log_alpha
    value = order * linear_term - 0.5 * log_root_sum + remainder
    if not needs_slopes:
        return _LogIntegral(value, root)
    order_slope, log_x_slope = slopes
    order_slope -= 0.5 / root
    linear_term += sign * order_slope
    log_x_slope += (x / root_sum) * (x / root) * (abs_order - 0.5)
    return _LogIntegral(
        value,
        root,
        linear_term,
        log_x_slope + (order - abs_order),
        log_x_slope - (order + abs_order),
    )
