"""The thresholds of the search, and the loop that masks what it detects and searches again."""

import math

import torch
from torch import Tensor

from .clustering import Detections, cluster_detections, merge_overlapping
from .events import Transients
from .layout import BLOCK_LENGTH, PyramidLayout, build_layout
from .pyramid import WhitenedPyramid, build_pyramid
from .references import MIN_VARIANCE, estimate_variance
from .tails import detect_heavy_tails, extrapolate_tail
from .templates import compute_detrended_power, match_templates
from .trigger import scan_blocks

_FALSE_ALARM_PROBABILITY = 0.001  # per series
_TRIALS_PER_SAMPLE = 10.0  # effective number of independent templates, calibrated on white noise
_TRIGGER_FRACTION = 0.56  # of the threshold on the squared SNR, which a coarse tile must reach
_CERTAIN_FACTOR = 50.0  # this far above the threshold, the variance needs no references
_MIN_OUT_OF_BAND_SNR, _BAND_MARGIN = 11.0, 1.25
_SHORT_ROW_LENGTH = 512
_MAX_PASS_COUNT = 6
_MIN_SAMPLE_COUNT = 2 * BLOCK_LENGTH


def find_transients(
    filtered: Tensor,
    is_valid: Tensor | None,
    rounding_taps: Tensor,
    snr_threshold: float | None = None,
    trial_factor: float = 1.0,
    band: tuple[float, float] = (0.0, 0.5),
) -> tuple[Transients, Tensor]:
    """Search ``filtered[row, time]``. Return the transients and ``is_heavy_tailed[row]``.

    Args:
        filtered: Prewhitened samples. They are not modified.
        is_valid: False in gaps, or None if there are none.
        rounding_taps: The prewhitening filter times the standard deviation of its input's rounding,
            ``[row, tap]``. Rounding errors are not stationary, so nothing at their level counts.
        snr_threshold: The matched-filter SNR above which a transient is listed. By default it
            follows from the number of trials, and from the tails of the noise.
        trial_factor: The number of such rows in one series.
        band: In cycles per sample. By default, a weak transient outside it is not listed.
    """
    if filtered.shape[-1] < _MIN_SAMPLE_COUNT:
        is_heavy_tailed = filtered.new_zeros(len(filtered), dtype=torch.bool)
        return Transients.concatenate([], filtered), is_heavy_tailed
    layout = build_layout(filtered.shape[-1], filtered.device)
    probability = _FALSE_ALARM_PROBABILITY / trial_factor
    pyramid = build_pyramid(filtered, is_valid, rounding_taps, layout)
    peak, local_variance = scan_blocks(pyramid)
    is_heavy_tailed = detect_heavy_tails(pyramid)
    tail_power = extrapolate_tail(pyramid, peak, probability).where(is_heavy_tailed, 0)
    log_trials = _compute_log_trials(layout, probability)
    max_power = math.inf if snr_threshold is None else snr_threshold**2

    parts, rows = [], torch.arange(len(filtered), device=filtered.device)
    for _ in range(_MAX_PASS_COUNT):
        detections = _detect_blocks(
            pyramid, peak, local_variance, log_trials, tail_power[rows], max_power
        )
        if detections is None:
            break
        events = cluster_detections(pyramid, local_variance, detections)
        # The prewhitening filter's response outlasts an event, though perhaps below the threshold.
        events = events._replace(end=events.end + (rounding_taps.shape[-1] - 1))
        parts.append(events._replace(row=rows[events.row]))
        is_transient_free, affected = ~events.to_mask(filtered), events.row.unique()
        is_valid = (is_transient_free if is_valid is None else is_transient_free & is_valid)[
            affected
        ]
        if len(affected) < len(rows):
            filtered, rows = filtered[affected], rows[affected]
        del pyramid
        pyramid = build_pyramid(filtered, is_valid, rounding_taps[rows], layout)
        peak, local_variance = scan_blocks(pyramid)

    transients = Transients.concatenate(parts, filtered)
    if parts:
        transients = merge_overlapping(transients, filtered.shape[-1])
        transients = transients.select(_is_listed(transients, snr_threshold, band))
    return transients, is_heavy_tailed


def _is_listed(
    transients: Transients, snr_threshold: float | None, band: tuple[float, float]
) -> Tensor:
    if snr_threshold is not None:
        return transients.snr >= snr_threshold
    f_low, f_high = band[0] / _BAND_MARGIN, band[1] * _BAND_MARGIN
    is_near = (transients.f_high > f_low) & (transients.f_low < f_high)
    return is_near | (transients.snr >= _MIN_OUT_OF_BAND_SNR)


def _compute_log_trials(layout: PyramidLayout, probability: float) -> Tensor:
    """Return -ln of the false-alarm probability of one trial, ``[level]``.

    Level k receives 2**-(k + 1) of ``probability``. That is more per trial at the coarse levels,
    where the variance is least certain.
    """
    trial_count = _TRIALS_PER_SAMPLE * (layout.stop - layout.start)
    # In a short row, the estimate of the spectrum errs by more than its reference count implies.
    probability *= min(1, layout.lengths[0] / _SHORT_ROW_LENGTH)
    return (trial_count * layout.scale.sqrt() * (2 / probability)).log_()


def _detect_blocks(
    pyramid: WhitenedPyramid,
    peak: Tensor,
    local_variance: Tensor,
    log_trials: Tensor,
    tail_power: Tensor,
    max_power: float,
) -> Detections | None:
    """Return the blocks whose best template is significant, or above ``max_power``."""
    layout = pyramid.layout
    threshold = (2 * log_trials).maximum(tail_power[:, None]).clamp_(max=max_power)
    trigger = (_TRIGGER_FRACTION * threshold).float()[:, layout.block_level].mul_(local_variance)
    row, block = ((peak > trigger) & (pyramid.block_size > 0)).nonzero().unbind(-1)
    if not len(row):
        return None

    power, template = match_templates(pyramid, row, block)
    level = layout.block_level[block]
    significance = power / (threshold[row, level] * local_variance[row, block])
    if not len(index := (significance > MIN_VARIANCE).nonzero().flatten()):
        return None

    # The test of the loudest candidate in a run of adjacent blocks decides for the whole run.
    candidates = Detections(row, block, template, power).select(index)
    groups = candidates.group_adjacent()
    loudest = groups.find_maxima(candidates.power)
    is_detected = significance[index[loudest]] > _CERTAIN_FACTOR
    mean_variance = torch.ones_like(loudest, dtype=power.dtype)
    if len(marginal := (~is_detected).nonzero().flatten()):
        row, block, template, power = candidates.select(loudest[marginal])
        level = layout.block_level[block]
        variance = estimate_variance(pyramid, local_variance, row, block, template)
        # With a variance from few references, half the power follows an F distribution.
        count = variance.reference_count
        quantile = 2 * count * (log_trials[level] / count).expm1()
        quantile = quantile.clamp_(max=max_power).maximum(threshold[row, level])
        detrended = compute_detrended_power(pyramid, row, block, template)
        is_detected[marginal] = power.minimum(detrended) > quantile * variance.bound
        mean_variance[marginal] = variance.mean
    candidates.power.div_(mean_variance[groups.index])
    index = is_detected[groups.index].nonzero().flatten()
    return candidates.select(index) if len(index) else None
