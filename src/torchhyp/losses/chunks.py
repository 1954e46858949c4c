"""Evaluation of a loss in chunks along one axis, so that its temporaries fit the CPU cache."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..tensors import iter_chunks


def select_chunk_axis(input: Tensor, point_axes: tuple[int, ...], element_size: int) -> int | None:
    """Return the outermost negative axis, outside the points, that gives chunks of two or more."""
    for axis in sorted(range(-input.ndim, 0), key=input.stride, reverse=True):
        chunk_length = next(_iter_slices(input, axis, element_size)).stop
        if axis not in point_axes and 1 < chunk_length < input.shape[axis]:
            return axis
    return None


def has_axis(value: Any, axis: int | None) -> bool:
    """Return whether ``value`` varies along ``axis``."""
    if axis is None or not isinstance(value, Tensor):
        return False
    return value.ndim >= -axis and value.shape[axis] > 1


def evaluate_in_chunks(
    function: Callable[..., list[Any]], operands: Sequence[Any], axis: int | None, element_size: int
) -> list[Any]:
    """Concatenate the results of ``function`` that vary along ``axis``, and sum the others."""
    if axis is None:
        return function(*operands)

    def select_chunk(value: Any, chunk: slice) -> Any:
        is_split = has_axis(value, axis)
        return value.narrow(axis, chunk.start, chunk.stop - chunk.start) if is_split else value

    outputs: list[Any] = []
    for chunk in _iter_slices(operands[0], axis, element_size, retain_heap=True):
        results = function(*(select_chunk(value, chunk) for value in operands))
        outputs = outputs or [_allocate_output(result, axis, operands[0]) for result in results]
        for output, result in zip(outputs, results, strict=True):
            if has_axis(output, axis):
                select_chunk(output, chunk).copy_(result)
            elif output is not None:
                output += result
    return outputs


def _iter_slices(
    input: Tensor, axis: int, element_size: int, *, retain_heap: bool = False
) -> Iterator[slice]:
    length, thread_count = input.shape[axis], torch.get_num_threads() if input.is_cpu else 1
    item_size = element_size * (input.numel() // length) // thread_count
    return iter_chunks(length, item_size, input.device, retain_heap=retain_heap)


def _allocate_output(result: Tensor | None, axis: int, input: Tensor) -> Tensor | None:
    if result is None or not has_axis(result, axis):
        return None if result is None else torch.zeros_like(result)
    shape = list(result.shape)
    shape[axis] = input.shape[axis]
    return torch.empty_like(input) if tuple(shape) == input.shape else input.new_empty(shape)
