"""Quadrature of binned noise models along the ridge of their likelihood, with no search loop.

The kernel sum's argument u fixes the shape y for which it is optimal, in closed form, so the table
of the sum gives the whole ridge. At fixed y the density of u is nearly log-gamma, and a
Gauss–Hermite rule gives its mass and its first three moments.

Unless stated, tensors are ``[..., row, element]``, so that batched priors broadcast.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import hermite_e, polynomial
from torch import Tensor

from ...kernels.constants import cache_constant
from ...models.noise.families import LikelihoodFamily
from ...models.noise.kernel_sum import (
    ENTRY_SPACING,
    MAX_DISPLACEMENT,
    BinLikelihood,
    SummaryTensors,
)
from ...models.noise.priors import NoisePriors
from .interpolation import REFINEMENT, refine_midpoints, refine_values
from .search import BOUND_MARGIN, LOG_DENSITY_RANGE, build_unit_grid, distribute_rows

_ROWS_WITHOUT_SHAPE = 8
_ZOOM_COUNT, _NEWTON_STEPS = 2, 2  # of the precise pass
# Limits on a row's first three Hermite moments, within which the rule is accurate to about 1e-3.
_MOMENT_LIMITS = (0.8, 0.6, 1.2)
_MAX_COLUMN_RESIDUAL = 0.1  # of the log prior on a row, from a cubic
_MAX_SIXTH_DIFFERENCE = 1.0  # of the log mass; interpolation errs by 0.005 of it


class RidgeResult(NamedTuple):
    """The fields of `LognormalGrid`, ``[element, row]``, and then statistics, ``[element]``."""

    shape: Tensor
    log_mass: Tensor
    median: Tensor
    spread: Tensor
    skew: Tensor
    log_evidence: Tensor
    max_log_likelihood: Tensor
    is_inaccurate: Tensor


class RidgeSettings(NamedTuple):
    """`priors` is None for the defaults. `is_precise` is slower, for narrow posteriors."""

    family: LikelihoodFamily
    priors: NoisePriors | None
    row_count: int
    node_count: int
    is_precise: bool = False


def integrate_along_ridge(
    settings: RidgeSettings, weights: Tensor, exponent: Tensor, count: Tensor
) -> tuple[Tensor, ...]:
    """Return the fields of `RidgeResult` for a flattened summary. It never waits for the device."""
    family, ridge = settings.family, _Ridge(settings, SummaryTensors(weights, exponent, count))
    y, y_per_row = ridge.place_rows()
    u, slope = ridge.locate_maximum(y)
    rule = _build_hermite_rule(settings.node_count, y.device)

    # Nodes are at u + scale·expm1(skew·z), under which a log-gamma density is nearly normal in z.
    scale, skew = slope.reciprocal().mul_(3), (slope / count).mul_(2 / 9 / family.dof).sqrt_()
    exponents = skew * rule.nodes
    displacement = exponents.expm1().mul_(scale)
    arguments = u + displacement
    log_sum = (
        ridge.kernel_sum(arguments)
        if settings.is_precise
        else ridge.kernel_sum.evaluate_nearby(u, displacement)
    )
    log_likelihood = ridge.likelihood.evaluate_from_sum(log_sum, arguments, y)
    profile = log_likelihood[settings.node_count // 2]
    shift = family.compute_argument_shift(y)
    log_density, log_prior = log_likelihood + exponents, None
    if settings.priors is not None:
        log_prior = settings.priors.compute_log_prior(arguments - shift, y)
        log_density += log_prior
    peak = log_density[settings.node_count // 2]
    moments = torch.tensordot(rule.moment_weights, (log_density - peak).exp_(), 1)
    hermite_moments = moments[1:] / moments[0]

    log_mass = (moments[0] * scale).mul_(skew).mul_(y_per_row).log_().add_(peak)
    offset = log_mass.amax(0)
    log_mass -= offset
    log_evidence = refine_midpoints(log_mass.T).logsumexp(-1).add_(offset)
    log_evidence += ridge.constant_log_prior - math.log(REFINEMENT)

    error = (hermite_moments / rule.moment_limits).abs_().amax(0)
    if not settings.is_precise:
        error = error.maximum(displacement[-1] / MAX_DISPLACEMENT)
    if log_prior is not None:
        residual = torch.tensordot(rule.residual_projector, log_prior.expand_as(arguments), 1)
        error = error.maximum(residual.abs_().amax(0) / _MAX_COLUMN_RESIDUAL)
        roughness = log_mass.diff(6, 0).abs_() / _MAX_SIXTH_DIFFERENCE
        error[3:-3] = error[3:-3].maximum(roughness)
    # A row may have twice the error for each factor of 16 that its mass is below the largest.
    is_accurate = error.log_().add_(log_mass, alpha=0.25).amax(0) < 0
    is_accurate &= (log_mass > -LOG_DENSITY_RANGE - 1).sum(0) >= len(y) // 2
    median, spread, skew = _fit_lognormal(hermite_moments, scale, skew)
    rows = (y, log_mass, median.add_(u).sub_(shift), spread, skew)
    return (
        *(values.T for values in rows),
        log_evidence,
        refine_values(profile.T).amax(-1),
        ridge.is_usable > is_accurate,
    )


def _fit_lognormal(hermite_moments: Tensor, scale: Tensor, skew: Tensor) -> tuple[Tensor, ...]:
    """Return the median, spread and skew of ``scale·expm1(skew·z)``, for a nearly normal z."""
    mean, second, third = hermite_moments
    excess_variance = second.addcmul(mean, mean, value=-1)
    variance = excess_variance + 1
    # The third cumulant over the variance, which is the skewness times the standard deviation.
    asymmetry = third.addcmul(mean, second.add(excess_variance, alpha=2), value=-1).div_(variance)
    growth = mean.sub(asymmetry, alpha=1 / 6).mul_(skew).expm1_().mul_(scale)
    deviation = variance.sqrt_()
    skew = skew * deviation
    return growth, (growth + scale).mul_(skew), skew.addcdiv(asymmetry, deviation, value=1 / 3)


class _Ridge:
    """The maximum of the likelihood over u at each y, where weight(y)·|dS/du| = n·d/2."""

    def __init__(self, settings: RidgeSettings, summary: SummaryTensors) -> None:
        self._settings, self._family = settings, settings.family
        self.likelihood = BinLikelihood(settings.family, summary)
        self.kernel_sum = self.likelihood.kernel_sum
        self._count = summary.count
        self._first_u = self.kernel_sum.compute_entry_argument(1)
        table = self.kernel_sum.table
        difference = table[:, :-2] - table[:, 2:]
        ratio = (summary.count * (settings.family.dof * ENTRY_SPACING))[:, None] / difference
        self._log_weights = ratio.log_().sub_(table[:, 1:-1])  # [element, interior entry]
        self.is_usable = difference[:, -1] > 0
        self.constant_log_prior = (
            NoisePriors.compute_default_log_prior(settings.family) if settings.priors is None else 0
        )

    def place_rows(self) -> tuple[Tensor, Tensor | float]:
        """Return y on each row, and its derivative by row number."""
        like, settings = self._count, self._settings
        if self._family.shape_name is None:
            y = build_unit_grid(_ROWS_WITHOUT_SHAPE, like).repeat(1, len(like))
            return y, 1 / (_ROWS_WITHOUT_SHAPE - 1)
        low: Tensor | float
        high: Tensor | float
        if settings.priors is None:
            low, high = (math.log(10) * bound for bound in self._family.log10_shape_range)
        else:
            low, high = settings.priors.get_shape_bounds()
            low, high = low + BOUND_MARGIN, high - BOUND_MARGIN
        ridge_y = self._family.invert_log_weight(self._log_weights.T)
        y = ridge_y.clamp(low, high)  # type: ignore[arg-type]
        entries = torch.arange(len(y), dtype=y.dtype, device=y.device)
        u = self._first_u[:, None].add(entries, alpha=ENTRY_SPACING).T
        log_density = self._approximate_log_marginal(self.kernel_sum.table.T[1:-1], u, y)
        is_on_ridge = y == ridge_y
        y[0], y[-1] = low, high  # the table may end inside the prior's range
        bounds, center = _locate_mass(y, log_density, is_on_ridge[1:] & is_on_ridge[:-1])
        fraction = build_unit_grid(settings.row_count, like)
        for _ in range(_ZOOM_COUNT if settings.is_precise else 0):
            y = bounds[0].lerp(bounds[1], fraction)
            u = self.locate_maximum(y)[0]
            log_density = self._approximate_log_marginal(self.kernel_sum(u), u, y)
            bounds, center = _locate_mass(y, log_density, 1)
        return distribute_rows(bounds, center, fraction, 1 / (settings.row_count - 1))

    def locate_maximum(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return u on the ridge at each y, and the slope of ln weight by u there."""
        table, log_weight = self._log_weights, self._family.compute_log_weight(y)
        targets = log_weight.T.clone(memory_format=torch.contiguous_format)
        index = torch.searchsorted(table, targets).clamp_(1, table.shape[-1] - 1).T
        upper = table.T.gather(0, index)
        slope = (upper - table.T.gather(0, index - 1)).div_(ENTRY_SPACING)
        u = (log_weight - upper).div_(slope).add_(index, alpha=ENTRY_SPACING).add_(self._first_u)
        for _ in range(_NEWTON_STEPS if self._settings.is_precise else 0):
            value, first, second = self.kernel_sum.compute_derivatives(u, 2)
            slope = (-first - second / first).clamp_(min=1e-6)
            half_dimensions = self._count * (self._family.dof / 2)
            step = (value + log_weight + (-first / half_dimensions).log()) / slope
            u = u + step.clamp_(-1, 1)
        return u, slope

    def _approximate_log_marginal(self, log_sum: Tensor, u: Tensor, y: Tensor) -> Tensor:
        log_likelihood = self.likelihood.evaluate_from_sum(log_sum, u, y)
        priors = self._settings.priors
        if priors is None:
            return log_likelihood
        if priors.is_flat_in_scale:
            return log_likelihood + priors.compute_shape_log_prior(y)
        a = u - self._family.compute_argument_shift(y)
        return log_likelihood + priors.compute_log_prior(a, y)


def _locate_mass(y: Tensor, log_density: Tensor, is_exact: Tensor | int) -> tuple[Tensor, Tensor]:
    """Return the range ``[2, element]`` of the significant density, and where it changes most.

    `is_exact` marks the intervals across which the change of `log_density` is accurate.
    """
    log_density = (log_density - log_density.amax(0)).clamp_(min=-4 * LOG_DENSITY_RANGE)
    is_significant = log_density > -LOG_DENSITY_RANGE - 1
    is_included = is_significant[1:] | is_significant[:-1]  # the intervals between the points
    low = y[:-1].where(is_included, y[-1]).amin(0)
    high = y[1:].where(is_included, y[0]).amax(0)
    change = log_density.mul_(0.5).exp_().diff(dim=0).abs_().mul_(is_exact).add_(1e-12)
    center = (y[1:].lerp(y[:-1], 0.5).mul_(change).sum(0)).div_(change.sum(0))
    return torch.stack([low, high]), center


class _HermiteRule(NamedTuple):
    nodes: Tensor  # [node, 1, 1]
    moment_weights: Tensor  # [4, node]; integrates a density times He₀ to He₃
    moment_limits: Tensor
    residual_projector: Tensor  # [node, node]; removes the least-squares cubic


@cache_constant
def _build_hermite_rule(node_count: int, device: torch.device) -> _HermiteRule:
    nodes, weights = hermite_e.hermegauss(node_count)
    cubic = polynomial.polyvander(nodes, 3)
    arrays = (
        nodes[:, None, None],
        hermite_e.hermevander(nodes, 3).T * weights * np.exp(nodes**2 / 2),
        np.array(_MOMENT_LIMITS)[:, None, None],
        np.eye(node_count) - cubic @ np.linalg.pinv(cubic),
    )
    return _HermiteRule(*(torch.tensor(array, device=device) for array in arrays))
