"""The line detector: narrow features that stand significantly above the baseline.

Its mask serves the floor's test, the tests in time and the level of each segment. Its list becomes
`Report.lines` and `PsdEstimate.lines`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..special.gamma_tail import compute_gamma_tail
from .baseline.grid import BaselineGrid
from .fourier import Periodogram
from .intervals import SampleIntervals

LINE_FALSE_ALARM_RATE = 0.02  # the probability that smooth Gaussian noise gives any line
_CANDIDATE_SIGMAS = 2.8  # on the cube-root scale: 1 point in 400
_WINDOW_RADII = (0, 2, 6)  # of the sums around a candidate that are tested
_MAIN_LOBE_RADIUS = 2
_FLANK_RADIUS = 10
_SECONDARY_CONTRAST = 14.0  # over the flanks' median, for a peak on the wing of a louder one


@dataclass(frozen=True)
class SpectralLines:
    """Lines sorted by row and index. Tensors are ``[line]``.

    Attributes:
        index: The Fourier index of the peak.
        position: The line's center, as a fractional Fourier index.
        width: Its full width at half maximum in Fourier indices, at least 1.
    """

    row: Tensor
    index: Tensor
    position: Tensor
    width: Tensor
    row_count: int

    def select(self, is_kept: Tensor) -> Self:
        kept = is_kept.nonzero().flatten()
        row, index, position, width = (
            column[kept] for column in (self.row, self.index, self.position, self.width)
        )
        return replace(self, row=row, index=index, position=position, width=width)

    @staticmethod
    def concatenate(chunks: Sequence["SpectralLines"]) -> "SpectralLines":
        columns, row_count = [], 0
        for chunk in chunks:
            columns.append((chunk.row + row_count, chunk.index, chunk.position, chunk.width))
            row_count += chunk.row_count
        row, index, position, width = map(torch.cat, zip(*columns, strict=True))
        return SpectralLines(row, index, position, width, row_count)


class CellContext(NamedTuple):
    """What the baseline knows of each cell, ``[row, cell]``."""

    log_variance: Tensor
    has_excess: Tensor
    is_resolved: Tensor


def detect_lines(
    ratio: Tensor, periodogram: Periodogram, cells: CellContext, grid: BaselineGrid
) -> tuple[SpectralLines, Tensor]:
    """Return the lines in ``ratio[row, index]``, and a mask of the frequencies that they affect.

    ``ratio`` is power over baseline, with mean 1 on the floor. The mask extends to where a line's
    leakage falls below 5% of the floor.
    """
    shape = periodogram.gamma_shape
    threshold = (1 - 1 / (9 * shape) + _CANDIDATE_SIGMAS / (3 * shape.sqrt())) ** 3
    row, index = (ratio > threshold).nonzero().unbind(-1)
    offsets = torch.arange(-_FLANK_RADIUS, _FLANK_RADIUS + 1, device=ratio.device)
    nearby = ratio[row[:, None], (index[:, None] + offsets).clamp_(0, ratio.shape[-1] - 1)]
    cell = grid.locate_cells(index)
    height, inflation = nearby[:, _FLANK_RADIUS], periodogram.intervals.inflation
    is_peak = height >= nearby.where(offsets.abs() <= _MAIN_LOBE_RADIUS, 0).amax(-1)
    is_peak &= cells.is_resolved[row, cell]

    radii = offsets.new_tensor(_WINDOW_RADII)
    is_inside = (offsets.abs()[:, None] <= radii).to(ratio.dtype)
    lengths = is_inside.sum(0)
    correlation = 1 + (inflation[row, None] - 1) * (1 - 1 / lengths)
    p_value = _compute_tail_probability(
        nearby @ is_inside / lengths,
        shape[row] * lengths / correlation,
        cells.log_variance[row, cell, None],
    ).amin(-1)
    p_value = p_value.fmin(_compute_cell_p_value(ratio, periodogram, cells, grid, (row, cell)))

    # Where lines are many, a marginal peak is likelier to be one too (Benjamini and Hochberg).
    level = LINE_FALSE_ALARM_RATE / (2 * ratio.shape[-1])
    is_distinct = is_peak & _has_contrast(nearby, offsets, periodogram.segment_count[row, 0])
    certain_count = torch.zeros_like(inflation).index_add_(
        0, row, (is_distinct & (p_value < level)).to(ratio.dtype)
    )
    kept = (is_peak & (p_value < level * (1 + certain_count[row]))).nonzero().flatten()
    row, index, height, is_distinct = row[kept], index[kept], height[kept], is_distinct[kept]

    if not len(row):
        lines = SpectralLines(row, index, height, height, len(ratio))
        return lines, torch.zeros_like(ratio, dtype=torch.bool)
    is_affected = _build_mask(row, index, height, periodogram.intervals, cells, grid, ratio.shape)
    return _measure_lines(ratio, is_affected, row, index, is_distinct), is_affected


def _compute_tail_probability(mean: Tensor, shape: Tensor, log_variance: Tensor) -> Tensor:
    """Return P(a gamma variable of mean 1 exceeds ``mean``), over a baseline with that error."""
    # An inverse-gamma error of the baseline turns the exponential tail into an F tail.
    uncertainty = shape * log_variance
    excess = torch.log1p(uncertainty * (mean - 1).clamp(min=0) / (1 + uncertainty)) / uncertainty
    return compute_gamma_tail(1 + excess, shape)


def _compute_cell_p_value(
    ratio: Tensor,
    periodogram: Periodogram,
    cells: CellContext,
    grid: BaselineGrid,
    index: tuple[Tensor, Tensor],
) -> Tensor:
    """Return the p-value of the mean of the excess cells at ``index``: for wide, weak lines."""
    row, cell = index
    means = grid.reduce_cells(ratio, lambda block, _: block.mean(-1))[index]
    shape = (periodogram.gamma_shape[:, 0] / periodogram.intervals.inflation)[row] * grid.width[
        cell
    ]
    p_value = _compute_tail_probability(means, shape, cells.log_variance[index])
    return p_value.where(cells.has_excess[index], math.nan)


def _has_contrast(nearby: Tensor, offsets: Tensor, segment_count: Tensor) -> Tensor:
    """Return whether each peak stands out from both its flanks, as a side lobe does not."""
    flank_length = _FLANK_RADIUS - _MAIN_LOBE_RADIUS
    flanks = torch.stack([nearby[:, :flank_length], nearby[:, -flank_length:]])
    contrast = _SECONDARY_CONTRAST ** (segment_count**-0.33)
    return nearby[:, _FLANK_RADIUS] > contrast * flanks.median(-1).values.amax(0)


def _build_mask(
    row: Tensor,
    index: Tensor,
    height: Tensor,
    intervals: SampleIntervals,
    cells: CellContext,
    grid: BaselineGrid,
    shape: torch.Size,
) -> Tensor:
    """Mark each peak's leakage, and each run of several excess cells that holds a peak."""
    radius = intervals.compute_leakage_radius(row, height).round().long()
    runs = SampleIntervals.from_mask(cells.has_excess)
    start, stop = index - radius, index + radius + 1
    if len(runs.row):
        cell = grid.locate_cells(index)
        run = runs.locate_intervals(row, cell)
        is_wide = cells.has_excess[row, cell] & (runs.lengths[run] > 1)
        start = start.minimum(grid.edges[runs.start[run]]).where(is_wide, start)
        stop = stop.maximum(grid.edges[runs.stop[run]]).where(is_wide, stop)
    start, stop = (bound.clamp(0, shape[-1]) for bound in (start, stop))
    return SampleIntervals(row, start, stop, shape[0], shape[1]).to_mask()


def _measure_lines(
    ratio: Tensor, is_affected: Tensor, row: Tensor, index: Tensor, is_distinct: Tensor
) -> SpectralLines:
    """Keep the distinct peaks and the highest of each region, and measure their excess power."""
    regions = SampleIntervals.from_mask(is_affected)
    region, height = regions.locate_intervals(row, index), ratio[row, index]
    highest = height.new_zeros(len(regions.row)).scatter_reduce_(0, region, height, "amax")
    kept = (is_distinct | (height == highest[region])).nonzero().flatten()
    row, index, region = row[kept], index[kept], region[kept]

    # Each point of a region belongs to the region's nearest line.
    is_shared = region[1:] == region[:-1]
    start, stop, midpoints = (
        regions.start[region],
        regions.stop[region],
        (index[1:] + index[:-1] + 1) // 2,
    )
    start[1:], stop[:-1] = (
        midpoints.where(is_shared, start[1:]),
        midpoints.where(is_shared, stop[:-1]),
    )
    line = torch.repeat_interleave(stop - start)
    point = torch.arange(len(line), device=line.device) + (stop - (stop - start).cumsum(0))[line]
    excess = ((ratio[row[line], point] - 1) / ratio[row, index][line]).clamp_(min=0)
    terms = torch.stack([excess, excess**2, excess**2 * point])
    total, square, moment = terms.new_zeros(3, len(row)).index_add_(1, line, terms)
    # For a Lorentzian line with exponential scatter, total²/square is π/2 times its full width.
    width = (2 / math.pi * total**2 / square).clamp(min=1)
    return SpectralLines(row, index, moment / square, width, len(ratio))
