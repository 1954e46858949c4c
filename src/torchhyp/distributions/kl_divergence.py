"""The divergences that ``torch.distributions.kl_divergence`` finds for these distributions."""

import math

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, MultivariateNormal, Normal, register_kl

from ..likelihoods import LOG_2PI, compute_hyperbolic_shape, hyperbolic_log_prob_by_xi_squared
from .base import Float64Distribution, broadcast_shapes
from .entropy import compute_mixing_expectation
from .generalized import GeneralizedHyperbolic
from .inverse_gaussian import GeneralizedInverseGaussian
from .mixing import MixingDistribution, weight_moment
from .multivariate import MultivariateGeneralizedHyperbolic
from .symmetric import Hyperbolic
from .tails import LOG_CUTOFF

_NODE_STEP, _STEP_COUNT = 0.1, 30  # Of the tanh-sinh rule.


@register_kl(Hyperbolic, Hyperbolic)
@register_kl(Normal, Hyperbolic)
def _compute_kl_by_quadrature(p: Hyperbolic | Normal, q: Hyperbolic) -> Tensor:
    """Integrate over |x − p.loc|, in two panels that meet where q may have a cusp."""
    if p.event_shape != q.event_shape or p.event_shape.numel() != 1:
        raise NotImplementedError("the divergence from a Hyperbolic needs scalar events")
    (p_loc, p_scale, p_xi), (q_loc, q_scale, q_xi) = map(_get_scalar_parameters, (p, q))
    shift, scale_ratio = (q_loc - p_loc) / p_scale, p_scale / q_scale
    base, curvature, _ = compute_hyperbolic_shape(p_xi.detach().square(), 1)
    end = (LOG_CUTOFF * (LOG_CUTOFF * curvature + 2 * base)).sqrt()
    cusp = shift.detach().abs().minimum(end)

    t = _NODE_STEP * torch.arange(-_STEP_COUNT, _STEP_COUNT + 1, device=shift.device).to(shift)
    nodes = (math.pi * t.sinh()).sigmoid()
    weights = _NODE_STEP * math.pi * t.cosh() * nodes * (1 - nodes)
    cusp, end = cusp[..., None], end[..., None]
    distance = torch.cat([cusp * nodes, cusp + (end - cusp) * nodes], -1)
    weights = torch.cat([cusp * weights, (end - cusp) * weights], -1)

    def compute_log_density(z: Tensor, xi: Tensor) -> Tensor:
        return hyperbolic_log_prob_by_xi_squared(z.square(), z.new_ones(()), xi[..., None] ** 2, 1)

    log_p = compute_log_density(distance, p_xi)
    log_q_right, log_q_left = (
        compute_log_density((side * distance - shift[..., None]) * scale_ratio[..., None], q_xi)
        for side in (1, -1)
    )
    divergence = (weights * log_p.exp() * (2 * log_p - log_q_right - log_q_left)).sum(-1)
    return _convert_result(divergence - scale_ratio.log(), p, q)


@register_kl(Hyperbolic, Normal)
@register_kl(GeneralizedHyperbolic, Normal)
def _compute_kl_to_normal(p: Hyperbolic | GeneralizedHyperbolic, q: Normal) -> Tensor:
    if p.event_shape:
        raise NotImplementedError("a Normal has scalar events: pass elementwise=True to Hyperbolic")
    return _convert_result(_compute_normal_cross_entropy(p, q) - p._compute_entropy(), p, q)


@register_kl(Hyperbolic, Independent)
@register_kl(MultivariateGeneralizedHyperbolic, Independent)
def _compute_kl_to_diagonal_normal(
    p: Hyperbolic | MultivariateGeneralizedHyperbolic, q: Independent
) -> Tensor:
    if not isinstance(q.base_dist, Normal) or p.event_shape != q.event_shape or not p.event_shape:
        raise NotImplementedError("the Independent must hold a Normal with the same event shape")
    cross_entropy = _compute_normal_cross_entropy(p, q.base_dist).sum(-1)
    return _convert_result(cross_entropy - p._compute_entropy(), p, q)


@register_kl(Hyperbolic, MultivariateNormal)
@register_kl(MultivariateGeneralizedHyperbolic, MultivariateNormal)
def _compute_kl_to_multivariate_normal(
    p: Hyperbolic | MultivariateGeneralizedHyperbolic, q: MultivariateNormal
) -> Tensor:
    if p.event_shape != q.event_shape:
        raise NotImplementedError("the MultivariateNormal must have the same event shape")
    covariance = p.variance.diag_embed() if isinstance(p, Hyperbolic) else p.covariance_matrix
    trace = (q.precision_matrix * covariance).sum((-1, -2))
    divergence = (
        trace / 2 - q.log_prob(p.mean.where(p.variance.isfinite(), 0)) - p._compute_entropy()
    )
    return _convert_result(divergence.masked_fill(p.variance.isinf().any(-1), math.inf), p, q)


@register_kl(GeneralizedInverseGaussian, GeneralizedInverseGaussian)
def _compute_kl_between_mixings(
    p: GeneralizedInverseGaussian, q: GeneralizedInverseGaussian
) -> Tensor:
    mixing, (lam, chi, psi) = p._build_mixing(), q._get_float64("lam", "chi", "psi")
    inverse = MixingDistribution(-mixing.lam, mixing.gamma, mixing.delta)
    cross_entropy = (
        (1 - lam) * compute_mixing_expectation(mixing, lambda u, _: u)
        + weight_moment(chi / 2, inverse.compute_moments()[0])
        + weight_moment(psi / 2, mixing.compute_moments()[0])
    )
    q_mixing = q._build_mixing()
    log_normalizer = q_mixing.compute_log_normalizer() - q_mixing.delta * q_mixing.gamma
    return _convert_result(cross_entropy + log_normalizer - p._compute_entropy(), p, q)


def _get_scalar_parameters(distribution: Hyperbolic | Normal) -> list[Tensor]:
    """Return ``loc``, ``scale`` and ξ in float64, without an event axis."""
    if isinstance(distribution, Normal):
        loc = distribution.loc.double()
        return [loc, distribution.scale.double(), loc.new_zeros(())]
    loc, scale, xi = distribution._get_float64("loc", "scale", "xi")
    return [*map(distribution._sum_over_event, (loc, scale)), xi]


def _compute_normal_cross_entropy(p: Distribution, q: Normal) -> Tensor:
    """Return −E ln q for each component; +∞ where the variance of ``p`` is."""
    scale, stddev = q.scale.double(), p.stddev.double()
    shift = (p.mean.double() - q.loc).where(stddev != math.inf, 0)
    return ((stddev / scale).square() + (shift / scale).square() + LOG_2PI) / 2 + scale.log()


def _convert_result(divergence: Tensor, p: Distribution, q: Distribution) -> Tensor:
    """Broadcast over both batches, and cast to the parameters' dtype."""
    p_dtype, q_dtype = (
        d._options["dtype"] if isinstance(d, Float64Distribution) else d.mean.dtype for d in (p, q)
    )
    dtype = torch.promote_types(p_dtype, q_dtype)
    return divergence.to(dtype).expand(broadcast_shapes(p.batch_shape, q.batch_shape))
