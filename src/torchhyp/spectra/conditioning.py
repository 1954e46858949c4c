"""Stage 2 of `pipeline`: detrend, prewhiten and taper a chunk, without its gaps and transients.

Each contiguous interval is filtered and tapered separately, so nothing is filled in. The intervals
keep their positions for one transform of them all: a line then stays as narrow as the whole series
allows, and every series of a batch has the same frequencies.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..tensors import allocate_buffer
from . import prewhitening
from .config import TransientMode
from .intervals import TAPER_FRACTION, SampleIntervals
from .series_batch import MIN_SAMPLE_COUNT
from .transients import Transients, find_transients
from .trends import remove_trend

MAX_CUT_FRACTION = 0.25  # transients that would cost more of the data are the noise itself
# One spike can cost that much of a short series, which may therefore lose more.
_SHORT_CUT_COUNT, _MIN_KEPT_FRACTION = 512, 0.4
_MAX_FILTER_ORDER = 16
_SAMPLES_PER_TAP = 6  # of a typical interval, since each loses the filter's order in samples
_SUBSAMPLE_SIZE = 127
# Times (epsilon · magnitude)²: about 30 times the variance of the rounding errors themselves.
_ROUNDING_FACTORS = {torch.float64: 4.0, torch.float32: 0.2}


@dataclass(frozen=True, kw_only=True)
class ConditioningConfig:
    """How to condition the rows of a chunk.

    Attributes:
        band: The frequencies that are analysed, in cycles per sample.
        segment_count: The segments in a series, which share its allowance of false transients.
        channel_count: The adjacent rows that share one filter and one window, so that a
            combination of them in which the noise cancels has no residual leakage either.
        taper: The fraction of each interval in the window's ramps. 0 is for periodic data.
    """

    fft_length: int
    transients: TransientMode = "ignore"
    transient_snr: float | None = None
    band: tuple[float, float] = (0.0, 0.5)
    segment_count: int = 1
    channel_count: int = 1
    taper: float = TAPER_FRACTION


@dataclass(frozen=True)
class ConditionedChunk:
    """Rows that are ready for the Fourier transform.

    Attributes:
        samples: Filtered, tapered and zero-padded, ``[row, time]``, in units of ``scale``.
        scale: ``[row, 1]``.
        taps: The prewhitening filter, ``[row, order + 1]``. ``samples`` start ``order`` late.
        rounding_variance: Below this, the input holds only its own rounding, ``[row, 1]``.
        relative_variance: Roughly that of the bulk of the input, in units of ``scale``.
        intervals: The samples that are used.
        transients: In the indices of ``samples``.
        is_cut: Whether the transients of each row were cut out.
        is_heavy_tailed: Whether the bulk of a row's samples has heavy tails.
    """

    samples: Tensor
    scale: Tensor
    taps: Tensor
    rounding_variance: Tensor
    relative_variance: Tensor
    intervals: SampleIntervals
    transients: Transients
    is_cut: Tensor
    is_heavy_tailed: Tensor

    @property
    def filter_order(self) -> int:
        return self.taps.shape[-1] - 1


def condition_rows(
    rows: Tensor,
    config: ConditioningConfig,
    known_transients: Transients | None = None,
    reference_noise: Tensor | None = None,
) -> ConditionedChunk:
    """Condition ``rows[row, time]``. ``known_transients`` from an earlier pass save the search.

    The filter is fitted to ``reference_noise[row, time]`` if that is given, and else to ``rows``.
    """
    if not config.taper:
        return _center_periodic_rows(rows)
    is_valid = ~rows.isnan() if rows.sum().isnan() else None
    valid, max_order = SampleIntervals.from_whole_rows(rows), _MAX_FILTER_ORDER
    if is_valid is not None:
        valid = SampleIntervals.from_mask(is_valid)
        max_order = min(max_order, max(1, int(valid.typical_length.min()) // _SAMPLES_PER_TAP))
    centered = allocate_buffer(*rows.shape, like=rows)
    trend_magnitude = remove_trend(rows, valid, centered)
    spread, rounding_variance = _estimate_rounding(rows, centered, valid, trend_magnitude)
    scale = _divide_by_peak(centered)

    if reference_noise is None:
        grouped_shape = (-1, config.channel_count * rows.shape[-1])
        grouped_mask = None if is_valid is None else is_valid.reshape(grouped_shape)
        taps = prewhitening.fit_filter(centered.view(grouped_shape), grouped_mask, max_order)
    else:
        taps = prewhitening.fit_filter(reference_noise, None, min(max_order, rows.shape[-1] // 16))
    taps = prewhitening.damp_filter_zeros(taps, rows.shape[-1])
    taps = taps.repeat_interleave(config.channel_count, 0)
    order = taps.shape[-1] - 1
    padded = allocate_buffer(len(rows), config.fft_length, like=rows)
    filtered = padded[:, : rows.shape[-1] - order]
    padded[:, filtered.shape[-1] :] = 0
    prewhitening.apply_filter(taps, centered, out=filtered)
    del centered

    valid = replace(valid, stop=valid.stop - order, row_length=filtered.shape[-1])
    if is_valid is not None:
        valid = valid.select(valid.lengths > 0)
        is_valid = valid.to_mask()
    # Loud lines bias the first fit, and the filter may amplify what that leaves.
    remove_trend(filtered, valid, filtered)
    is_heavy_tailed = torch.zeros_like(scale[:, 0], dtype=torch.bool)
    transients = known_transients or Transients.concatenate([], rows)
    if config.transients != "ignore" and known_transients is None:
        rounding_taps = taps * (rounding_variance.sqrt() / scale)
        transients, is_heavy_tailed = find_transients(
            filtered,
            is_valid,
            rounding_taps,
            config.transient_snr,
            config.segment_count,
            config.band,
        )
    intervals, is_cut = _select_intervals(filtered, valid, is_valid, transients, config)
    if not intervals.is_whole:
        remove_trend(filtered, intervals, filtered)
    intervals = replace(intervals, row_length=config.fft_length, taper=config.taper)
    intervals.apply_taper(padded)
    return ConditionedChunk(
        padded,
        scale,
        taps,
        rounding_variance,
        (spread / scale) ** 2,
        intervals,
        transients,
        is_cut,
        is_heavy_tailed,
    )


def _center_periodic_rows(rows: Tensor) -> ConditionedChunk:
    """Condition data that are periodic or white, and so need no filter or taper."""
    intervals = replace(SampleIntervals.from_whole_rows(rows), taper=0)
    mean = rows.mean(-1, keepdim=True)
    centered = torch.sub(rows, mean, out=allocate_buffer(*rows.shape, like=rows))
    spread, rounding_variance = _estimate_rounding(rows, centered, intervals, mean.abs())
    scale, is_false = _divide_by_peak(centered), torch.zeros_like(intervals.row, dtype=torch.bool)
    taps, transients = torch.ones_like(scale), Transients.concatenate([], rows)
    return ConditionedChunk(
        centered,
        scale,
        taps,
        rounding_variance,
        (spread / scale) ** 2,
        intervals,
        transients,
        is_false,
        is_false,
    )


def _select_intervals(
    filtered: Tensor,
    valid: SampleIntervals,
    is_valid: Tensor | None,
    transients: Transients,
    config: ConditioningConfig,
) -> tuple[SampleIntervals, Tensor]:
    """Return the intervals between gaps and ``transients``, and which rows those were cut from."""

    def intersect_channels(mask: Tensor) -> Tensor:
        count = config.channel_count
        return (
            mask
            if count == 1
            else mask.unflatten(0, (-1, count)).all(1).repeat_interleave(count, 0)
        )

    if is_valid is not None:
        valid = SampleIntervals.from_mask(intersect_channels(is_valid)).drop_short_intervals()
    if config.transients != "cut" or not len(transients.row):
        return valid, filtered.new_zeros(len(filtered), dtype=torch.bool)
    is_used, is_transient_free = valid.to_mask(), intersect_channels(~transients.to_mask(filtered))
    remaining = SampleIntervals.from_mask(is_used & is_transient_free).drop_short_intervals()
    max_cost = (MAX_CUT_FRACTION * valid.sample_count).clamp(min=_SHORT_CUT_COUNT)
    is_cut = remaining.sample_count >= (valid.sample_count - max_cost).maximum(
        (_MIN_KEPT_FRACTION * valid.sample_count).clamp(min=MIN_SAMPLE_COUNT / 2)
    )
    is_cut &= ~is_transient_free.all(-1)
    return SampleIntervals.from_mask(remaining.to_mask().where(is_cut[:, None], is_used)), is_cut


def _divide_by_peak(rows: Tensor) -> Tensor:
    """Scale each row to unit size in place, so that its square cannot underflow."""
    peak = rows.amax(-1, keepdim=True).maximum(-rows.amin(-1, keepdim=True))
    rows.div_(peak.clamp_(min=1e-150))
    return peak


def _estimate_rounding(
    rows: Tensor, centered: Tensor, valid: SampleIntervals, trend_magnitude: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the samples' spread and rounding variance.

    The precision is judged from the values, since a reader may have widened float32 samples.
    """
    steps = torch.arange(_SUBSAMPLE_SIZE, device=rows.device)
    index = valid.locate_ranks(valid.sample_count[:, None] * steps // _SUBSAMPLE_SIZE)
    # A quantile, so that one huge outlier does not raise the estimate.
    deviation = centered.gather(-1, index).abs_().kthvalue(9 * _SUBSAMPLE_SIZE // 10, keepdim=True)
    magnitude, subsample = 3 * deviation.values + trend_magnitude, rows.gather(-1, index)
    is_single = (subsample == subsample.float()).all(-1, True) & subsample.frac().any(-1, True)
    double, single = (
        factor * torch.finfo(dtype).eps ** 2 for dtype, factor in _ROUNDING_FACTORS.items()
    )
    return deviation.values, magnitude**2 * torch.full_like(magnitude, double).masked_fill_(
        is_single, single
    )
