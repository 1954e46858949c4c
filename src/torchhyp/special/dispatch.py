"""Selection of the method for ln(K·eˣ) and its derivatives. Not differentiated or traced."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from . import half_integer, table
from .quadrature import Partial, integrate_on_cached_grid, integrate_partials

_MIN_TABLE_ELEMENTS = 2**11  # Minimum element count for a table.
_CHUNK_SIZE = 2**16  # Chosen so that intermediates fit the CPU cache.


def evaluate_partials(order: Tensor | float, x: Tensor, partials: tuple[Partial, ...]) -> Tensor:
    """Return the partials ``[partial, *x.shape]``; a tensor ``order`` must broadcast to ``x``."""
    if x.numel() == 0:
        return x.new_empty(len(partials), *x.shape)
    flat_x = x.flatten()
    result = _evaluate_from_cache(order, flat_x, partials)
    if result is None:
        orders = torch.as_tensor(order, dtype=torch.float64, device=x.device)
        function, arguments = _select_evaluator(
            orders[(None,) * (x.ndim - orders.ndim)], x, partials
        )
        arguments = [values.expand(x.shape).reshape(-1) for values in arguments]
        result = _apply_in_chunks(function, 4 * _CHUNK_SIZE, flat_x, *arguments)
    result = result if result.dtype == x.dtype else result.to(x.dtype)
    # Detach, because autograd forbids in-place changes to a view returned by a Function.
    return (result if x.ndim == 1 else result.view(len(partials), *x.shape)).detach()


def _evaluate_from_cache(
    order: Tensor | float, x: Tensor, partials: tuple[Partial, ...]
) -> Tensor | None:
    """Evaluate a single order from a cached table or grid; return None if neither applies.

    A table is cached for orders that are likely to recur: integers, half-integers and Python
    numbers. Any other tensor may be a learned parameter.
    """
    is_large, is_python_number = x.numel() >= _MIN_TABLE_ELEMENTS, not isinstance(order, Tensor)
    if isinstance(order, Tensor):
        if order.numel() > 1 or not (is_large or order.is_cpu):
            return None
        order = float(order.item())
    if ((2 * order).is_integer() or (is_python_number and is_large)) and abs(
        order
    ) <= table.MAX_ORDER:
        return _apply_in_chunks(partial(_evaluate_single_order, partials, order), _CHUNK_SIZE, x)
    return integrate_on_cached_grid(order, x, partials) if x.is_cpu and not is_large else None


def _select_evaluator(
    order: Tensor, x: Tensor, partials: tuple[Partial, ...]
) -> tuple[Callable[..., Tensor], list[Tensor]]:
    """Return an evaluator and its arguments: a table of the cells in use, or else quadrature."""
    abs_order = order.abs()
    if (
        x.numel() >= max(_MIN_TABLE_ELEMENTS, 64 * order.numel())
        and (abs_order <= table.MAX_ORDER).all()
    ):
        shared_axes = [axis for axis, length in enumerate(order.shape) if length == 1]
        low = x.amin(shared_axes, keepdim=True).double().log().nan_to_num(-math.inf)
        high = x.amax(shared_axes, keepdim=True).double().log().nan_to_num(math.inf)
        knee = table.compute_knee(abs_order)
        # The margin absorbs a last-digit difference between two evaluations of ln x.
        first_cell = table.find_cell_index(low - 1e-9, knee).flatten()
        cell_counts = table.find_cell_index(high + 1e-9, knee).flatten() - first_cell + 1
        if 1.5 * table.TERM_COUNT * cell_counts.sum() < x.numel():
            order_index = torch.repeat_interleave(cell_counts)
            shift = (cell_counts.cumsum(0) - cell_counts - first_cell).int()
            cells = torch.arange(len(order_index), device=x.device) - shift[order_index]
            polynomials = table.build_table(abs_order.flatten()[order_index], cells, partials)
            return partial(_evaluate_table, polynomials), [
                order.sign(),
                knee,
                shift.view(order.shape),
            ]
    return partial(_evaluate_by_quadrature, partials, x.dtype), [order]


def _apply_in_chunks(
    function: Callable[..., Tensor], size: int, x: Tensor, *arguments: Tensor
) -> Tensor:
    """Apply a float64 ``function`` to chunks of ``size`` elements along the last axis."""
    if x.numel() <= size or not x.is_cpu:
        return function(x.double(), *arguments)
    chunks = zip(*(tensor.split(size) for tensor in (x, *arguments)), strict=True)
    return torch.cat([_apply_in_chunks(function, size, *chunk).to(x.dtype) for chunk in chunks], 1)


def _evaluate_single_order(partials: tuple[Partial, ...], order: float, x: Tensor) -> Tensor:
    degree = abs(order) - 0.5
    if partials == ((0, 0),) and degree.is_integer() and degree <= half_integer.MAX_DEGREE:
        return half_integer.evaluate_closed_form(int(degree), x)[None]
    polynomials, knee = table.build_full_table(abs(order), partials, x.device)
    return _evaluate_table(polynomials, x, math.copysign(1, order), knee)


def _evaluate_table(
    polynomials: table.BesselTable,
    x: Tensor,
    sign: Tensor | float,
    knee: Tensor,
    shift: Tensor | None = None,
) -> Tensor:
    return _unscale_partials(
        table.interpolate_table(polynomials, x, knee, shift), polynomials.partials, sign, x
    )


def _evaluate_by_quadrature(
    partials: tuple[Partial, ...], dtype: torch.dtype, x: Tensor, order: Tensor
) -> Tensor:
    abs_order = order.abs()
    divergence = abs_order - x.log()  # Finite where K is; otherwise the limit, or NaN.
    is_regular = divergence.isfinite()
    if is_regular.all():
        return _unscale_partials(
            integrate_partials(abs_order, x, partials, dtype), partials, order.sign(), x
        )
    scaled = integrate_partials(
        abs_order.where(is_regular, 1), x.where(is_regular, 1), partials, dtype
    )
    for row, (i, j) in zip(scaled, partials, strict=True):
        # At x = 0 and x = ∞, every derivative has the limit of (−1)ʲ/xⁱ⁺ʲ.
        limit = divergence if i + j == 0 else (-1) ** j / x**i
        row.copy_(row.where(is_regular, limit.where(~divergence.isnan(), math.nan)))
    return _unscale_partials(scaled, partials, order.sign(), x)


def _unscale_partials(
    scaled: Tensor, partials: tuple[Partial, ...], sign: Tensor | float, x: Tensor
) -> Tensor:
    """Convert xʲ times the derivatives at |order| to the derivatives at order, in place."""
    for index, (order_count, x_count) in enumerate(partials):
        if order_count % 2:
            scaled[index].mul_(sign)  # K is even in its order.
        for _ in range(x_count):
            scaled[index].div_(x)
    return scaled
