"""Which samples and segments of each series enter the fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..errors import InputError
from .conditioning import MAX_CUT_FRACTION, ConditionedChunk
from .config import WhiteningConfig
from .gaps import find_invalid_rows
from .segmentation import SegmentChunk, SegmentLayout
from .transients import Transients

# Segments with a transient are dropped while they are this few, which keeps all windows alike.
_MAX_DROPPED_FRACTION = 0.05


class ChunkUsage(NamedTuple):
    """What conditioning did to a chunk. Tensors are ``[segment, series]``.

    Attributes:
        starts: The sample of the layout's batch at which each conditioned row starts.
        transients: In samples of the layout's batch. ``row`` is the series.
    """

    is_usable: Tensor
    has_transient: Tensor
    has_uncut_transient: Tensor
    is_heavy_tailed: Tensor
    sample_count: Tensor
    inflation: Tensor
    starts: Tensor
    transients: Transients

    @classmethod
    def from_chunk(
        cls, segments: SegmentChunk, conditioned: ConditionedChunk, channel_count: int
    ) -> Self:
        """Joint channels are usable, or hold a transient, together."""
        intervals, transients = conditioned.intervals, conditioned.transients
        shape = segments.is_usable.shape
        has_transient = torch.zeros_like(conditioned.is_cut).index_fill_(0, transients.row, True)
        masks = torch.stack(
            [~segments.is_usable.flatten(), has_transient, has_transient & ~conditioned.is_cut]
        )
        masks = masks.view(3, -1, channel_count).any(-1, keepdim=True).expand(-1, -1, channel_count)
        is_invalid, has_transient, has_uncut_transient = masks.reshape(3, *shape)
        # The samples that prime the filter at the start of each interval are used too.
        sample_count = intervals.sum_by_row(intervals.lengths + conditioned.filter_order)
        starts = (segments.starts + conditioned.filter_order)[:, None].expand(shape)
        series_index = segments.series.start + transients.row % shape[1]
        return cls(
            ~is_invalid,
            has_transient,
            has_uncut_transient,
            conditioned.is_heavy_tailed.view(shape),
            sample_count.view(shape),
            intervals.inflation.view(shape),
            starts,
            transients.shift_times(starts.flatten()[transients.row])._replace(row=series_index),
        )


@dataclass(frozen=True)
class DataUsage:
    """Tensors are ``[series]`` unless noted.

    Attributes:
        is_fitted: Whether a segment enters the fit, ``[segment, series]``.
        starts: See `ChunkUsage`.
        used_fraction: Of the input's samples.
        inflation: The factor by which the window raises the variance of a bin's mean.
        is_cut: Whether the series' transients were kept out of the fit.
        is_heavy_tailed: Whether the bulk of its samples has heavy tails.
        transients: In seconds from the input's first sample, and Hz. ``row`` is the series.
        invalid_series: Why a series could not be used, by its index.
    """

    is_fitted: Tensor
    starts: Tensor
    used_fraction: Tensor
    inflation: Tensor
    is_cut: Tensor
    is_heavy_tailed: Tensor
    transients: Transients
    invalid_series: dict[int, str]


def summarize_usage(
    chunks: Sequence[ChunkUsage], layout: SegmentLayout, config: WhiteningConfig
) -> DataUsage:
    """Join the records of all ``chunks``, and select the segments to fit."""
    *columns, transient_chunks = zip(*chunks, strict=True)
    usage = ChunkUsage._make(
        [
            *(torch.cat(column, 0 if layout.combines_segments else 1) for column in columns),
            Transients.concatenate(transient_chunks, chunks[0].inflation),
        ]
    )
    is_fitted, invalid_series = usage.is_usable, layout.invalid_series
    if layout.combines_segments:
        is_fitted = _select_segments(usage) if config.transients == "cut" else is_fitted
        invalid_series = _diagnose_empty_series(layout, is_fitted)
    if config.segments == "joint":  # one dof serves the batch, so all series use the same segments
        is_fitted = is_fitted[:, is_fitted.any(0)].all(1, keepdim=True).expand_as(is_fitted)
        if not is_fitted.any():
            raise InputError("no segment is clean in every series, as joint segments need")

    transients = usage.transients
    if len(transients.row):
        row = transients.row
        transients = transients.map_times(lambda time: layout.locate_in_input(row, time))
    return DataUsage(
        is_fitted,
        usage.starts,
        (usage.sample_count * is_fitted).sum(0) / layout.input_length,
        usage.inflation.median(0).values,
        usage.has_transient.any(0) & ~(usage.has_uncut_transient & is_fitted).any(0),
        2 * (usage.is_heavy_tailed & is_fitted).sum(0) > is_fitted.sum(0),
        transients.shift_times(0, scale=1 / layout.batch.sample_rate),
        invalid_series,
    )


def _select_segments(usage: ChunkUsage) -> Tensor:
    """Drop the segments with any transient if they are few, or else those with an uncut one."""
    is_fitted, usable_count = usage.is_usable, usage.is_usable.sum(0)
    for is_affected, limit in (
        (usage.has_uncut_transient, MAX_CUT_FRACTION),
        (usage.has_transient, _MAX_DROPPED_FRACTION),
    ):
        remaining = usage.is_usable & ~is_affected
        is_fitted = remaining.where(remaining.sum(0) >= (1 - limit) * usable_count, is_fitted)
    return is_fitted


def _diagnose_empty_series(layout: SegmentLayout, is_fitted: Tensor) -> dict[int, str]:
    """Return the reason for each series with no fitted segment. Raise if that is all of them."""
    empty_series = (~is_fitted.any(0)).nonzero().flatten().tolist()
    if not empty_series:
        return {}
    start = layout.runs[0][0]
    reasons = find_invalid_rows(layout.batch.read_rows(slice(start, start + layout.segment_length)))
    reasons = {index: reasons.get(index, "no segment is free of gaps") for index in empty_series}
    if len(reasons) == layout.batch.series_count:
        raise InputError(reasons[0])
    return reasons
