"""The cells that narrow features raise above the floor, so that the baseline passes under them.

A peak belongs to the floor while it is wider than both 2% of its frequency and 10 indices. Most
series have no such cells, so each step screens all cells cheaply and examines only a few.
"""

import functools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...numerics.stencils import dilate_mask, get_neighbors
from ..fourier import Periodogram
from .grid import BaselineGrid

# Of a point over its flanks: to be screened, to be a narrow peak, and to have wings.
_SCREENING_CONTRAST, _PEAK_CONTRAST, _STRONG_CONTRAST = 5.0, 16.0, 60.0
_FLANK_START, _FLANK_STOP = 3, 10  # indices from a peak: past the main lobe, within a resonance
_MIN_HALF_WIDTH = 5.0  # indices, of a peak of the floor
# Cells are compared with the median of nine at two scales. Each has a spacing relative to the
# frequency, a least spacing in indices, and the relative half-width of the peaks that it spares.
_MEDIAN_SCALES = ((0.0025, 8, 0.016), (0.01, 16, 0.01))
# In standard deviations of a cell: an outlier from noise, from a peak of the floor, and its wings.
_NOISE_MARGIN, _RESONANCE_MARGIN, _WING_MARGIN = 4.2, 2.6, 1.5
_SCREENING_FRACTION = _CONFIRMED_FRACTION = 0.6  # of a seed's threshold
_WING_FRACTION = 0.35  # of a run of excess cells, by which it is extended on each side
_WING_REACH = 6.3  # cells in which a Lorentzian adds over 10%, times the root of its height
# A run longer than both is a hump of the floor, of which only the narrow peaks are outliers.
_MAX_RUN_LENGTH, _MAX_RELATIVE_RUN = 48, 0.4
_MIN_ANCHOR_CELLS = 4
_MAX_SAG = 1.0  # in ln power, below the lower of the two cells beside a run


class OutlierCells(NamedTuple):
    """Tensors are ``[row, cell]``.

    Attributes:
        peak_power: The height of a peak as narrow as the transform can show, or else zero.
        has_excess: Whether a narrow feature or its wings raise the cell.
    """

    peak_power: Tensor
    has_excess: Tensor


def find_outlier_cells(
    periodogram: Periodogram, log_gain: Tensor, grid: BaselineGrid
) -> OutlierCells:
    """Compare each cell's mean power with running medians, which preserve slopes and steps."""
    means = grid.reduce_cells(periodogram.power, lambda block, _: block.mean(-1))
    peak_power, is_strong = _find_narrow_peaks(periodogram, means, grid)
    log_means, inflation = means.log_(), periodogram.intervals.inflation[:, None]
    deviation = (inflation / (periodogram.gamma_shape * grid.width)).sqrt_()
    is_seed = _find_wide_peaks(log_means, log_gain, deviation, grid) | is_strong
    is_peak = peak_power > 0
    has_excess = is_peak.clone()
    rows = is_seed.any(-1).nonzero().flatten()
    if len(rows):
        windows, _ = _build_median_windows(grid)
        selected = log_means[rows]
        excess = selected[:, None] - selected[:, windows].median(-1).values
        is_wing = excess.amax(1) > (_WING_MARGIN * deviation[rows]).clamp(min=0.1)
        reach = (_WING_REACH * (excess[:, 0].clamp(0, 20) / 2).exp()).where(is_seed[rows], 0)
        is_extended = _extend_runs(reach, is_wing)
        start, stop = _find_run_bounds(is_extended)
        max_length = (_MAX_RELATIVE_RUN * grid.center).clamp(min=_MAX_RUN_LENGTH)
        is_narrow = ((stop - start) * grid.width <= max_length) | dilate_mask(is_peak[rows], 1)
        has_excess[rows] |= is_extended & is_narrow
    return OutlierCells(peak_power, has_excess)


def _find_narrow_peaks(
    periodogram: Periodogram, means: Tensor, grid: BaselineGrid
) -> tuple[Tensor, Tensor]:
    """Return `OutlierCells.peak_power`, and which peaks are strong enough to have wings.

    A mean over more segments needs a lower contrast.
    """
    power, exponent = periodogram.power, periodogram.segment_count**-0.33
    peak_index = grid.edges[:-1] + grid.reduce_cells(power, lambda block, _: block.max(-1).indices)
    heights = power.gather(-1, peak_index)
    surroundings = torch.minimum(*get_neighbors(means, 2)).mul_(_SCREENING_CONTRAST**exponent)
    row, cell = (heights > surroundings).nonzero().unbind(-1)
    height, exponent = heights[row, cell], exponent[row, 0]
    offsets = torch.arange(_FLANK_START, _FLANK_STOP + 1, device=grid.device)
    index = (peak_index[row, cell, None] + torch.stack([offsets, -offsets])[:, None]).clamp_(
        1, power.shape[-1] - 1
    )
    contrast = height / power[row[:, None], index].mean(-1).amax(0)
    peak_power = torch.zeros_like(means).index_put_(
        (row, cell), height * (contrast > _PEAK_CONTRAST**exponent)
    )
    is_strong = torch.zeros_like(means, dtype=torch.bool)
    return peak_power, is_strong.index_put_((row, cell), contrast > _STRONG_CONTRAST**exponent)


def _find_wide_peaks(
    log_means: Tensor, log_gain: Tensor, deviation: Tensor, grid: BaselineGrid
) -> Tensor:
    """Return the cells that stand higher above their median than noise or a resonance would."""
    windows, resonance_height = _build_median_windows(grid)
    threshold = torch.add(resonance_height, deviation[:, None], alpha=_RESONANCE_MARGIN)
    threshold = threshold.maximum(_NOISE_MARGIN * deviation[:, None])
    surroundings = (
        log_means[:, windows[..., ::8]].mean(-1).add_(threshold, alpha=_SCREENING_FRACTION)
    )
    row, scale, cell = (log_means[:, None] > surroundings).nonzero().unbind(-1)
    window, threshold = (row[:, None], windows[scale, cell]), threshold[row, scale, cell]
    filtered = log_means[window]
    is_seed = filtered[:, 4] - filtered.median(-1).values > threshold
    # Without the filter, which leaves a peak at the edge of a passband, a line is still above both
    # sides. It is above those of the wide window too, as a lobe between two nulls is not.
    both_windows = (row[:, None], windows[:, cell])
    unfiltered = log_means[both_windows] - log_gain[both_windows]
    sides = torch.stack([unfiltered[..., :4], unfiltered[..., 5:]]).kthvalue(3).values.amax(0)
    excess = unfiltered[0, :, 4] - sides
    is_seed &= (excess.gather(0, scale[None])[0] > _CONFIRMED_FRACTION * threshold) & (
        excess[1] > _WING_MARGIN * deviation[row, cell]
    )
    return (
        torch.zeros_like(log_means).index_put_((row, cell), is_seed.double(), accumulate=True) > 0
    )


@functools.lru_cache(maxsize=4)
def _build_median_windows(grid: BaselineGrid) -> tuple[Tensor, Tensor]:
    """Return the cells of each window, ``[scale, cell, 9]``, and ln of a resonance's height."""
    relative, minimum, relative_half_width = grid.width.new_tensor(_MEDIAN_SCALES).T[..., None]
    spacing = ((relative * grid.center).maximum(minimum) / grid.width).round().clamp(min=1)
    cell = torch.arange(len(grid.width), device=grid.device)[:, None]
    # Near either end the window narrows, since a lopsided median would cut into a slope.
    room = torch.minimum(cell, len(cell) - 1 - cell)
    offsets = spacing.long()[..., None] * torch.arange(-4, 5, device=grid.device)
    half_width = (relative_half_width * grid.center).clamp(min=_MIN_HALF_WIDTH)
    resonance_height = torch.log1p((2.2 * spacing * grid.width / half_width) ** 2)
    return cell + offsets.clamp(-room, room), resonance_height


def _extend_runs(reach: Tensor, is_wing: Tensor) -> Tensor:
    """Return the seeds, and the runs of ``is_wing`` that they explain, extended in proportion.

    ``reach`` is the number of cells that a seed's wings can raise, and zero in the other cells.
    A longer run is a knee or a lobe of the floor.
    """
    is_seed = reach > 0
    start, stop = _find_run_bounds(is_wing | is_seed)
    total = pad(reach.cumsum(-1), (1, 0))
    run_reach = total.gather(-1, stop) - total.gather(-1, start.minimum(stop))
    is_kept = run_reach >= (stop - start).clamp(min=1)
    margin = (_WING_FRACTION * (stop - start)).long()
    cell = torch.arange(is_seed.shape[-1], device=is_seed.device)
    covered_until = (stop + margin).where(is_kept, 0).cummax(-1).values
    covered_from = (start - margin).where(is_kept, len(cell)).flip(-1).cummin(-1).values.flip(-1)
    return (cell < covered_until) | (cell >= covered_from) | is_seed


def _find_run_bounds(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return, at each true value, the start and stop of its run. Elsewhere start exceeds stop."""
    index = torch.arange(mask.shape[-1], device=mask.device)
    start = (index + 1).where(~mask, 0).cummax(-1).values
    stop = index.where(~mask, len(index)).flip(-1).cummin(-1).values.flip(-1)
    return start, stop


class CellBridge:
    """Replaces each run of excess cells by a power law through the means on its two sides."""

    def __init__(self, has_excess: Tensor, log_gain: Tensor, grid: BaselineGrid) -> None:
        self._cells = row, cell = has_excess.nonzero().unbind(-1)
        if not len(row):
            return
        start, stop = (bound[row, cell] for bound in _find_run_bounds(has_excess))
        self._adjacent = torch.stack([start - 1, stop]).clamp_(0, len(grid.width) - 1)
        reach = (stop - start).clamp(min=_MIN_ANCHOR_CELLS)
        bounds = torch.stack([start - reach, start, stop, stop + reach]).clamp_(0, len(grid.width))
        self._bounds, self._weights = bounds.view(2, 2, -1), (~has_excess).double()
        self._counts = self._sum_sides(self._weights)
        log_index = grid.center.log()
        left, right = self._average_sides(log_index)
        fraction = (log_index[cell] - left) / (right - left)
        self._fraction = fraction.where(fraction.isfinite(), left.isnan().double())  # at an end
        self._gain_offset = log_gain[row, cell] - self._interpolate(log_gain)

    def replace_excess_cells(self, values: Tensor) -> Tensor:
        """Bridge ``values[row, cell]`` in place."""
        if len(self._cells[0]):
            bridge = self._interpolate(values) + self._gain_offset
            # A bridge across a bend would be too low, and make a line of the floor.
            bridge = bridge.maximum(values[self._cells[0], self._adjacent].amin(0) - _MAX_SAG)
            values[self._cells] = bridge.where(self._counts.any(0), values[self._cells])
        return values

    def _interpolate(self, values: Tensor) -> Tensor:
        left, right = self._average_sides(values).nan_to_num(0)
        return left.lerp(right, self._fraction)

    def _average_sides(self, values: Tensor) -> Tensor:
        return self._sum_sides(self._weights * values) / self._counts

    def _sum_sides(self, values: Tensor) -> Tensor:
        return pad(values.cumsum(-1), (1, 0))[self._cells[0], self._bounds].diff(dim=1)[:, 0]
