"""Where each rate of a series lies in the one buffer that the search works on.

Level k is the series decimated by 4**k. The levels follow each other along a row, separated by
zeros, so that the number of tensor operations hardly depends on how many there are.
"""

import functools
import itertools
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

BLOCK_LENGTH = 32
PADDING = 128  # zeros on both sides of each level
DECIMATION, KERNEL_LENGTH = 4, 32
_MIN_LEVEL_LENGTH = 80


@dataclass(frozen=True)
class PyramidLayout:
    """Tensors are ``[level]`` unless noted.

    Attributes:
        lengths, offsets: The sample count of each level, and the buffer index of its first sample.
        start, stop: The same range as tensors.
        scale, origin: Buffer index i is at time ``scale``·i + ``origin`` of the input.
        block_level: The level of each block of the buffer, ``[block]``.
        block_size: The number of samples in each block if there are no gaps, ``[1, block]``.
        padding_index: The buffer indices outside the levels.
    """

    lengths: tuple[int, ...]
    offsets: tuple[int, ...]
    start: Tensor
    stop: Tensor
    scale: Tensor
    origin: Tensor
    block_level: Tensor
    block_size: Tensor
    padding_index: Tensor

    @property
    def top_blocks(self) -> slice:
        """The blocks that level 0 fills."""
        return slice(PADDING // BLOCK_LENGTH, (PADDING + self.lengths[0]) // BLOCK_LENGTH)


@functools.lru_cache(maxsize=8)
def build_layout(sample_count: int, device: torch.device) -> PyramidLayout:
    lengths = [sample_count]
    while (length := lengths[-1] // DECIMATION - KERNEL_LENGTH // DECIMATION + 1) >= (
        _MIN_LEVEL_LENGTH
    ):
        lengths.append(length)
    sizes = (length + -length % BLOCK_LENGTH + PADDING for length in lengths)
    *offsets, buffer_length = itertools.accumulate(sizes, initial=PADDING)
    stops = [offset + length for offset, length in zip(offsets, lengths, strict=True)]
    padding_ranges = zip([0, *stops], [*offsets, buffer_length], strict=True)
    padding_index = torch.cat([torch.arange(*ends, device=device) for ends in padding_ranges])

    start, stop = torch.tensor([offsets, stops], device=device)
    scale = DECIMATION ** torch.arange(len(lengths), dtype=torch.float64, device=device)
    delay = (KERNEL_LENGTH - 1) / 2 * (scale - 1) / (DECIMATION - 1)
    block_start = torch.arange(0, buffer_length, BLOCK_LENGTH, device=device)
    block_level = torch.searchsorted(start[1:], block_start, right=True)
    block_size = (stop[block_level] - block_start)[PADDING // BLOCK_LENGTH :].clamp(0, BLOCK_LENGTH)
    block_size = pad(block_size, (PADDING // BLOCK_LENGTH, 0)).float()[None]
    return PyramidLayout(
        tuple(lengths),
        tuple(offsets),
        start,
        stop,
        scale,
        delay - scale * start,
        block_level,
        block_size,
        padding_index,
    )
