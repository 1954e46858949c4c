"""The smooth spectrum under a periodogram, estimated so as not to bias the test on it.

A baseline fitted to the data biases the scatter of data / baseline in two ways. Its own error
adds scatter, and its following the data removes scatter. Fitted to means of the periodogram,
the second dominates; fitted to means of its logarithm, the first. Fitted to means of the
periodogram clipped at `_CLIP` times the baseline, the two cancel, whatever the baseline's
resolution. The clipping also keeps weak lines from lifting the baseline and hiding themselves.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..calibration_constants import BASELINE_SHORTFALL
from ..fourier import Periodogram
from .grid import BaselineGrid
from .outliers import CellBridge
from .smoothing import smooth_adaptively

_LOG_VARIANCE = math.pi**2 / 6  # of an exponential variable's logarithm
_CLIP = 1.6
# The mean of min(x, _CLIP) for an exponential x, its slope in ln of x's scale, and its variance.
_TAIL = math.exp(-_CLIP)
_MEAN, _SLOPE, _VARIANCE = 1 - _TAIL, 1 - _TAIL * (1 + _CLIP), 1 - 2 * _CLIP * _TAIL - _TAIL**2


class BaselineFit(NamedTuple):
    """Tensors are ``[row, cell]``.

    Attributes:
        log_level: The cell's mean of ln baseline, in the units of `Periodogram.power`.
        log_variance: The variance of its error.
        log_shortfall: How far following the noise lowers the mean of ln(data / baseline).
    """

    log_level: Tensor
    log_variance: Tensor
    log_shortfall: Tensor


def compute_log_means(power: Tensor, grid: BaselineGrid) -> Tensor:
    """Return an unbiased, unsmoothed estimate of the logarithm of the spectrum in each cell."""
    return grid.reduce_cells(power, lambda block, _: block.log().mean(-1)) + np.euler_gamma


def fit_baseline(periodogram: Periodogram, bridge: CellBridge, grid: BaselineGrid) -> BaselineFit:
    """Smooth the cell means, with those that lines raise replaced by ``bridge``."""
    power, excess_inflation = periodogram.power, periodogram.intervals.inflation[:, None] - 1
    variance = (_LOG_VARIANCE + excess_inflation) / (periodogram.segment_count * grid.width)
    observed = bridge.replace_excess_cells(compute_log_means(power, grid))
    pilot, leverage = smooth_adaptively(observed, variance, grid)
    if periodogram.is_average:
        return BaselineFit(pilot, leverage * variance, torch.zeros_like(pilot))
    log_inverse = grid.build_interpolant(-pilot)

    def compute_clipped_mean(block: Tensor, cells: slice) -> Tensor:
        return log_inverse(cells, block.shape[-1]).exp_().mul_(block).clamp_(max=_CLIP).mean(-1)

    # From so good a start, one Newton step is as good as many.
    step = (grid.reduce_cells(power, compute_clipped_mean) - _MEAN) / _SLOPE
    variance = (_VARIANCE / _SLOPE**2 + excess_inflation) / grid.width
    observed = bridge.replace_excess_cells(pilot + step)
    log_level, leverage = smooth_adaptively(observed, variance, grid)
    return BaselineFit(log_level, leverage * variance, BASELINE_SHORTFALL * leverage / grid.width)
