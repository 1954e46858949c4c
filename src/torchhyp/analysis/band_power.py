"""The power of every bin as a function of time, reduced to a pyramid of block means.

All bins lie end to end in one tensor, longest first, so the number of operations does not depend on
their number. Single precision is ample for a test, and twice as fast.
"""

import functools
import itertools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, pad

from ..spectra.bins import MIN_POINTS_PER_BIN, Bins
from ..spectra.intervals import SampleIntervals

TIME_BLOCK_COUNT = 48  # of `BlockStatistics.relative_power`
_POOLING, _MIN_BLOCK_COUNT = 4, 3
# An interval this long, less some samples, has its flat part nearly where a whole row has.
_MIN_FULL_FRACTION, _MAX_SHORTFALL = 0.97, 48
_INDEX_MASK = 2**26 - 1  # the low bits of a block's mean, which carry its index through a reduction


class BlockStatistics(NamedTuple):
    """Statistics of power over its mean. ``[row, band, level]`` where not noted, NaN if absent.

    Attributes:
        mean_square: Of the single samples, ``[row, band]``.
        extremes: The highest and the lowest block mean, on a first axis.
        positions: Where those lie, as a fraction of the untapered time.
        log_deficit: −mean ln of the block means.
        relative_power: ``[row, band, time]``.
    """

    mean_square: Tensor
    extremes: Tensor
    positions: Tensor
    log_deficit: Tensor
    relative_power: Tensor


class BandTransform:
    """Takes the bins that are large enough to test back to time.

    Attributes:
        bin_indices: The bin of each band.
        lengths: The samples of each band, a power of two.
        block_counts: ``[band, level]``, NaN where a band is too short for the level.
    """

    def __init__(self, bins: Bins, taper: float) -> None:
        spans = [slice(*pair) for pair in itertools.pairwise(bins.offset_list)]
        sizes = [span.stop - span.start for span in spans]
        members = [index for index, size in enumerate(sizes) if size >= MIN_POINTS_PER_BIN]
        members.sort(key=lambda index: -sizes[index])
        self._spans, self._device = [spans[index] for index in members], bins.edges.device
        self.lengths = [1 << (sizes[index] - 1).bit_length() for index in members]
        self._starts = [0, *itertools.accumulate(self.lengths)]
        self._flat_lengths = [round(length * (1 - taper)) for length in self.lengths]
        self.bin_indices = self._as_tensor(members)

        # Each level holds the bands that are long enough, which come first.
        self._levels: list[list[int]] = []
        counts = self._flat_lengths
        while counts := [n // _POOLING for n in counts if n >= _MIN_BLOCK_COUNT * _POOLING]:
            self._levels.append(counts)
        offsets = [0, *itertools.accumulate(itertools.chain(*self._levels))]
        first_runs = [0, *itertools.accumulate(map(len, self._levels))]
        # A run is one band at one level. Absent ones point past the last, at a NaN.
        runs = [
            [
                first + band if band < len(level) else first_runs[-1]
                for first, level in zip(first_runs, self._levels, strict=False)
            ]
            for band in range(len(members))
        ]
        self._offsets, self._runs = self._as_tensor(offsets), self._as_tensor(runs)
        self.block_counts = self._arrange_runs(self._offsets.diff().double())

    def compute_power(self, coefficients: Tensor) -> Tensor:
        """Return the squared modulus in time of all bands of ``coefficients[row, frequency]``."""
        zeros = coefficients.new_zeros(1, 1).expand(len(coefficients), self.lengths[0])
        parts = []
        for span, length in zip(self._spans, self.lengths, strict=True):
            parts += [coefficients[:, span], zeros[:, : length - (span.stop - span.start)]]
        padded, start, series = torch.cat(parts, -1), 0, []
        for length, group in itertools.groupby(self.lengths):
            stop = start + length * len(list(group))
            bands = padded[:, start:stop].unflatten(-1, (-1, length))
            series.append(torch.fft.ifft(bands, norm="ortho").flatten(1))
            start = stop
        real, imaginary = torch.view_as_real(torch.cat(series, -1, out=padded)).unbind(-1)
        return real.square().addcmul_(imaginary, imaginary)

    def summarize_blocks(self, power: Tensor, intervals: SampleIntervals) -> BlockStatistics:
        """Reduce the result of `compute_power` over the time in which the window is 1."""
        flat = self._select_untapered(power, intervals)
        levels = [avg_pool1d(flat, _POOLING).double()]
        for counts in self._levels[1:]:
            levels.append(avg_pool1d(levels[-1][:, : _POOLING * sum(counts)], _POOLING))
        blocks, band_count = torch.cat(levels, -1).clamp_(min=1e-300), len(self.lengths)
        offsets = self._offsets.expand(len(blocks), -1).contiguous()

        def reduce_runs(values: Tensor, reduction: str, count: int | None = None) -> Tensor:
            bounds = offsets[:, : count and count + 1].contiguous()
            return torch.segment_reduce(values, reduction, offsets=bounds, axis=1, unsafe=True)

        mean = reduce_runs(levels[0], "mean", band_count)
        mean_square = reduce_runs(avg_pool1d(flat.square_(), _POOLING).double(), "mean", band_count)
        log_mean = self._arrange_runs(reduce_runs(blocks.log(), "mean"))
        timeline = blocks[:, self._timeline_indices].mean(-1)
        index = torch.arange(blocks.shape[-1], device=self._device)
        blocks.view(torch.int64).bitwise_and_(~_INDEX_MASK).bitwise_or_(index)
        extremes = torch.stack([reduce_runs(blocks, "max"), reduce_runs(blocks, "min")])
        positions = (extremes.view(torch.int64) & _INDEX_MASK) - self._offsets[:-1]
        return BlockStatistics(
            mean_square / mean**2,
            self._arrange_runs(extremes) / mean[..., None],
            (self._arrange_runs(positions.double()) + 0.5) / self.block_counts,
            mean.log()[..., None] - log_mean,
            timeline / mean[..., None],
        )

    def resample_power(self, power: Tensor, count: int) -> Tensor:
        """Return ``count`` means over the whole time, taper included, ``[row, band, count]``."""
        steps = torch.arange(count + 1, device=self._device)
        edges = (
            self._as_tensor(self._starts[:-1])[:, None]
            + self._as_tensor(self.lengths)[:, None] * steps // count
        )
        starts, stops = edges[:, :-1], edges[:, 1:].maximum(edges[:, :-1] + 1)
        sums = pad(power.cumsum(-1, dtype=torch.float64), (1, 0))
        return (sums[:, stops] - sums[:, starts]) / (stops - starts)

    def _select_untapered(self, power: Tensor, intervals: SampleIntervals) -> Tensor:
        """Slice the rows that have one full interval, and gather the others evenly."""
        fraction = intervals.max_stop / intervals.row_length
        parts = []
        for start, length, count in zip(
            self._starts, self.lengths, self._flat_lengths, strict=False
        ):
            first = start + max(0, round((fraction * length - count) / 2))
            parts.append(power[:, first : first + count])
        flat = torch.cat(parts, -1)
        is_full = intervals.max_stop > _MIN_FULL_FRACTION * intervals.row_length - _MAX_SHORTFALL
        if intervals.is_whole and is_full:
            return flat
        rows = ((intervals.sample_count < intervals.max_stop) | (not is_full)).nonzero().flatten()
        fractions, starts, lengths = self._flat_layout
        times = intervals.select_rows(rows).locate_flat_fractions(fractions)
        index = times.mul_(lengths / intervals.row_length).round_().minimum(lengths - 1).long()
        return flat.index_copy_(0, rows, power[rows].gather(-1, index.add_(starts)))

    @functools.cached_property
    def _flat_layout(self) -> tuple[Tensor, Tensor, Tensor]:
        """For each untapered sample: its fraction of its band, and the band's start and length."""
        counts = self._as_tensor(self._flat_lengths)
        band = torch.repeat_interleave(counts, output_size=sum(self._flat_lengths))
        rank = torch.arange(len(band), device=self._device) - (counts.cumsum(0) - counts)[band]
        starts, lengths = self._as_tensor(self._starts), self._as_tensor(self.lengths).double()
        return (rank.double() + 0.5) / counts[band], starts[band], lengths[band]

    @functools.cached_property
    def _timeline_indices(self) -> Tensor:
        """Two blocks for each time of `BlockStatistics.relative_power`, ``[band, time, 2]``."""
        level = (self.block_counts > 2 * TIME_BLOCK_COUNT).sum(-1, keepdim=True)
        run = self._runs.gather(-1, level)
        steps = torch.arange(2 * TIME_BLOCK_COUNT, device=self._device)
        index = self._offsets[run] + self._offsets.diff()[run] * steps // len(steps)
        return index.unflatten(-1, (-1, 2))

    def _arrange_runs(self, values: Tensor) -> Tensor:
        return pad(values, (0, 1), value=torch.nan)[..., self._runs]

    def _as_tensor(self, values: list) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._device)
