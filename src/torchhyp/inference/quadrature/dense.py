"""Quadrature of any density in two coordinates, on a fine grid that a search places."""

import functools
import math

import torch
from torch import Tensor

from ...models.protocols import SupportsQuadrature
from .dense_grid import DenseGrid
from .interpolation import REFINEMENT, refine_midpoints
from .search import BOUND_MARGIN, LOG_DENSITY_RANGE, build_unit_grid, distribute_rows, find_extent

_END_CLUSTERING = 2.5


def integrate_densely(
    model: SupportsQuadrature, row_count: int, column_count: int
) -> tuple[DenseGrid, Tensor]:
    """Return the grid and the log evidence of a model with one batch axis."""
    y, y_per_row = _compute_rows(model, row_count)
    start, stop, _, _ = _search_columns(model, y, bisections=7)
    width = stop - start
    a = start.addcmul(width, build_unit_grid(column_count, y))
    log_density = model.compute_log_density(a, y).permute(2, 1, 0)
    peak = log_density.amax(-1, keepdim=True)
    # A prior's bound may truncate a row, so its endpoints are not negligible.
    log_density = (log_density - peak).contiguous().nan_to_num_(0)
    log_density.clamp_(min=-2 * LOG_DENSITY_RANGE)
    total = refine_midpoints(log_density).exp_().sum(-1) / (REFINEMENT * (column_count - 1))
    log_mass = peak[..., 0] + (total * (width.clamp(min=0) * y_per_row).T).log()
    offset = log_mass.amax(-1)
    log_mass = (log_mass - offset[:, None]).clamp(min=-2 * LOG_DENSITY_RANGE)
    log_evidence = offset + refine_midpoints(log_mass).logsumexp(-1) - math.log(REFINEMENT)
    return DenseGrid(y.T, log_mass, start.T, width.T, log_density), log_evidence


def _search_columns(
    model: SupportsQuadrature, y: Tensor, bisections: int = 0
) -> tuple[Tensor, ...]:
    low, high, _ = torch.broadcast_tensors(*model.get_scale_bounds(y), y)
    estimate = model.estimate_log_scale().clamp(low, high)
    low = (estimate - 150).maximum(low + BOUND_MARGIN)
    high = (estimate + 150).minimum(high - BOUND_MARGIN)
    return find_extent(lambda a: model.compute_log_density(a, y), low, high, 12, bisections)


def _approximate_log_marginal(model: SupportsQuadrature, y: Tensor) -> Tensor:
    low, high, _, peak = _search_columns(model, y)
    return peak + (high - low).log()


def _compute_rows(model: SupportsQuadrature, row_count: int) -> tuple[Tensor, Tensor | float]:
    """Return y on each row and its derivative by row number, both ``[row, element]``."""
    like = model.estimate_log_scale()
    if not model.has_shape:
        return build_unit_grid(8, like).expand(-1, len(like)), 1 / 7
    low, high = (bound.expand_as(like) for bound in model.get_shape_bounds())
    log_marginal = functools.partial(_approximate_log_marginal, model)
    low, high, center, _ = find_extent(
        log_marginal, low + BOUND_MARGIN, high - BOUND_MARGIN, bisections=9
    )
    # A bound on the scale can truncate the marginal, so rows also cluster at the ends.
    argument = (2 * build_unit_grid(row_count, like) - 1) * _END_CLUSTERING
    tanh_limit = math.tanh(_END_CLUSTERING)
    fraction = (1 + argument.tanh() / tanh_limit) / 2
    per_row = _END_CLUSTERING / (tanh_limit * (row_count - 1)) / argument.cosh() ** 2
    return distribute_rows(torch.stack([low, high]), center, fraction, per_row)
