"""A sample's mean log density, with its gradient and Hessian in closed form.

Autograd would need a pass over the data for each row of the Hessian. In the coordinates
(λ, ln ζ, θ, ln δ, μ), with β/α = tanh θ and x = μ + δ·sinh t, the log density is

    ½·ln(ζ/2π) − ln δ + ν·ln(cosh t / cosh θ) + k(ν, ζ·cosh θ·cosh t) − k(λ, ζ)
        − ζ·(cosh(t − θ) − 1)

where ν = λ − ½ and k is ``log_kve``.
"""

import math

import torch
from torch import Tensor

from ..special import log_kve_partials

_X_PARTIALS = ((0, 0), (0, 1), (0, 2))
_ORDER_PARTIALS = ((1, 0), (1, 1), (2, 0))


def compute_score(
    data: Tensor, point: Tensor, lam: Tensor | float, is_lam_free: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the value [B], gradient [B, 5] and Hessian [B, 5, 5] for ``data[B, n]``.

    The entries for λ are 0 unless ``is_lam_free``.
    """
    _, log_zeta, theta, log_delta, loc = point.T[..., None]
    zeta, delta, nu = log_zeta.exp(), log_delta.exp(), lam - 0.5
    cosh_theta, skew = theta.cosh(), theta.tanh()

    sinh = (data - loc) / delta
    cosh = sinh.square().add_(1).sqrt_()
    tanh, sech = sinh / cosh, cosh.reciprocal()
    # exp(t − θ), from exp|t| = cosh t + |sinh t|, as asinh is slow.
    exp_shift = (cosh + sinh.abs()).log_().copysign_(sinh).sub_(theta).exp_()
    exp_neg_shift = exp_shift.reciprocal()
    zeta_sinh = (exp_shift - exp_neg_shift).mul_(zeta / 2)
    log_drop = (exp_shift - 1).square_().mul_(exp_neg_shift).mul_(zeta / 2)
    log_ratio = (cosh / cosh_theta).log_()
    k, k_x, k_xx, *k_order = _compute_log_x_partials(nu, cosh * (zeta * cosh_theta), is_lam_free)
    norm, norm_x, norm_xx, *norm_order = _compute_log_x_partials(lam, zeta, is_lam_free)

    # First and second derivatives in t, and the derivatives of t in ln δ and μ.
    sech_squared = sech.square()
    k_xx_tanh, zeta_cosh = k_xx * tanh, log_drop + zeta
    l_t = (k_x + nu) * tanh - zeta_sinh
    l_tt = k_xx_tanh * tanh + (k_x + nu) * sech_squared - zeta_cosh
    t_jacobian = torch.stack([tanh, sech / delta], 1).neg_()
    rows = [l_t, k_xx_tanh - zeta_sinh, k_xx_tanh * skew + zeta_cosh]
    rows += [l_tt * t_jacobian[:, 0], l_tt * t_jacobian[:, 1]]
    sums = [k, k_x, k_xx, log_drop, zeta_sinh, log_ratio]
    sums += [l_t * sech_squared * tanh, l_t * sech * sech_squared]
    if is_lam_free:
        rows.append((k_order[1] + 1) * tanh)
    chain_terms = torch.stack(rows, 1) @ t_jacobian.mT / data.shape[1]
    k, k_x, k_xx, log_drop, zeta_sinh, log_ratio, t_curvature, mixed_curvature, *k_order = (
        values.mean(1, keepdim=True) for values in sums + k_order
    )

    value = (
        (log_zeta - math.log(2 * math.pi)) / 2 - log_delta + nu * log_ratio + k - norm - log_drop
    )
    gradient, hessian = point.new_zeros(len(point), 5), point.new_zeros(len(point), 5, 5)
    gradient[:, 1:3] = torch.cat([0.5 + k_x - norm_x - log_drop, (k_x - nu) * skew + zeta_sinh], 1)
    gradient[:, 3:] = chain_terms[:, 0]
    gradient[:, 3] -= 1
    hessian[:, 1, 1:3] = torch.cat([k_xx - norm_xx - log_drop, k_xx * skew + zeta_sinh], 1)
    hessian[:, 2, 2:3] = k_xx * skew.square() + (k_x - nu) / cosh_theta.square() - log_drop - zeta
    hessian[:, 1:, 3:] = chain_terms[:, 1:5]
    hessian[:, 3, 3:] += torch.cat([t_curvature, mixed_curvature / delta], 1)
    hessian[:, 4, 4:] -= t_curvature / delta.square()
    if is_lam_free:
        gradient[:, :1] = log_ratio + k_order[0] - norm_order[0]
        lam_row = [k_order[2] - norm_order[2], k_order[1] - norm_order[1], (k_order[1] - 1) * skew]
        hessian[:, 0] = torch.cat([*lam_row, chain_terms[:, 5]], 1)
    return value[:, 0], gradient, hessian.triu() + hessian.triu(1).mT


def _compute_log_x_partials(order: Tensor | float, x: Tensor, is_lam_free: bool) -> list[Tensor]:
    """Return k, two derivatives in ln x and, if ``is_lam_free``, ∂ν, ∂ν∂ln x and ∂ν²."""
    k, k_x, k_xx, *order_partials = log_kve_partials(
        order, x, _X_PARTIALS + _ORDER_PARTIALS if is_lam_free else _X_PARTIALS
    )
    k_x = k_x * x
    if is_lam_free:
        order_partials[1] = order_partials[1] * x
    return [k, k_x, torch.addcmul(k_x, k_xx * x, x), *order_partials]
