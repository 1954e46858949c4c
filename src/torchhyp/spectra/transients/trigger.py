"""A fast first pass over a whitened pyramid: each block's loudest tile, and the noise around it."""

import functools
import math

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ...tensors import iter_chunks
from .layout import BLOCK_LENGTH
from .pyramid import WhitenedPyramid

# Tiles have a sine window and overlap by half. Those of one group share a matrix product.
_TILE_LENGTH_GROUPS = ((4, 16), (64,))
_GUARD_BLOCKS, _NEAR_BLOCKS, FAR_BLOCKS = 2, 6, 18  # distances from the block under test
_NEAR_DISCOUNT = 1.15  # offsets the scatter of the short average
_MAX_VARIANCE = 8.0  # slow changes are followed up to this factor


def build_quadrature_pairs(envelope: Tensor, phase: Tensor) -> Tensor:
    """Return cosine and sine waveforms of unit norm, ``[2, ..., time]``.

    They are orthogonal if ``envelope`` is symmetric about the zero of ``phase``.
    """
    return normalize(envelope * torch.stack([phase.cos(), phase.sin()]), dim=-1)


@functools.cache
def _build_tiles(tile_lengths: tuple[int, ...], device: torch.device) -> Tensor:
    """Return ``[2, time, tile]``: the tiles centered in the middle half of the longest one."""
    frame_length, tiles = max(tile_lengths), []
    time = torch.arange(0.5, frame_length, dtype=torch.float32, device=device)
    for length in tile_lengths:
        frequency = time[: length // 2, None] / length
        for center in range((frame_length + length) // 4, 3 * frame_length // 4, length // 2):
            offset = time - center
            envelope = (math.pi * offset / length).cos() * (offset.abs() < length / 2)
            tiles.append(build_quadrature_pairs(envelope, 2 * math.pi * frequency * offset))
    return torch.cat(tiles, 1).mT.contiguous()


def scan_blocks(pyramid: WhitenedPyramid) -> tuple[Tensor, Tensor]:
    """Return the squared SNR of the loudest tile, and the noise variance, both ``[row, block]``."""
    samples, halo = pyramid.samples.flatten(), BLOCK_LENGTH // 2
    peak, energy = samples.new_zeros(2, len(samples) // BLOCK_LENGTH)
    # The rows are scanned as one, whose first and last blocks are padding.
    for chunk in iter_chunks(len(peak) - 2, 2 * BLOCK_LENGTH, samples.device, retain_heap=True):
        blocks = slice(chunk.start + 1, chunk.stop + 1)
        values = samples[blocks.start * BLOCK_LENGTH - halo : blocks.stop * BLOCK_LENGTH + halo]
        values = values.clamp(-1e15, 1e15)
        torch.linalg.vector_norm(
            values[halo:-halo].view(-1, BLOCK_LENGTH), dim=-1, out=energy[blocks]
        )
        for tile_lengths in _TILE_LENGTH_GROUPS:
            cosines, sines = _build_tiles(tile_lengths, samples.device)
            length = len(cosines)
            frames = values[halo - length // 4 : len(values) - halo + length // 4]
            frames = frames.unfold(0, length, length // 2).contiguous()
            quadrature = frames @ sines
            power = (frames @ cosines).square_().addcmul_(quadrature, quadrature)
            peak[blocks].clamp_(min=power.view(chunk.stop - chunk.start, -1).amax(-1))
    shape = (len(pyramid.samples), -1)
    return peak.view(shape), _estimate_local_variance(energy.square_().view(shape), pyramid)


def _estimate_local_variance(energy: Tensor, pyramid: WhitenedPyramid) -> Tensor:
    """Return the largest of 1 and three means around each block. One-sided means follow a step."""
    block_count = energy.shape[-1]

    def sum_neighborhoods(values: Tensor) -> Tensor:
        sums = pad(values, (FAR_BLOCKS + 1, FAR_BLOCKS)).cumsum(-1, dtype=torch.float64)
        sums = sums.unfold(-1, block_count, 1).movedim(1, 0)

        def sum_range(first: int, last: int) -> Tensor:
            return sums[FAR_BLOCKS + 1 + last] - sums[FAR_BLOCKS + first]

        near = sum_range(-_NEAR_BLOCKS, _NEAR_BLOCKS) - sum_range(-_GUARD_BLOCKS, _GUARD_BLOCKS)
        before = sum_range(-FAR_BLOCKS, -_GUARD_BLOCKS - 1)
        after = sum_range(_GUARD_BLOCKS + 1, FAR_BLOCKS)
        return torch.stack([before, after, near]).float().add_(BLOCK_LENGTH)  # a prior mean of 1

    total = sum_neighborhoods(energy.clamp_(max=_MAX_VARIANCE * pyramid.block_size))
    before, after, near = total.div_(sum_neighborhoods(pyramid.block_size))
    return before.maximum(after).clamp_(min=near.div_(_NEAR_DISCOUNT)).clamp_(min=1)
