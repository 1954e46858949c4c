"""ln K for any order from one cached table, with no branch on values and so no synchronisation.

For the order μ ≥ 0 and S = √(μ² + x² + 1), the table holds the bounded remainder R in

    ln(x^μ·K_μ(x)) = (μ − ½)·ln(μ + S) − S + R

Each cell is a polynomial in ln(1 + μ/0.01) and in b/(|b| + 8), where b = ln(x/(μ + 1)).
"""

import math

import torch
from torch import Tensor

from ..numerics import piecewise
from ..special import log_kve
from ..special.tracing import is_eager
from .arrays import Array, convert_number, get_namespace, load_table, split_position

_ORDER_CELL_COUNT, _X_CELL_COUNT = 64, 128
_ORDER_OFFSET, _MAX_ORDER = 0.01, 1e5  # Beyond the maximum, R changes by less than 1e-5.
_ORDER_CELL_WIDTH = math.log1p(_MAX_ORDER / _ORDER_OFFSET) / (_ORDER_CELL_COUNT - 0.01)
_GRADING_LENGTH, _MAX_ABS_LOG_X = 8.0, 120.0


def load_remainder_table(like: Array) -> Array:
    """Return the coefficients ``[order term, x term, cell]``."""
    return load_table(_build_table, like)


def interpolate_remainder(
    table: Array, order: Array, log_x: Array, needs_slopes: bool
) -> list[Array]:
    """Return R and, if requested, its slopes in ``order`` and ``log_x``. x is at least 1e-40."""
    xp = get_namespace(log_x)
    bounded_order = xp.minimum(order, convert_number(_MAX_ORDER, order))
    order_position = xp.log1p(bounded_order / _ORDER_OFFSET) / _ORDER_CELL_WIDTH
    shifted_log_x = log_x - xp.log1p(order)
    spread = abs(shifted_log_x) + _GRADING_LENGTH
    x_position = (shifted_log_x / spread + 1) * (_X_CELL_COUNT / 2)
    x_cell, x_offset = split_position(x_position, _X_CELL_COUNT)
    coefficients, *order_coefficients = _interpolate_in_order(
        table, order_position, x_cell, int(needs_slopes)
    )
    if not needs_slopes:
        return [piecewise.evaluate_polynomials(coefficients, x_offset)]
    remainder, x_slope = piecewise.evaluate_derivatives(
        coefficients, x_offset, 1, cell_width=2 / (_X_CELL_COUNT * _GRADING_LENGTH)
    )
    x_slope /= spread * spread
    order_slope = piecewise.evaluate_polynomials(order_coefficients[0], x_offset, inplace=True)
    order_slope *= (order < _MAX_ORDER) / (order + _ORDER_OFFSET)
    order_slope -= x_slope / (order + 1)
    return [remainder, order_slope, x_slope]


def _interpolate_in_order(
    table: Array, order_position: Array, x_cell: Array, derivative_count: int
) -> list[Array]:
    """Return the polynomial in x of each element, and that of the derivative if requested."""
    order_cell, offset = split_position(order_position, _ORDER_CELL_COUNT)

    def evaluate_cells(cell_index: Array, offset: Array) -> list[Array]:
        coefficients = piecewise.gather_coefficients(table, cell_index)
        return piecewise.evaluate_derivatives(
            coefficients, offset, derivative_count, cell_width=_ORDER_CELL_WIDTH
        )

    is_eager_tensor = isinstance(x_cell, Tensor) and is_eager()
    if not (is_eager_tensor and x_cell.numel() > _X_CELL_COUNT * offset.numel()):
        return evaluate_cells(order_cell * _X_CELL_COUNT + x_cell, offset)
    # Many elements share each order, so evaluate its cells once.
    x_cells = torch.arange(_X_CELL_COUNT, device=x_cell.device)
    rows = evaluate_cells(
        order_cell.reshape(-1, 1) * _X_CELL_COUNT + x_cells, offset.reshape(-1, 1)
    )
    row_starts = torch.arange(
        0, offset.numel() * _X_CELL_COUNT, _X_CELL_COUNT, device=offset.device
    )
    cell_index = x_cell + row_starts.view(offset.shape)
    return [piecewise.gather_coefficients(row.flatten(1)[None], cell_index)[0] for row in rows]


def _build_table(is_double: bool) -> Tensor:
    nodes = piecewise.compute_lobatto_nodes(6 if is_double else 4, "cpu")

    def compute_positions(cell_count: int) -> Tensor:
        return torch.arange(cell_count, device="cpu")[:, None] + nodes

    # Adjacent cells share their end nodes, so each distinct position is evaluated once.
    order_positions, order_index = compute_positions(_ORDER_CELL_COUNT).unique(return_inverse=True)
    x_positions, x_index = compute_positions(_X_CELL_COUNT).unique(return_inverse=True)
    order = _ORDER_OFFSET * (order_positions[:, None] * _ORDER_CELL_WIDTH).expm1()
    graded = x_positions * (2 / _X_CELL_COUNT) - 1
    shifted_log_x = _GRADING_LENGTH * graded / (1 - graded.abs())
    x = (order + 1) * shifted_log_x.clamp(-_MAX_ABS_LOG_X, _MAX_ABS_LOG_X).exp()
    root = (order.square() + x.square() + 1).sqrt()
    remainder = log_kve(order, x) + order * x.log() - (order - 0.5) * (order + root).log()
    remainder += (order.square() + 1) / (root + x)
    in_x = piecewise.fit_polynomials(nodes, remainder[:, x_index])
    coefficients = piecewise.fit_polynomials(nodes, in_x[order_index].movedim(1, -1))
    return coefficients.permute(3, 2, 0, 1).flatten(2)
