"""Contiguous intervals of a batch of series, and the window that tapers each one separately."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..numerics.leakage import TAPER_FRACTION
from ..numerics.windows import compute_taper_ramp

MIN_INTERVAL_LENGTH = 24
_NEGLIGIBLE_LEAKAGE = 0.05


@dataclass(frozen=True)
class SampleIntervals:
    """Sorted intervals [``start``, ``stop``) in ``row_count`` rows of ``row_length`` samples.

    Attributes:
        is_whole: Every row is one interval, and the same one, which allows faster paths.
    """

    row: Tensor
    start: Tensor
    stop: Tensor
    row_count: int
    row_length: int
    taper: float = TAPER_FRACTION
    is_whole: bool = False

    @classmethod
    def from_mask(cls, mask: Tensor) -> Self:
        """Return the runs of true values in each row of ``mask``."""
        row, index = pad(mask, (1, 1)).diff().nonzero().unbind(-1)
        return cls(row[::2], index[::2], index[1::2], len(mask), mask.shape[-1])

    @classmethod
    def from_whole_rows(cls, like: Tensor) -> Self:
        row = torch.arange(len(like), device=like.device)
        start, stop = torch.zeros_like(row), torch.full_like(row, like.shape[-1])
        return cls(row, start, stop, len(like), like.shape[-1], is_whole=True)

    @staticmethod
    def concatenate(chunks: Sequence["SampleIntervals"]) -> "SampleIntervals":
        rows, row_count = [], 0
        for chunk in chunks:
            rows.append(chunk.row + row_count)
            row_count += chunk.row_count
        start = torch.cat([chunk.start for chunk in chunks])
        stop = torch.cat([chunk.stop for chunk in chunks])
        is_whole = all(chunk.is_whole for chunk in chunks)
        return replace(
            chunks[0],
            row=torch.cat(rows),
            start=start,
            stop=stop,
            row_count=row_count,
            is_whole=is_whole,
        )

    def select(self, is_kept: Tensor) -> Self:
        index = is_kept.nonzero().flatten()
        return replace(self, row=self.row[index], start=self.start[index], stop=self.stop[index])

    def select_rows(self, rows: slice | Tensor) -> Self:
        """Return the intervals of some ``rows``, which must be in increasing order."""
        if isinstance(rows, slice) and rows.indices(self.row_count)[:2] == (0, self.row_count):
            return self
        new_rows = torch.full((self.row_count,), -1, device=self.row.device)
        row_count = len(new_rows[rows])
        new_rows[rows] = torch.arange(row_count, device=self.row.device)
        if self.is_whole:
            return replace(
                self,
                row=new_rows[rows],
                start=self.start[rows],
                stop=self.stop[rows],
                row_count=row_count,
            )
        renumbered = replace(self, row=new_rows[self.row], row_count=row_count)
        return renumbered.select(renumbered.row >= 0)

    def drop_short_intervals(self) -> Self:
        """Drop the intervals so short that their leakage would contaminate the others."""
        minimum = (self.typical_length[self.row] / 8).clamp(min=MIN_INTERVAL_LENGTH)
        return self.select(self.lengths >= minimum)

    def to_mask(self) -> Tensor:
        """Invert `from_mask`. The intervals may overlap."""
        dtype = torch.int8 if len(self.row) < 128 else torch.int32  # it holds the overlap count
        steps = self.row.new_zeros(self.row_count, self.row_length + 1, dtype=dtype)
        for index, step in ((self.start, 1), (self.stop, -1)):
            steps.index_put_((self.row, index), steps.new_tensor(step), accumulate=True)
        return steps.cumsum(-1, dtype=dtype)[:, :-1] > 0

    def locate_ranks(self, rank: Tensor) -> Tensor:
        """Return the index of the sample that ``rank[row, k]`` others of its row precede."""
        lengths = self.stop - self.start
        ends, row_totals = lengths.cumsum(0), self.sum_by_row(lengths)
        position = rank.long() + (row_totals.cumsum(0) - row_totals)[:, None]
        shifts = pad(self.stop - ends, (0, 1))  # a row may have no interval
        return position + shifts[torch.searchsorted(ends, position, right=True)]

    def locate_intervals(self, row: Tensor, index: Tensor) -> Tensor:
        """Return the last interval that starts at or before each sample, which may hold it."""
        starts, positions = self.row * self.row_length + self.start, row * self.row_length + index
        return (torch.searchsorted(starts, positions, right=True) - 1).clamp_(min=0)

    def expand_values(self, values: Tensor, buffer: Tensor) -> Tensor:
        """Give each sample the value of its interval, in ``buffer[row, row_length + 1]``."""
        ends = torch.stack([self.start, self.stop], -1) + self.row[:, None] * (self.row_length + 1)
        buffer.zero_().put_(ends, values[:, None] * values.new_tensor([1, -1]), accumulate=True)
        return buffer.cumsum_(-1)[:, :-1]

    def sum_by_row(self, values: Tensor) -> Tensor:
        """Sum ``values[interval]`` over each row."""
        return values.new_zeros(self.row_count).index_add_(0, self.row, values)

    @functools.cached_property
    def lengths(self) -> Tensor:
        return (self.stop - self.start).double()

    @functools.cached_property
    def sample_count(self) -> Tensor:
        return self.sum_by_row(self.lengths)

    @functools.cached_property
    def flat_sample_count(self) -> Tensor:
        """The samples of each row at which the window is 1."""
        return self.sum_by_row(self.lengths - 2 * self.ramp_lengths)

    @functools.cached_property
    def max_stop(self) -> int:
        return int(self.stop.max())

    @functools.cached_property
    def typical_length(self) -> Tensor:
        """The mean over a row's samples of the length of their interval."""
        return self.sum_by_row(self.lengths**2) / self.sample_count

    @functools.cached_property
    def ramp_lengths(self) -> Tensor:
        return (self.lengths * (self.taper / 2)).long()

    @functools.cached_property
    def window_power(self) -> Tensor:
        """Σw² in each row."""
        return self.sum_by_row(self.lengths - self.ramp_lengths * (5 / 4))

    @functools.cached_property
    def inflation(self) -> Tensor:
        """The factor by which the window raises the variance of a band's mean power, by row."""
        fourth_power = self.sum_by_row(self.lengths - self.ramp_lengths * (93 / 64))
        return self.row_length * fourth_power / self.window_power**2

    @functools.cached_property
    def far_leakage(self) -> Tensor:
        """By row, the c for which a line leaks c/d⁶ of its power to a frequency d indices away."""
        kernel = 1 / (2 * math.pi**2 * TAPER_FRACTION**4 * (1 - 5 * TAPER_FRACTION / 8))
        return kernel * self.sum_by_row((self.row_length / self.lengths) ** 4)

    def compute_leakage_radius(self, row: Tensor, height: Tensor) -> Tensor:
        """Return how many indices away a line of ``height`` floors leaks less than 5% of one."""
        far_radius = (2 * self.far_leakage[row] * height / _NEGLIGIBLE_LEAKAGE) ** (1 / 6)
        # Closer in, each interval leaks as a rectangular window does.
        interval_count = (self.sample_count / self.typical_length)[row]
        near_radius = (interval_count * height / (2 * _NEGLIGIBLE_LEAKAGE)).sqrt() / math.pi
        return far_radius.minimum(near_radius).clamp(min=2)

    def apply_taper(self, series: Tensor) -> None:
        """Taper both ends of every interval, in place."""
        ramp_lengths = self.ramp_lengths
        if self.is_whole:
            stop = self.max_stop
            length = int(stop * (self.taper / 2))
            index = torch.arange(length, dtype=series.dtype, device=series.device)
            ramp = compute_taper_ramp(index, length)
            series[:, :length] *= ramp
            series[:, stop - length : stop] *= ramp.flip(0)
            return
        interval_index = torch.repeat_interleave(ramp_lengths)
        index = torch.arange(len(interval_index), device=series.device)
        index -= (ramp_lengths.cumsum(0) - ramp_lengths)[interval_index]
        ramp = compute_taper_ramp(index.double(), ramp_lengths[interval_index])
        row = self.row[interval_index]
        series[row, self.start[interval_index] + index] *= ramp
        series[row, self.stop[interval_index] - 1 - index] *= ramp

    def locate_flat_fractions(self, fractions: Tensor) -> Tensor:
        """Return where each row has passed ``fractions`` of its untapered samples, ``[row, k]``."""
        flat = replace(
            self, start=self.start + self.ramp_lengths, stop=self.stop - self.ramp_lengths
        )
        rank = self.flat_sample_count[:, None] * fractions
        return flat.locate_ranks(rank) + rank.frac()
