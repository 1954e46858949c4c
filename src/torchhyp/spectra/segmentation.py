"""Stage 1 of `pipeline`: cut a `SeriesBatch` into segments, and read them in chunks.

A whole series is one segment. Segments that are fitted apart become a batch of whole series.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ..errors import InputError
from ..progress import track_progress
from ..tensors import iter_chunks
from .config import WhiteningConfig
from .gaps import find_invalid_rows, mark_gaps, mask_constant_runs, shorten_gaps
from .series_batch import MIN_SAMPLE_COUNT, SeriesBatch

MAX_FFT_LENGTH = 2**27  # which needs about 10 GB
# A longer series is taken in segments unless told otherwise: the longest that use most of the data.
_MAX_WHOLE_LENGTH, _MAX_AUTOMATIC_LENGTH, _MIN_AUTOMATIC_COVERAGE = 2**25, 2**21, 0.9


@dataclass(frozen=True)
class SegmentChunk:
    """Some segments of some series.

    Attributes:
        samples: ``[row, time]``, where the rows run over ``[segment, series]``.
        series: Which series of the flattened batch these are.
        starts: The first sample of each segment, ``[segment]``.
        is_usable: ``[segment, series]``. The other rows hold a placeholder.
    """

    samples: Tensor
    series: slice
    starts: Tensor
    is_usable: Tensor


@dataclass(frozen=True)
class SegmentLayout:
    """Where the segments of a batch lie.

    Attributes:
        runs: The first sample and the number of segments of each run of adjacent segments.
        combines_segments: Whether the segments of a series are pooled or joined in one fit.
        channel_count: The adjacent series that are one point's channels, and stay in one chunk.
        input_length: The samples in a series before its gaps were shortened.
        original_index: If gaps were shortened, each remaining sample's index before that.
        series_starts: For segments fitted apart, the first sample of each in the input.
        invalid_series: Why a series cannot be analysed, by its index in the flattened batch.
    """

    batch: SeriesBatch
    segment_length: int
    runs: list[tuple[int, int]]
    combines_segments: bool
    channel_count: int
    input_length: int
    original_index: Tensor | None = None
    series_starts: Tensor | None = None
    invalid_series: dict[int, str] = field(default_factory=dict)

    @property
    def segment_count(self) -> int:
        return sum(count for _, count in self.runs)

    def locate_in_input(self, series: Tensor, time: Tensor) -> Tensor:
        """Convert a fractional sample index of ``batch`` to one of the input."""
        if self.original_index is not None:
            index = time.nan_to_num().long().clamp(0, len(self.original_index) - 1)
            time = time + (self.original_index[index] - index)
        return time if self.series_starts is None else time + self.series_starts[series]

    def iter_chunks(self) -> Iterator[SegmentChunk]:
        """Yield the segments in order of time, a few at once, so that a file can be streamed."""
        batch, length = self.batch, self.segment_length
        with track_progress(self.segment_count * batch.series_count, "Transforming") as progress:
            for first, stop in self._iter_sample_ranges():
                samples = batch.read_rows(slice(first, stop))
                samples = mask_constant_runs(samples) if self.combines_segments else samples
                starts = torch.arange(first, stop, length, device=batch.device)
                for series in self._iter_series_slices():
                    rows = samples[series].unflatten(-1, (-1, length)).transpose(0, 1).flatten(0, 1)
                    is_usable = self._find_usable_rows(rows, series)
                    if self.combines_segments or self.invalid_series:
                        rows = _replace_unusable_rows(rows, is_usable)
                    yield SegmentChunk(rows, series, starts, is_usable.view(len(starts), -1))
                    progress.update(len(rows))

    def _iter_sample_ranges(self) -> Iterator[tuple[int, int]]:
        length = self.segment_length
        for start, count in self.runs:
            for segments in iter_chunks(count, self.batch.series_count * length, self.batch.device):
                yield start + segments.start * length, start + segments.stop * length

    def _iter_series_slices(self) -> Iterator[slice]:
        size = self.batch.series_count if self.combines_segments else self.channel_count
        group_count = self.batch.series_count // size
        for groups in iter_chunks(
            group_count, size * self.segment_length, self.batch.device, retain_heap=True
        ):
            yield slice(groups.start * size, groups.stop * size)

    def _find_usable_rows(self, rows: Tensor, series: slice) -> Tensor:
        if self.combines_segments:
            spread = rows.amax(-1) - rows.amin(-1)
            return (spread > 0) & spread.isfinite()
        is_usable = [index not in self.invalid_series for index in range(series.start, series.stop)]
        return torch.tensor(is_usable, device=rows.device)


def plan_segments(batch: SeriesBatch, config: WhiteningConfig) -> SegmentLayout:
    """Lay out the segments that ``config`` asks for."""
    if config.has_joint_channels and not batch.batch_shape:
        raise InputError("to take channels jointly, the series must be [..., channel, time]")
    channel_count = batch.batch_shape[-1] if config.has_joint_channels else 1
    duration = config.segment_duration
    if duration is None and batch.sample_count <= _MAX_WHOLE_LENGTH:
        return _plan_whole_series(batch, channel_count)
    length = None if duration is None else compute_segment_length(batch, duration)
    if length and config.segments == "apart":
        return _plan_separate_segments(batch, length, channel_count, config.has_joint_channels)
    bounds = _find_data_intervals(batch)
    length = length or _choose_segment_length([stop - start for start, stop in bounds])
    runs = [(start, (stop - start) // length) for start, stop in bounds if stop - start >= length]
    if not runs:
        longest = max((stop - start for start, stop in bounds), default=0) / batch.sample_rate
        raise InputError(f"no segment fits between the gaps: the longest interval is {longest:g} s")
    return SegmentLayout(batch, length, runs, True, channel_count, batch.sample_count)


def compute_segment_length(batch: SeriesBatch, segment_duration: float) -> int:
    length = round(segment_duration * batch.sample_rate) if 0 < segment_duration < math.inf else 0
    if not MIN_SAMPLE_COUNT <= length <= (maximum := min(MAX_FFT_LENGTH, batch.sample_count)):
        raise InputError(
            f"segment_duration={segment_duration:g} gives a segment of {length:,} samples, which "
            f"must have from {MIN_SAMPLE_COUNT} to {maximum:,}",
            parameters=("segment_duration",),
        )
    return length


def _choose_segment_length(interval_lengths: list[int]) -> int:
    length, needed = _MAX_AUTOMATIC_LENGTH, _MIN_AUTOMATIC_COVERAGE * sum(interval_lengths)
    while length > MIN_SAMPLE_COUNT and sum(n - n % length for n in interval_lengths) < needed:
        length //= 2
    return length


def _plan_separate_segments(
    batch: SeriesBatch, length: int, channel_count: int, has_joint_channels: bool
) -> SegmentLayout:
    values = batch.read_rows().view(*batch.batch_shape, -1).unfold(-1, length, length)
    starts = length * torch.arange(values.shape[-2], device=batch.device).expand(values.shape[:-1])
    if has_joint_channels:
        values, starts = values.transpose(-2, -3), starts.mT
    layout = _plan_whole_series(replace(batch, values=values), channel_count)
    return replace(layout, series_starts=starts.flatten())


def _plan_whole_series(batch: SeriesBatch, channel_count: int) -> SegmentLayout:
    rows, invalid_series = mark_gaps(batch.read_rows(), channel_count)
    if len(invalid_series) == len(rows):
        raise InputError(invalid_series[0])
    rows, original_index = shorten_gaps(rows)
    return SegmentLayout(
        replace(batch, values=rows.view(*batch.batch_shape, -1)),
        segment_length=rows.shape[-1],
        runs=[(0, 1)],
        combines_segments=False,
        channel_count=channel_count,
        input_length=batch.sample_count,
        original_index=original_index,
        invalid_series=invalid_series,
    )


def _find_data_intervals(batch: SeriesBatch) -> list[tuple[int, int]]:
    """Return the start and stop of each interval in which some series has data."""
    changes, previous = [], torch.zeros(1, dtype=torch.bool, device=batch.device)
    for chunk in iter_chunks(batch.sample_count, batch.series_count, batch.device):
        rows = batch.read_rows(chunk)
        if not rows.nansum().isfinite() and rows.isinf().any(-1).all():
            offset = f" after {chunk.start}" if chunk.start else ""
            raise InputError(find_invalid_rows(rows)[0] + offset)
        has_data = ~mask_constant_runs(rows).isnan().amin(0)
        changes += (has_data.diff(prepend=previous).nonzero().flatten() + chunk.start).tolist()
        previous = has_data[-1:]
    return list(zip(changes[::2], [*changes[1::2], batch.sample_count], strict=False))


def _replace_unusable_rows(rows: Tensor, is_usable: Tensor) -> Tensor:
    """Put a distinct chirp in each unusable row, so that the rest of the chunk can proceed."""
    index = (~is_usable).nonzero()
    if not len(index):
        return rows
    time = torch.arange(rows.shape[-1], dtype=rows.dtype, device=rows.device)
    return rows.index_put((index.flatten(),), torch.sin((1 + index) * time**2))
