"""Where a transform of this length cannot resolve the spectrum, whitening is not valid."""

import torch
from torch import Tensor

from ...numerics.stencils import dilate_mask, get_neighbors, pad_by_reflection
from ..calibration_constants import NEAR_LEAKAGE_KERNEL
from ..fourier import Periodogram
from ..intervals import SampleIntervals
from .grid import FIRST_INDEX, BaselineGrid

_MAX_LEAKAGE_FRACTION = 0.2
_MAX_TREND_KERNEL = 1e-3  # where the far form of the kernel does not hold yet
_TREND_EDGE_FACTOR = 16  # a polynomial is largest at the ends, and both leak coherently


def find_sharp_cells(log_spectrum: Tensor, grid: BaselineGrid, segment_count: Tensor) -> Tensor:
    """Return the cells at and beside a null, step or peak that bends too fast for the grid.

    A misfit matters sooner the more segments are averaged.
    """
    curvature = (torch.add(*get_neighbors(log_spectrum, 1)) - 2 * log_spectrum).abs()
    nearby = pad_by_reflection(log_spectrum, 3).unfold(-1, 7, 1)
    local_range = nearby.amax(-1) - nearby.amin(-1)
    tolerance = segment_count**-0.2
    # The lowest cells are hardly smoothed, so there noise alone bends the baseline.
    is_curved = curvature > (1.3 + (110 / grid.center) ** 2) * tolerance
    return dilate_mask(is_curved & (local_range > 2.6 * tolerance), 1)


def find_blurred_points(spectrum: Tensor) -> Tensor:
    """Return where the taper would show a known ``spectrum`` as much higher than it is."""
    convolved = spectrum * (1 - 2 * sum(NEAR_LEAKAGE_KERNEL.values()))
    for distance, fraction in NEAR_LEAKAGE_KERNEL.items():
        for neighbor in get_neighbors(spectrum, distance):
            convolved.add_(neighbor, alpha=fraction)
    return convolved > 1.15 * spectrum


def find_trend_leakage(
    log_spectrum: Tensor, periodogram: Periodogram, grid: BaselineGrid
) -> Tensor:
    """Return the cells that the power below the grid dominates, such as a fitted trend's error."""
    trend_power = periodogram.power[:, :FIRST_INDEX].sum(-1, keepdim=True)
    leakage = _TREND_EDGE_FACTOR * periodogram.intervals.far_leakage[:, None] * trend_power
    fraction = (leakage / grid.center**6).minimum(
        _MAX_TREND_KERNEL * trend_power
    ) / log_spectrum.exp()
    return fraction > _MAX_LEAKAGE_FRACTION


def find_leakage_cells(
    log_spectrum: Tensor, grid: BaselineGrid, intervals: SampleIntervals
) -> Tensor:
    """Return the cells whose power has largely leaked in, or that no interval resolves."""
    spectrum = (log_spectrum - log_spectrum.amax(-1, keepdim=True)).exp()
    interval_count = (intervals.sample_count / intervals.typical_length)[:, None]
    far_kernel = intervals.far_leakage[:, None] / grid.width**5
    max_kernel = 0.02 * grid.width / interval_count
    is_unresolved = grid.center < 8 * (interval_count - 1)
    # The kernel sums to less than a tenth of `far_kernel`, so a flat spectrum cannot leak.
    if (far_kernel < 10 * _MAX_LEAKAGE_FRACTION * spectrum).all():
        return is_unresolved
    leakage, average = torch.zeros_like(spectrum), spectrum
    for size in (2**level for level in range(spectrum.shape[-1].bit_length() - 2)):
        for distance in (2 * size, 3 * size):
            # Neighbours count only for what they have beyond twice a cell's own, noisy, level.
            surplus = torch.add(*get_neighbors(average, distance)).sub_(spectrum, alpha=4)
            leakage.addcmul_(surplus, max_kernel.minimum(far_kernel * distance**-6), value=size)
        average = torch.add(*get_neighbors(average, max(1, size // 2))).add_(average, alpha=2) / 4
    return (leakage > _MAX_LEAKAGE_FRACTION * spectrum) | is_unresolved
