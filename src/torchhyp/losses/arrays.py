"""Operations for formulas that run on tensors and, for a small CPU input, on NumPy views of them.

On a thousand elements, a NumPy operation costs about a quarter as much as a torch operation.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..special.tracing import is_constant, is_on_host
from .table_cache import get_cached_table

type Array = Any  # A tensor, or a NumPy array or scalar.

_MAX_HYPOT_SIZE = 2**9  # Up to this size, one call is faster than five.


def get_namespace(values: Array) -> Any:
    """Return the module, torch or NumPy, whose functions accept ``values``."""
    return torch if isinstance(values, Tensor) else np


def convert_number(value: Array | float, like: Array) -> Array:
    """Convert a Python number to the type of ``like``; return any other ``value`` unchanged."""
    if isinstance(like, Tensor):
        return value if isinstance(value, Tensor) else like.new_full((), value)
    return like.dtype.type(value) if type(value) is float else value


def detach_array(values: Array) -> Array:
    return values.detach() if isinstance(values, Tensor) else values


def compute_sign(values: Array) -> Array:
    """Return ±1 without a gradient, so that ``sign * values`` has a slope of ±1 even at 0."""
    if isinstance(values, Tensor):
        return torch.ones_like(values).copysign(values.detach())
    return np.copysign(1, values)


def compute_hypot(offset: Array, values: Array, factor: Array = None) -> Array:
    """Return √(offset² + (factor·values)²) without overflow, for an ``offset`` of 1e-18 or more.

    In eager mode, ``offset`` must broadcast to the shape of the product.
    """
    xp = get_namespace(values)
    # On a CPU, `hypot` costs twice as much for each element as this attempt.
    if (xp is np or is_on_host(values)) and math.prod(values.shape) > _MAX_HYPOT_SIZE:
        squares = values * (values if factor is None else factor)
        if factor is not None:
            squares **= 2
        squares += offset * offset
        result = squares.sqrt_() if xp is torch else np.sqrt(squares, out=squares)
        if result.max().item() < math.inf:
            return result
    values = values if factor is None else factor * values
    if xp is np or not torch.compiler.is_compiling():
        return xp.hypot(offset, values)
    # In a fused kernel, `hypot` would cost more than all the rest. So rescale the large values.
    threshold, unit = (2.0**500, 2.0**600) if values.dtype == torch.float64 else (2.0**60, 2.0**66)
    is_small, ones = values.abs() < threshold, torch.ones_like(values)
    shrink, grow = ones.where(is_small, 1 / unit), ones.where(is_small, unit)
    return ((offset * shrink).square() + (values * shrink).square()).sqrt() * grow


def compute_norm(values: Array, axes: tuple[int, ...], offset: float = 0.0) -> Array:
    """Return √(offset² + Σ values²) over ``axes``, which are kept, without overflow."""
    xp = get_namespace(values)
    if xp is np or is_on_host(values):
        norm = xp.sqrt((values * values).sum(axes, keepdims=True) + offset**2)
        if norm.sum().item() < math.inf:
            return norm
    maximum = xp.amax(abs(detach_array(values)), axes, keepdims=True).clip(min=1)
    return maximum * xp.sqrt(((values / maximum) ** 2).sum(axes, keepdims=True) + offset**2)


def sum_to_shape(values: Array, shape: tuple[int, ...]) -> Array:
    """Sum over the axes along which ``shape`` was broadcast."""
    if isinstance(values, Tensor):
        return values.sum_to_size(shape)
    if values.shape == shape:
        return values
    if not shape:
        return np.add.reduce(values, None)
    added_count = values.ndim - len(shape)
    axes = [i for i in range(values.ndim) if i < added_count or shape[i - added_count] == 1]
    return np.add.reduce(values, tuple(axes)).reshape(shape)


def split_position(position: Array, cell_count: int) -> tuple[Array, Array]:
    """Return the cell index of a table ``position``, and the offset within the cell.

    ``position`` may be overwritten.
    """
    if isinstance(position, Tensor):
        cell_index = position.long()  # NaN becomes any integer.
        if is_constant(position):
            return cell_index.clamp_(0, cell_count - 1), position.frac_()
        return cell_index.clamp(0, cell_count - 1), position - cell_index
    cell = np.floor(position)
    return cell.astype(np.intp), position - cell


def load_table(build: Callable[..., Tensor], like: Array, *arguments: int) -> Array:
    """Return the cached ``build(is_double, *arguments)``, with the type and device of ``like``."""
    if not isinstance(like, Tensor):
        return get_cached_table(build, like.itemsize == 8, None, *arguments)
    is_double = like.dtype == torch.float64
    if torch.compiler.is_dynamo_compiling():
        from .compiled import get_constant_table  # Loads the compiler.

        # With dynamic shapes, only the result of an operation on the constant has a known shape.
        return get_constant_table(build, is_double, like.device, *arguments).detach()
    return get_cached_table(build, is_double, like.device, *arguments)
