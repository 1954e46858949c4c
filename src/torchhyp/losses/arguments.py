"""Conversion and validation of the losses' arguments.

Shapes are compared size by size, and only where the ranks allow a match. Any other comparison would
make torch.export add a guard on a dynamic batch size. Values are validated only on the host.
"""

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, build_parameter_error
from ..special.tracing import is_eager, is_on_host


def prepare_operands(
    input: Tensor, target: Tensor, min_dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    """Return ``input`` and ``target`` in ``min_dtype`` or wider, or else their difference and None.

    They stay separate only if they are real and have one shape.
    """
    if not (isinstance(input, Tensor) and isinstance(target, Tensor)):
        types = f"{type(input).__name__} and {type(target).__name__}"
        message = f"input= and target= must be tensors, not {types}"
        raise InputError(message, parameters=("input", "target"))
    dtype = input.dtype
    if not dtype == target.dtype == min_dtype:
        dtype = torch.promote_types(torch.promote_types(dtype, target.dtype), min_dtype)
        input, target = input.to(dtype), target.to(dtype)
    if not has_shape(input, target.shape):
        _validate_broadcast(input.shape, target.shape)
    # A target from inference mode, as a teacher network's is, cannot be saved for backward.
    elif is_eager() and not (dtype.is_complex or target.is_inference() or input.is_inference()):
        return input, target
    return input - target, None


def compute_residual(input: Tensor, target: Tensor, min_dtype: torch.dtype) -> Tensor:
    """Return input − target, computed in ``min_dtype`` or a wider dtype."""
    input, separate_target = prepare_operands(input, target, min_dtype)
    return input if separate_target is None else input - separate_target


def cast_to_input_dtype(loss: Tensor, input: Tensor, target: Tensor) -> Tensor:
    """Cast a float64 ``loss`` to the precision of ``input`` and ``target``, at least float32."""
    dtype = torch.promote_types(input.real.dtype, target.real.dtype)
    return loss.to(torch.promote_types(dtype, torch.float32))


def normalize_axes(dim: int | Sequence[int] | None, ndim: int) -> tuple[int, ...]:
    """Return ``dim`` as negative axes in descending order."""
    if dim is None:
        return ()
    dims = list(dim) if isinstance(dim, Sequence) else [dim]
    if any(not -ndim <= axis < ndim for axis in dims):
        raise InputError(f"dim={dim} is out of range for {ndim} axes", parameters=("dim",))
    axes = sorted({axis % ndim - ndim for axis in dims}, reverse=True)
    if len(axes) < len(dims):
        raise build_parameter_error("dim", dim, "distinct axes")
    return tuple(axes)


def convert_to_real(name: str, values: Any, input: Tensor) -> Tensor:
    """Convert ``values`` to the real dtype and the device of ``input``."""
    if isinstance(values, Tensor):
        if values.is_complex():
            raise InputError(f"{name}= must be real, not {values.dtype}", parameters=(name,))
        # Even as a no-op, `Tensor.to` costs as much as a small operation.
        if values.dtype == input.dtype and values.device == input.device:
            return values
        return values.to(input.device, input.real.dtype)
    if isinstance(values, float | int):
        return input.real.new_full((), values)
    return torch.as_tensor(values, dtype=input.real.dtype, device=input.device)


def align_with_rows(name: str, values: Tensor, shape: Sequence[int]) -> Tensor:
    """Add the last axis to one value for each row, as ``gaussian_nll_loss`` does.

    Any other shape of that rank is refused: broadcasting would read it by column, except for the
    batch sizes at which it happens to match the rows.
    """
    if not values.ndim == len(shape) - 1 > 0:
        return values
    if has_shape(values, shape[:-1]):
        return values[..., None]
    if values.shape[-1] != 1 and _can_broadcast(values, shape):
        raise InputError(
            f"{name}= of shape {list(values.shape)} is ambiguous for an input of {list(shape)}: "
            f"use {[1, *values.shape]} to broadcast it, or {list(shape[:-1])} for one value a row",
            parameters=(name,),
        )
    return values


def align_with_points(name: str, values: Any, input: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Convert ``values``, which broadcast with the points, to broadcast with ``input``."""
    values = convert_to_real(name, values, input)
    if values.ndim == 0:
        return values
    point_shape, lacks_axes = list(input.shape), values.ndim <= input.ndim - len(axes)
    for axis in axes:
        point_shape[axis] = 1
        if lacks_axes and values.ndim >= -axis:
            values = values.unsqueeze(axis)
    validate_shape(name, values, point_shape)
    return values


def validate_range(name: str, values: Tensor, low: float, high: float) -> Tensor:
    """Raise if a host tensor leaves [``low``, ``high``]; elsewhere, replace such values by NaN."""
    if not is_on_host(values):
        return values.where((values >= low) & (values <= high), math.nan)
    if values.numel() == 0:
        return values
    ends = (
        [values.item()] * 2 if values.ndim == 0 else [v.item() for v in values.detach().aminmax()]
    )
    # NaN is allowed, but makes `aminmax` NaN, so test the elements too.
    if not low <= ends[0] <= ends[1] <= high and ((values < low) | (values > high)).any():
        raise InputError(f"{name}= has elements outside [{low}, {high}]", parameters=(name,))
    return values


def validate_shape(name: str, values: Tensor, shape: Sequence[int]) -> None:
    if not (values.ndim == 0 or has_shape(values, shape) or _can_broadcast(values, shape)):
        message = (
            f"{name}= is of incorrect size: {list(values.shape)} must broadcast to {list(shape)}"
        )
        if values.ndim == 1 and values.shape[0] == shape[0] and len(shape) > 1:
            message += f"; use {[shape[0]] + [1] * (len(shape) - 1)} for one value a sample"
        raise InputError(message, parameters=(name,))


def has_shape(values: Tensor, shape: Sequence[int]) -> bool:
    return values.ndim == len(shape) and values.shape == tuple(shape)


def _can_broadcast(values: Tensor, shape: Sequence[int]) -> bool:
    sizes = zip(values.shape[::-1], shape[::-1], strict=False)
    return values.ndim <= len(shape) and all(size == 1 or size == full for size, full in sizes)


def _validate_broadcast(input: torch.Size, target: torch.Size) -> None:
    pairs = list(itertools.zip_longest(input[::-1], target[::-1], fillvalue=1))
    if any(a != 1 and b != 1 and a != b for a, b in pairs):
        message = f"input= of shape {tuple(input)} and target= of {tuple(target)} must broadcast"
        raise InputError(message, parameters=("input", "target"))
    if is_eager() and any(a > b for a, b in pairs) and any(a < b for a, b in pairs):
        message = (
            f"input {tuple(input)} and target {tuple(target)} are both broadcast, so each "
            "prediction is compared with several targets; if that is intended, expand one"
        )
        warnings.warn(message, stacklevel=4)
