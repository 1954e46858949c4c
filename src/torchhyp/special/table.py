"""ln(K_ν(x)·eˣ) and its derivatives as piecewise polynomials in ln x, for reused orders.

The cells of one order cover every positive float64. They are narrow near the knee at x ≈ ν, where
the curvature is largest, and wide far from it, where the function is almost linear in ln x.
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..numerics.piecewise import evaluate_polynomials, fit_polynomials, gather_coefficients
from .quadrature import Partial, integrate_partials

MAX_ORDER = 1e6
TERM_COUNT = 8

_LOG_X_RANGE = (math.log(math.ulp(0.0)), math.log(torch.finfo(torch.float64).max))
# Beyond this |ln x|, x loses precision, so the last cell is extrapolated.
_MAX_ABS_LOG_X = 708.0
_CELLS_PER_SIDE = 384
# The distance in ln x from the knee at which cells are four times as wide.
_GRADING_LENGTH = 24.0
_MAX_RADIUS = 32.0


class BesselTable(NamedTuple):
    """Each cell's center in ln x, and the coefficients ``[cell, term]`` of each partial."""

    partials: tuple[Partial, ...]
    centers: Tensor
    coefficients: tuple[Tensor, ...]


def compute_knee(order: Tensor) -> Tensor:
    """Return the ln x at which the cells of ``order`` are narrowest."""
    return 1.25 * order.log1p()


def find_cell_index(log_x: Tensor, knee: Tensor) -> Tensor:
    """Return the index of the cell that contains ``log_x``; 0 for NaN."""
    distance = log_x.clamp(*_LOG_X_RANGE) - knee
    position = distance.div_(distance.abs().add_(_GRADING_LENGTH)).add_(1).mul_(_CELLS_PER_SIDE)
    return position.nan_to_num_().int()


def build_table(order: Tensor, cell_index: Tensor, partials: tuple[Partial, ...]) -> BesselTable:
    """Tabulate the cells ``cell_index``, each at its own ``order`` in [0, ``MAX_ORDER``]."""
    position = torch.stack([cell_index, cell_index + 1]).double() / _CELLS_PER_SIDE - 1
    low, high = compute_knee(order) + _GRADING_LENGTH * position / (1 - position.abs())
    radius = ((high - low) / 2).clamp(max=_MAX_RADIUS)
    center = ((high + low) / 2).clamp(radius - _MAX_ABS_LOG_X, _MAX_ABS_LOG_X - radius)

    powers = torch.arange(TERM_COUNT - 1, -1, -1, dtype=torch.float64, device=order.device)
    nodes = torch.cos(math.pi * (powers + 0.5) / TERM_COUNT)[:, None]
    x = (center + radius * nodes).exp().flatten()
    values = integrate_partials(order.repeat(TERM_COUNT), x, partials)
    # A derivative in the order decays as 1/x; the factor 1 + x preserves its relative accuracy.
    values[[order_count > 0 for order_count, _ in partials]] *= 1 + x
    coefficients = fit_polynomials(nodes[:, 0], values.unflatten(1, (TERM_COUNT, -1)).mT)
    coefficients = (coefficients / radius[:, None] ** powers).contiguous()
    return BesselTable(partials, center, coefficients.unbind())


@functools.lru_cache(maxsize=128)
def build_full_table(
    order: float, partials: tuple[Partial, ...], device: torch.device
) -> tuple[BesselTable, Tensor]:
    """Return the table of all cells of one order, and its knee."""
    cell_index = torch.arange(2 * _CELLS_PER_SIDE, device=device)
    orders = torch.full_like(cell_index, order, dtype=torch.float64)
    return build_table(orders, cell_index, partials), compute_knee(orders[0])


def interpolate_table(
    table: BesselTable, x: Tensor, knee: Tensor, shift: Tensor | None = None
) -> Tensor:
    """Interpolate the scaled partials at a float64 vector ``x``; ``shift`` offsets the cells."""
    log_x = x.log()
    cell_index = find_cell_index(log_x, knee)
    if shift is not None:
        cell_index = cell_index.add_(shift).clamp_(min=0)
    bounded = log_x.clamp(*_LOG_X_RANGE)
    offset = bounded - table.centers.index_select(0, cell_index)
    rows = []
    for partial, polynomials in zip(table.partials, table.coefficients, strict=True):
        value = evaluate_polynomials(gather_coefficients(polynomials, cell_index), offset)
        if partial == (0, 0):
            value.add_(bounded - log_x)  # Adds 0, or ±∞ at x = 0 and x = ∞.
        rows.append(value.div_(1 + x) if partial[0] else value)
    return rows[0][None] if len(rows) == 1 else torch.stack(rows)
