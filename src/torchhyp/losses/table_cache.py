"""The cache of the losses' tables."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor


@functools.lru_cache(maxsize=32)
def get_cached_table(
    build: Callable[..., Tensor], is_double: bool, device: torch.device | None, *arguments: int
) -> Any:
    """Build a table on the CPU and move it to ``device``; None gives a NumPy array."""

    def build_on_device() -> Any:
        dtype = torch.float64 if is_double else torch.float32
        table = build(is_double, *arguments).contiguous().to(device, dtype)
        return table.numpy() if device is None else table

    # Inference mode, checkpointing, torch.func and torch.export are thread-local. In a new thread,
    # the cached table cannot become one of their temporary tensors.
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(build_on_device).result()
