"""Cells: rectangles of frequencies and segments, and their adaptive refinement.

The data are divided, point by point, by a pilot PSD near the posterior's mode. The only
approximation is then that δ = ln(PSD / pilot) is constant in a cell. A factor that the two have in
common, such as a TDI null, cancels exactly. The error of ln L is Σ sᵢ·(δᵢ − δ_cell) to first order,
where sᵢ is a point's score, so its variance is Σ sᵢ²·(δᵢ − δ_cell)². Refinement bounds that sum.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...spectra.bins import Bins

MAX_CELL_COUNT = 8192
_ERROR_TOLERANCE = 0.02  # the RMS error of ln L, one posterior standard deviation from the pilot
_MAX_REFINEMENTS = 40
_FREQUENCY_PROBES = ((0.0, 0.06), (0.21, 0.4243), (0.77, 0.4557), (1 - 1e-9, 0.06))
_MAX_TIME_PROBES, _GOLDEN_FRACTION = 32, (5**0.5 - 1) / 2
# Where the model does not fit, scores have a mean, and the errors of about this many cells add up.
_COHERENT_CELL_COUNT = 100
_FEATURE_TOLERANCE, _MAX_FEATURE_EDGES = 0.3, 256

type LogRatio = Callable[[Tensor], Tensor]
"""Maps indices ``[2, point]`` of frequency and segment to δ ``[probe, *batch, channel, point]``."""


class CellLayout(NamedTuple):
    """Half-open ranges of indices, ``[2, cell]``: the frequencies, and then the segments."""

    starts: Tensor
    stops: Tensor

    @classmethod
    def from_edges(cls, frequency_edges: Tensor, segment_edges: Tensor) -> "CellLayout":
        edges = frequency_edges.unique(), segment_edges.unique()
        starts = torch.cartesian_prod(*(axis[:-1] for axis in edges))
        return cls(starts.T, torch.cartesian_prod(*(axis[1:] for axis in edges)).T)

    @property
    def cell_count(self) -> int:
        return self.starts.shape[-1]

    @property
    def centers(self) -> Tensor:
        """The point at which the PSD is evaluated for each cell, ``[2, cell]``."""
        return ((self.starts + self.stops - 1) // 2).contiguous()

    def gather_points(self, *tensors: Tensor) -> tuple[Bins, list[Tensor]]:
        """Return the cells as bins, and each ``[..., frequency, segment]`` in their order."""
        segment_count, extents = tensors[0].shape[-1], self.stops - self.starts
        offsets = pad(extents.prod(0).cumsum(0), (1, 0))
        bins, flat = Bins(offsets.double(), offsets), [tensor.flatten(-2) for tensor in tensors]
        if (extents[1] == segment_count).all():
            return bins, flat
        cell = bins.get_bin_indices(bins.span)
        position = torch.arange(len(cell), device=cell.device) - offsets[cell]
        width = extents[1][cell]
        first = (self.starts[0] * segment_count + self.starts[1])[cell]
        order = first + position + position // width * (segment_count - width)
        return bins, [tensor[..., order] for tensor in flat]

    def sum_cells(self, table: Tensor) -> Tensor:
        """Return the sums ``[..., cell]`` from a table of `accumulate_table_`."""

        def look_up(frequency_stop: Tensor, segment_stop: Tensor) -> Tensor:
            sums = table[..., frequency_stop - 1, segment_stop - 1]
            return sums.where((frequency_stop > 0) & (segment_stop > 0), 0)

        (low, first), (high, last) = self.starts, self.stops
        return (
            look_up(high, last) - look_up(low, last) - (look_up(high, first) - look_up(low, first))
        )


def accumulate_table_(values: Tensor) -> Tensor:
    """Turn ``values[..., frequency, segment]`` into their summed-area table, in place."""
    values.cumsum_(-2)
    return values.cumsum_(-1) if values.shape[-1] > 1 else values


def build_regular_edges(frequencies: Tensor, bands: Bins, count: int) -> Tensor:
    """Return the indices of the bands' edges, ``count`` edges even in ln f, and some even in f."""
    lowest = frequencies[int(torch.searchsorted(frequencies, 0.0, right=True))]
    fractions = torch.arange(count, device=frequencies.device).double() / count
    by_logarithm = torch.searchsorted(frequencies, lowest * (frequencies[-1] / lowest) ** fractions)
    return torch.cat([bands.offsets, by_logarithm, (fractions[::4] * len(frequencies)).long()])


def find_feature_edges(log_ratio: Tensor) -> Tensor:
    """Return edges that resolve the lines and steps in ``log_ratio[row, frequency]``.

    Their density is the square root of the curvature, so smooth parts get almost none.
    """
    log_ratio = log_ratio.nan_to_num(0, 0, 0)
    scale = log_ratio.abs().amax(-1, keepdim=True).clamp(min=1e-3) * _FEATURE_TOLERANCE**2
    density = log_ratio.diff(n=2).abs_().div_(scale).amax(0).sqrt_().clamp_(max=1)
    position = pad(density, (1, 0)).cumsum_(0)
    total = float(position[-1])
    levels = torch.arange(0.5, total + 0.5, max(1, total / _MAX_FEATURE_EDGES), device=scale.device)
    return torch.searchsorted(position, levels.double())


def refine_cells(
    cells: CellLayout, compute_log_ratio: LogRatio, score_table: Tensor, dof: int
) -> tuple[CellLayout, Tensor]:
    """Halve cells until the estimated error of ln L meets the tolerance in every batch element.

    Args:
        cells: The initial cells.
        compute_log_ratio: δ at parameter values that span the posterior.
        score_table: Summed-area tables of the scores and their squares, ``[2, *batch, ...]``.
        dof: Real dimensions per point.

    Returns:
        The cells in order of frequency, and the estimated RMS error of ln L, ``[*batch]``.
    """
    squared_norm = None
    kept = CellLayout(cells.starts[:, :0], cells.stops[:, :0])
    variances = score_table.new_zeros(*score_table.shape[1:-3], 2, 0)
    for iteration in range(_MAX_REFINEMENTS + 1):
        scores, weights = cells.sum_cells(score_table)
        center, mean, mean_square = _probe_cells(cells, compute_log_ratio)
        if squared_norm is None:  # scales each probe to one standard deviation, if it is further
            information = weights.minimum((cells.stops - cells.starts).prod(0) * (dof / 2))
            squared_norm = (
                (information * center.square()).sum((-2, -1)).clamp(min=1)[..., None, None]
            )
        coherent = _COHERENT_CELL_COUNT * (scores.square() - 4 * weights).clamp(min=0)
        terms = weights.clamp(min=0)[..., None, :] * mean_square
        terms.addcmul_(coherent[..., None, :], mean.square())
        new_variances = (terms.sum(-3) / squared_norm).mean(0)
        variances = torch.cat([variances, new_variances.nan_to_num(0, 0, 0)], -1)
        cells = CellLayout(*(torch.cat(pair, -1) for pair in zip(kept, cells, strict=True)))

        total = variances.sum((-2, -1), keepdim=True)
        excess = variances.where(total > _ERROR_TOLERANCE**2, 0) / total.clamp(min=1e-300)
        fraction, axis = excess.reshape(-1, 2, cells.cell_count).amax(0).max(0)
        # Halving removes 3/4 of a cell's variance, so only the cells above the average gain much.
        threshold = fraction.sum() / cells.cell_count
        is_split = (fraction >= threshold * (1 - 1e-9)) & (fraction > 0)
        split_count = int(is_split.sum())
        is_full = cells.cell_count + split_count > MAX_CELL_COUNT or iteration == _MAX_REFINEMENTS
        if split_count == 0 or is_full:
            break
        kept = CellLayout(cells.starts[:, ~is_split], cells.stops[:, ~is_split])
        variances = variances[..., ~is_split]
        cells = _halve_cells(cells.starts[:, is_split], cells.stops[:, is_split], axis[is_split])
    order = cells.starts[0].argsort(stable=True)
    return CellLayout(cells.starts[:, order], cells.stops[:, order]), total[..., 0, 0].sqrt()


def _probe_cells(cells: CellLayout, compute_log_ratio: LogRatio) -> tuple[Tensor, Tensor, Tensor]:
    """Return δ at the centers, and the moments of its deviation by axis, ``[..., 2, cell]``."""
    centers, extents = cells.centers, cells.stops - cells.starts
    center = compute_log_ratio(centers).nan_to_num(0, 0, 0)
    mean, mean_square = center.new_zeros(2, *center.shape[:-1], 2, cells.cell_count)
    for axis, extent in enumerate(extents.amax(-1).tolist()):
        for fraction, weight in _list_probes(axis, extent):
            indices = centers.clone()
            indices[axis] = cells.starts[axis] + (fraction * extents[axis].double()).long()
            deviation = (compute_log_ratio(indices) - center).nan_to_num_(0, 0, 0)
            mean[..., axis, :].add_(deviation, alpha=weight)
            mean_square[..., axis, :].addcmul_(deviation, deviation, value=weight)
    return center, mean, mean_square


def _list_probes(axis: int, extent: int) -> Sequence[tuple[float, float]]:
    """Return fractions of a cell and their weights, for cells of up to ``extent`` points."""
    if extent == 1:
        return ()
    if axis == 0:
        return _FREQUENCY_PROBES
    # A function of time is often periodic, and would alias on a regular subset of the segments.
    count = min(extent, _MAX_TIME_PROBES)
    return [((k + (k + 1) * _GOLDEN_FRACTION % 1) / count, 1 / count) for k in range(count)]


def _halve_cells(starts: Tensor, stops: Tensor, axis: Tensor) -> CellLayout:
    is_split_axis = torch.arange(2, device=axis.device)[:, None] == axis
    middles = (starts + stops) // 2
    return CellLayout(
        torch.cat([starts, middles.where(is_split_axis, starts)], -1),
        torch.cat([middles.where(is_split_axis, stops), stops], -1),
    )
