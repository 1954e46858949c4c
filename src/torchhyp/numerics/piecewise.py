"""Piecewise-polynomial tables: fitting, lookup, and evaluation with derivatives.

The caller maps each input to a cell index and an offset within the cell. Coefficients are ordered
from the highest power to the constant term, as in ``numpy.polyval``. Lookup and evaluation also
accept NumPy arrays.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def compute_lobatto_nodes(term_count: int, device: torch.device | str) -> Tensor:
    """Return the float64 Chebyshev–Lobatto nodes on [0, 1], ascending, with both endpoints."""
    indices = torch.arange(term_count, dtype=torch.float64, device=device)
    return (indices * (math.pi / (2 * term_count - 2))).sin().square()


def fit_polynomials(nodes: Tensor, values: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the coefficients ``[..., term]`` that interpolate ``values[..., node]`` at ``nodes``.

    If the first node is 0, the constant term equals the first value exactly.
    """
    inverse_vandermonde = torch.linalg.inv_ex(torch.vander(nodes)).inverse
    # Fitting differences makes the rounding error proportional to the variation within a cell.
    first_value = values[..., :1]
    coefficients = torch.matmul(values - first_value, inverse_vandermonde.mT, out=out)
    coefficients[..., -1:] += first_value
    return coefficients


def gather_coefficients(table: Tensor, cell_index: Tensor) -> Sequence[Tensor]:
    """Return the coefficients of the cells ``cell_index``, one tensor per term.

    Args:
        table: ``[cell, term]`` for a scalar function, or ``[term, output, cell]`` for several
            functions on the same cells; each result then has a leading ``output`` dimension.
        cell_index: Valid indices of any shape. Clamp them after the conversion to an integer
            type, which maps NaN to an arbitrary value.
    """
    if not isinstance(table, Tensor):  # Only the second layout; `take` clamps the indices.
        return table.take(cell_index, 2, mode="clip")
    flat_index = cell_index.flatten()
    if table.ndim == 2:
        return table.index_select(0, flat_index).view(*cell_index.shape, table.shape[1]).unbind(-1)
    term_count, output_count, _ = table.shape
    coefficients = table.gather(2, flat_index.expand(term_count, output_count, -1))
    return coefficients.view(term_count, output_count, *cell_index.shape).unbind()


def evaluate_polynomials(
    coefficients: Sequence[Tensor], offset: Tensor, *, inplace: bool = False
) -> Tensor:
    """Evaluate at ``offset`` by Horner's rule. ``inplace`` overwrites ``coefficients``."""
    multiply_add = Tensor.addcmul_ if inplace and isinstance(offset, Tensor) else _add_product
    value, *lower_terms = coefficients
    for coefficient in lower_terms:
        value = multiply_add(coefficient, value, offset)
    return value


def evaluate_derivatives(
    coefficients: Sequence[Tensor], offset: Tensor, max_order: int, *, cell_width: float = 1.0
) -> list[Tensor]:
    """Return the values at ``offset`` and derivatives 1 to ``max_order`` (at most the degree).

    The derivatives are with respect to ``cell_width * offset``. All results are differentiable.
    """
    leading_term, *lower_terms = coefficients
    taylor_terms = [leading_term]
    for coefficient in lower_terms:
        pairs = zip([coefficient, *taylor_terms], taylor_terms, strict=False)
        updated_terms = [_add_product(lower, term, offset) for lower, term in pairs]
        taylor_terms = [*updated_terms, leading_term][: max_order + 1]
    return [
        term * (math.factorial(order) / cell_width**order) if order else term
        for order, term in enumerate(taylor_terms)
    ]


def _add_product(addend: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return ``addend + first * second``, in one pass for tensors."""
    return addend.addcmul(first, second) if isinstance(addend, Tensor) else addend + first * second
