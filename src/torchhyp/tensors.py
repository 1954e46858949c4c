"""Conversion of arrays to tensors, and chunk sizes and buffers that suit the device."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .errors import InputError

type Device = str | torch.device | None


def as_float64(
    values: Any, name: str, device: Device = None, *, keep_gradient: bool = False
) -> Tensor:
    """Convert real ``values`` of any array type to float64, without a copy where possible."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} must hold real numbers, not {array.dtype}")
        if np.ma.is_masked(values):
            array = np.where(values.mask, np.nan, array)
        values = torch.from_numpy(np.require(array, np.float64, ["C", "W"]))
    if values.is_complex():
        raise InputError(f"{name} must hold real numbers, not {values.dtype}")
    values = values if keep_gradient else values.detach()
    return values.to(device=validate_device(device), dtype=torch.float64)


def as_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy(force=True)


def validate_device(device: Device) -> torch.device | None:
    """Return ``device`` with its index, or raise: there is no fallback to the CPU."""
    if device is None:
        return None
    try:
        return torch.empty(0, dtype=torch.float64, device=device).device
    except (AssertionError, RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[0]
        message = f"device={str(device)!r} is not available: {cause}"
        raise InputError(message, parameters=("device",)) from error


def iter_chunks(
    item_count: int, item_size: int, device: torch.device, *, retain_heap: bool = False
) -> Iterator[slice]:
    """Yield slices of ``item_count`` items, each of ``item_size`` numbers, to process at once.

    On a CPU, a temporary that outgrows the cache costs several times more to allocate than to
    compute. On a GPU the limit only bounds memory. Set ``retain_heap`` if each chunk allocates
    many temporaries.
    """
    if retain_heap and device.type == "cpu":
        # glibc trims its heap above twice the largest block freed so far. Freeing this untouched
        # block raises that threshold, which avoids page faults worth half of each chunk's time.
        torch.empty(2**24, dtype=torch.uint8, device=device)
    chunk_size = 2**19 if device.type == "cpu" else 2**26
    step = max(1, chunk_size // max(1, item_size))
    for start in range(0, item_count, step):
        yield slice(start, min(start + step, item_count))


def allocate_buffer(*shape: int, like: Tensor) -> Tensor:
    """Return an uninitialised tensor. NumPy requests huge pages, which fill much faster."""
    if like.is_cpu:
        return torch.from_numpy(np.empty(shape, like.numpy().dtype))
    return like.new_empty(shape)


def concatenate_chunks(chunks: Sequence[Tensor]) -> Tensor:
    """Apply `torch.cat` along the first axis, into a buffer from `allocate_buffer`."""
    if len(chunks) == 1:
        return chunks[0]
    shape = (sum(map(len, chunks)), *chunks[0].shape[1:])
    return torch.cat(tuple(chunks), out=allocate_buffer(*shape, like=chunks[0]))
