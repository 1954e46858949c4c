"""One pass over the whitened chunks, which collects all that the report needs of them."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..spectra.aggregation import SegmentPoints
from ..spectra.bins import Bins, BinsLike
from ..spectra.pipeline import WhiteningPipeline
from ..spectra.power import Power
from ..spectra.summary import Summary
from ..spectra.whitened_power import WhitenedPower
from .time_statistics import TimeStatistics, TimeStatisticsCollector


@dataclass(frozen=True)
class BinStatistics:
    """``series`` indexes the flattened batch, in which joint channels count as one.

    Attributes:
        power: One value for each frequency.
        is_line: The frequencies that lines affect, ``[series, frequency]``.
        series_with_lines: The indices of the series that have a line.
        floor_summary: Of the ``series_with_lines``, less the frequencies in ``is_line``.
    """

    pipeline: WhiteningPipeline
    power: WhitenedPower
    bins: Bins
    summary: Summary
    is_line: Tensor
    series_with_lines: Tensor
    floor_summary: Summary | None
    time: TimeStatistics

    def replace_points(self, power: WhitenedPower, points: WhitenedPower) -> Self:
        """Summarise other ``points``, which have one or more values for each frequency."""
        summary, *floor = _summarize_points(points, self.bins, self.is_line, self.series_with_lines)
        return replace(
            self, power=power, summary=summary, floor_summary=floor[0] if floor else None
        )


def collect_bin_statistics(pipeline: WhiteningPipeline, requested_bins: BinsLike) -> BinStatistics:
    grid, channel_count = pipeline.grid, pipeline.layout.channel_count
    bins = Bins.from_frequencies(grid.frequencies, requested_bins, grid.band, pipeline.bin_range)
    is_line = pipeline.spectrum.is_line
    assert is_line is not None
    if channel_count > 1:
        is_line = is_line.unflatten(0, (-1, channel_count)).any(1)
    series_with_lines = is_line.view(torch.uint8).amax(-1).nonzero().flatten()
    collector = TimeStatisticsCollector(pipeline, bins)
    summaries: list[Summary] = []

    def visit_points(points: SegmentPoints) -> None:
        collector.add_points(points)
        if pipeline.pools_segments:
            parts = _summarize_points(
                _pool_chunk(points, pipeline), bins, is_line, series_with_lines
            )
            summaries[:] = map(Summary.__add__, summaries, parts) if summaries else parts

    power = pipeline.aggregate_segments(visit_points)
    summary, *floor = summaries or _summarize_points(power, bins, is_line, series_with_lines)
    floor_summary = floor[0] if floor else None
    time = collector.build_statistics()
    return BinStatistics(
        pipeline, power, bins, summary, is_line, series_with_lines, floor_summary, time
    )


def _pool_chunk(points: SegmentPoints, pipeline: WhiteningPipeline) -> Power:
    """List a chunk's points by frequency and then by segment, with joint channels joined."""
    count, shape = pipeline.layout.channel_count, pipeline.layout.batch.batch_shape
    shape = shape[:-1] if pipeline.config.has_joint_channels else shape
    values = points.values.unflatten(1, (-1, count)).sum(2).movedim(0, -1).reshape(*shape, -1)
    mask = points.mask.unflatten(1, (-1, count)).all(2).movedim(0, -1).reshape(*shape, -1)
    frequencies = pipeline.grid.frequencies.repeat_interleave(len(points.values))
    inflation = pipeline.usage.inflation.view(*shape, count).mean(-1)
    return Power.from_validated(values, frequencies, 2 * count, mask, inflation)


def _summarize_points(
    points: Power, bins: Bins, is_line: Tensor, series_with_lines: Tensor
) -> list[Summary]:
    """Summarise all ``points``, and those of any ``series_with_lines`` that no line affects."""
    repeats = len(points.frequencies) // is_line.shape[-1]
    bins = bins if repeats == 1 else Bins(bins.edges, bins.offsets * repeats)
    if not len(series_with_lines):
        return [Summary.of(points, bins)]
    assert points.mask is not None
    values, mask = (tensor.reshape(len(is_line), -1) for tensor in (points.values, points.mask))
    is_floor = (
        mask[series_with_lines].unflatten(-1, (-1, repeats)) & ~is_line[series_with_lines, :, None]
    )
    floor = Power.from_validated(
        values if len(series_with_lines) == len(values) else values[series_with_lines],
        points.frequencies,
        points.dof,
        is_floor.flatten(1),
        points.inflation.flatten()[series_with_lines],
    )
    return [Summary.of(points, bins), Summary.of(floor, bins)]
