"""Normalization of each segment by its own level in blocks of frequencies."""

import numpy as np
import torch
from torch import Tensor

from ...numerics.stencils import get_neighbors
from .. import calibration_constants as constants

# Minimum frequencies in a block: for a valid level, on a steep spectrum, and on a flat one.
_MIN_USABLE_SIZE, _MIN_STEEP_SIZE, _MIN_FLAT_SIZE = 3, 4, 16
_MAX_POWER_LAW_INDEX = 6.0  # a spectrum counts as steep where |d ln S / d ln f| exceeds this


class BlockLevelNormalizer:
    """Blocks of about √k frequencies at Fourier index k, and fewer where the spectrum is steep.

    Exponential values divided by their block mean have a beta distribution, with lower variance.
    A monotonic map restores the exponential distribution, so Gaussian noise stays Gaussian for
    any number of pooled segments.

    Attributes:
        enough: True where the block has enough unmasked frequencies, ``[rows, frequency]``.
    """

    def __init__(self, indices: slice, baseline: Tensor, mask: Tensor, inflation: float) -> None:
        self._block_indices, self._mask = _assign_blocks(indices, baseline, mask), mask
        size = self._sum_blocks(mask.to(baseline.dtype))
        self.is_valid = size >= _MIN_USABLE_SIZE
        size = size.clamp(min=_MIN_USABLE_SIZE)

        variance_correction, mean_correction = (
            (inflation - 1) * _interpolate_table(table, size)
            for table in (constants.LEVEL_VARIANCE_CORRECTIONS, constants.LEVEL_MEAN_CORRECTIONS)
        )
        self._input_scale = 1 - variance_correction
        self._output_scale = 2 * (size - 1) * (1 - mean_correction / size) / self._input_scale
        self._block_inflation = 1 + (inflation - 1) * (
            1 - constants.LEVEL_CORRELATION_LENGTH / size
        )
        self._size = size

    def normalize(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the power `values[segment, rows, frequency]` over its level, and that level."""
        unmasked = values * self._mask
        sums = self._sum_blocks(unmasked).clamp_(min=1e-300)
        sum_of_others = (sums - unmasked).maximum(values * 1e-15).clamp_(min=1e-300)
        level = sums.div_(2 * self._size).where(self.is_valid, 1)
        odds = values / sum_of_others
        return odds.mul_(self._input_scale).log1p_().mul_(self._output_scale), level

    def average_levels(self, level_sum: Tensor, segment_count: Tensor | int) -> Tensor:
        """Return the mean level over time, corrected so that its logarithm is unbiased."""
        shape = self._size * segment_count
        log_bias = (shape.log() - shape.digamma()) * self._block_inflation * self.is_valid
        return level_sum / segment_count * log_bias.exp()

    def _sum_blocks(self, values: Tensor) -> Tensor:
        """Return, at each frequency, the sum of `values` over its block."""
        block_indices = self._block_indices.expand_as(values)
        sums = values.new_zeros(*values.shape[:-1], values.shape[-1] // _MIN_USABLE_SIZE + 1)
        return sums.scatter_add_(-1, block_indices, values).gather(-1, block_indices)


def _assign_blocks(indices: slice, baseline: Tensor, mask: Tensor) -> Tensor:
    """Return the block index of each Fourier index in `indices`, ``[rows, frequency]``."""
    k = torch.arange(indices.start, indices.stop, dtype=baseline.dtype, device=baseline.device)
    # A steep slope marks a transition between components, whose levels vary differently in time.
    slope = torch.sub(*get_neighbors(baseline.log(), 4)).abs().nan_to_num() / 8
    steep_density = (4 * (slope - _MAX_POWER_LAW_INDEX / k)).clamp(max=1 / _MIN_STEEP_SIZE)
    flat_density = k.rsqrt().clamp(max=1 / _MIN_FLAT_SIZE)
    position = (steep_density.maximum(flat_density) * mask).cumsum(-1)
    position *= position[:, -1:].round().clamp(min=1) / (position[:, -1:] + 1e-6)
    return position.long()


def _interpolate_table(table: tuple[float, ...], size: Tensor) -> Tensor:
    """Evaluate `table`, which has one entry for each of `LEVEL_BLOCK_SIZES`, at each `size`."""
    max_size = constants.LEVEL_BLOCK_SIZES[-1]
    by_size = np.interp(np.arange(max_size + 1), constants.LEVEL_BLOCK_SIZES, table)
    return size.new_tensor(by_size)[size.long().clamp(max=max_size)]
