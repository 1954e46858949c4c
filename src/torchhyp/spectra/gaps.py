"""Gaps: runs of NaN or of a held value. This marks them, checks what is left, and shortens them.

`conditioning` then filters and tapers each contiguous interval separately.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..tensors import allocate_buffer
from .intervals import MIN_INTERVAL_LENGTH, SampleIntervals
from .series_batch import MIN_SAMPLE_COUNT

_MAX_MAGNITUDE = 1e120  # of samples whose PSD float64 can hold, with a margin
_MAX_GAP_FRACTION = 0.25  # of the data's length; longer gaps add only zeros to the transform
_MIN_RAW_LENGTH = (
    MIN_INTERVAL_LENGTH + 16
)  # of an interval, including the prewhitening filter's order
_MIN_RUN_LENGTH = 8
# A constant run is a gap if few runs come near its length, as they would in quantised data.
_RUN_LENGTH_RATIO, _MAX_COMPARABLE_FRACTION = 12, 0.03
_BUCKETS_PER_OCTAVE = 4


def mark_gaps(rows: Tensor, channel_count: int = 1) -> tuple[Tensor, dict[int, str]]:
    """Return ``rows[series, time]`` with NaN in every gap, and why any row cannot be analysed.

    A gap in one of ``channel_count`` adjacent rows is a gap in all.
    """
    marked, invalid_rows = mask_constant_runs(rows), find_invalid_rows(rows)
    if channel_count > 1 and marked.sum().isnan():
        points = marked.unflatten(0, (-1, channel_count))
        marked = points.masked_fill(points.isnan().any(1, keepdim=True), math.nan).flatten(0, 1)
    return marked, invalid_rows if marked is rows else find_invalid_rows(marked) | invalid_rows


def mask_constant_runs(rows: Tensor) -> Tensor:
    """Return ``rows[series, time]`` with NaN in constant runs too long for quantisation."""
    subsample = rows[:, :: _MIN_RUN_LENGTH // 2]
    if not (subsample[:, 1:] == subsample[:, :-1]).any():
        return rows
    repeats = SampleIntervals.from_mask(rows[:, 1:] == rows[:, :-1])
    runs = replace(repeats, stop=repeats.stop + 1, row_length=rows.shape[-1])
    run_count = (~rows.isnan()).sum(-1) - repeats.sample_count

    def find_buckets(lengths: Tensor) -> Tensor:
        return (_BUCKETS_PER_OCTAVE * lengths.clamp(min=1).log2()).long()

    counts = rows.new_zeros(len(rows), 64 * _BUCKETS_PER_OCTAVE)
    counts.index_put_((runs.row, find_buckets(runs.lengths)), rows.new_ones(()), accumulate=True)
    longer_counts = counts.flip(-1).cumsum(-1).flip(-1)
    comparable_count = longer_counts[runs.row, find_buckets(runs.lengths / _RUN_LENGTH_RATIO)]
    is_gap = comparable_count < _MAX_COMPARABLE_FRACTION * run_count[runs.row]
    is_gap = (is_gap | (runs.lengths > rows.shape[-1] / 2)) & (runs.lengths >= _MIN_RUN_LENGTH)
    return rows.masked_fill(runs.select(is_gap).to_mask(), math.nan) if is_gap.any() else rows


def find_invalid_rows(rows: Tensor) -> dict[int, str]:
    """Return the reason for each row of ``rows[series, time]`` that cannot be analysed."""
    spread = rows.amax(-1) - rows.amin(-1)
    is_in_range = (spread > 1 / _MAX_MAGNITUDE) & (spread < _MAX_MAGNITUDE)
    candidates = (~is_in_range).nonzero().flatten().tolist()
    return {row: reason for row in candidates if (reason := _diagnose_row(rows[row]))}


def _diagnose_row(row: Tensor) -> str | None:
    if not row.nansum().isfinite() and (is_infinite := row.isinf()).any():
        count, first = int(is_infinite.sum()), int(is_infinite.nonzero()[0])
        return f"the series holds infinite values: {count}, the first at sample {first}"
    is_valid = ~row.isnan()
    lengths = SampleIntervals.from_mask(is_valid[None]).lengths
    if (usable_count := int(lengths[lengths >= _MIN_RAW_LENGTH].sum())) < MIN_SAMPLE_COUNT:
        return (
            f"too little is left between the gaps: {len(row) - int(is_valid.sum())} of {len(row)} "
            f"samples are NaN or held, and {usable_count} lie in intervals of {_MIN_RAW_LENGTH} or "
            f"more, where {MIN_SAMPLE_COUNT} are needed"
        )
    steps = torch.sub(row[1:], row[:-1], out=allocate_buffer(len(row) - 1, like=row))
    if not (largest_step := steps.abs_().nan_to_num_(0).max()):
        return "the series is constant"
    if not 1 / _MAX_MAGNITUDE < largest_step < _MAX_MAGNITUDE:
        return f"the series varies by {largest_step:.0e}, too far from 1 to be squared: rescale it"
    return None


def shorten_gaps(rows: Tensor) -> tuple[Tensor, Tensor | None]:
    """Trim gaps at the ends and shorten long ones. Also return each sample's original index."""
    if not rows.sum().isnan():
        return rows, None
    gaps = SampleIntervals.from_mask(rows.isnan().amin(0, keepdim=True))
    is_inner = (gaps.start > 0) & (gaps.stop < gaps.row_length)
    max_total_length = _MAX_GAP_FRACTION * (gaps.row_length - gaps.lengths.sum())
    kept_lengths = gaps.lengths * is_inner
    if kept_lengths.sum() > max_total_length:
        kept_lengths = kept_lengths.clamp(max=(max_total_length / is_inner.sum()).clamp(min=1))
    if torch.equal(kept_lengths, gaps.lengths):
        return rows, None
    is_removed = replace(gaps, start=gaps.start + kept_lengths.long()).to_mask()[0]
    original_index = (~is_removed).nonzero().flatten()
    return rows[:, original_index], original_index
