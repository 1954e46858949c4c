"""Refine the pipeline's baseline and lines into a PSD at full resolution."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...tensors import iter_chunks
from ..conditioning import ConditioningConfig, condition_rows
from ..config import WhiteningConfig
from ..frequency_grid import build_frequency_grid
from ..pipeline import WhiteningPipeline
from ..series_batch import SeriesBatch
from .inpainting import MAX_INPAINTED_COUNT, MAX_INPAINTED_FRACTION, compute_inpainted_periodogram
from .line_model import LineFactors, infer_line_factors
from .noise_floor import FloorSmoother
from .result import FittedPsd

_INTERVAL_SIGMAS = 1.645  # of a 90% interval
_FIRST_ITERATIONS, _SECOND_ITERATIONS = 7, 3
_MAX_SLOPE = 4.0  # of the power law that continues the floor to the lowest frequencies
_MIN_SEGMENTS_WITHOUT_CHAIN = 8  # a mean of so many resolves a line better than the chain's states


class _Observations(NamedTuple):
    """What the pipeline found: ``[row, frequency]`` for the first three, and then ``[row, 1]``."""

    periodogram: Tensor
    baseline: Tensor
    is_line: Tensor
    segment_count: Tensor
    inflation: Tensor
    line_count: Tensor


def fit_psd(batch: SeriesBatch, config: WhiteningConfig) -> FittedPsd:
    """Estimate the PSD from 0 to Nyquist: power outside the band leaks into a user's window too."""
    whole_band = replace(config, band=(0, math.inf))
    pipeline = WhiteningPipeline(batch, whole_band, detects_lines=True)
    grid = build_frequency_grid(pipeline.layout, config, (0, math.inf), default_first_index=0)
    power, spectrum, usage = pipeline.aggregate_segments(), pipeline.spectrum, pipeline.usage
    assert spectrum.lines is not None
    assert spectrum.is_line is not None
    is_valid, shape = usage.is_fitted.any(0)[:, None], spectrum.baseline.shape
    observations = _Observations(
        power.periodogram.reshape(shape).where(is_valid, 1),
        power.baseline.reshape(shape).where(is_valid, 1),
        spectrum.is_line,
        usage.is_fitted.sum(0)[:, None].clamp(min=1).double(),
        usage.inflation[:, None],
        torch.bincount(spectrum.lines.row, minlength=shape[0])[:, None],
    )
    if not pipeline.layout.combines_segments:
        _inpaint_transients(pipeline, observations)

    curves, first_index = power.baseline.new_empty(2, 3, *shape), pipeline.grid.indices.start
    for rows in iter_chunks(shape[0], 8 * shape[-1], batch.device):
        chunk = _Observations._make(column[rows] for column in observations)
        curves[:, :, rows] = _fit_rows(chunk, first_index)
    curves = _extend_to_ends(curves.masked_fill_(~is_valid, math.nan), first_index)
    in_band = slice(grid.indices.start - first_index, grid.indices.stop - first_index)
    periodogram = observations.periodogram[:, in_band].where(is_valid, math.nan)
    return FittedPsd(
        sample_rate=batch.sample_rate,
        grid=grid,
        curves=curves.view(2, 3, *power.batch_shape, -1),
        spectral_lines=spectrum.lines,
        periodogram=periodogram.view(*power.batch_shape, -1),
    )


def _inpaint_transients(pipeline: WhiteningPipeline, observations: _Observations) -> None:
    """Replace, in place, the periodogram of each series whose transients are short."""
    layout, grid, usage = pipeline.layout, pipeline.grid, pipeline.usage
    config = ConditioningConfig(fft_length=grid.fft_length)
    max_length = min(MAX_INPAINTED_COUNT, MAX_INPAINTED_FRACTION * layout.segment_length)
    if not usage.is_cut.any():
        return
    for segments, transients in zip(layout.iter_chunks(), pipeline.chunk_transients, strict=True):
        is_inpainted = pad(
            transients.to_mask(segments.samples), (0, grid.fft_length - layout.segment_length)
        )
        rows = (
            (usage.is_cut[segments.series] & (is_inpainted.sum(-1) <= max_length))
            .nonzero()
            .flatten()
        )
        if not len(rows):
            continue
        series = segments.series.start + rows
        periodogram, baseline = observations.periodogram[series], observations.baseline[series]
        psd = periodogram.maximum(baseline).where(observations.is_line[series], baseline)
        psd = pad(psd, (grid.indices.start, 1), "replicate")
        chunk = condition_rows(segments.samples[rows], config)
        inpainted = compute_inpainted_periodogram(
            chunk, is_inpainted[rows], psd, layout.batch.sample_rate
        )
        observations.periodogram[series] = inpainted[:, grid.indices]


def _fit_rows(observations: _Observations, first_index: int) -> Tensor:
    """Return ``[PSD or floor, estimate or low or high, row, frequency]``."""
    periodogram, baseline, is_line, segment_count, inflation, line_count = observations
    smoother = FloorSmoother(periodogram, baseline, first_index)
    information = segment_count / inflation
    floor = smoother.fit_floor(information * ~is_line, _FIRST_ITERATIONS)
    ratio = periodogram / floor.log_floor.exp()
    if segment_count.min() >= _MIN_SEGMENTS_WITHOUT_CHAIN:
        spread = (_INTERVAL_SIGMAS / segment_count.sqrt()).exp()
        heights = (
            torch.stack([ratio, ratio / spread, ratio * spread]).clamp_(min=1).where(is_line, 1)
        )
        lines = LineFactors._make([*heights, ~is_line])
    else:
        lines = infer_line_factors(ratio, segment_count, line_count, first_index)
        floor = smoother.fit_floor(information * lines.floor_probability, _SECOND_ITERATIONS)
        ratio = periodogram / floor.log_floor.exp()
        lines = infer_line_factors(ratio, segment_count, line_count, first_index)
    steps = ratio.new_tensor([0, -_INTERVAL_SIGMAS, _INTERVAL_SIGMAS])[:, None, None]
    floors = torch.addcmul(floor.log_floor, steps, floor.log_error).exp_()
    low, high = lines.low.minimum(lines.mean), lines.high.maximum(lines.mean)
    return torch.stack([floors * torch.stack([lines.mean, low, high]), floors])


def _extend_to_ends(curves: Tensor, first_index: int) -> Tensor:
    """Continue the floor as a power law down to index 1, and as a constant to 0 and to Nyquist."""
    floor = curves[1]
    slope = (floor[0, :, first_index] / floor[0, :, 0]).log()[:, None] / math.log(2)
    index = torch.arange(first_index, dtype=curves.dtype, device=curves.device).clamp(min=1)
    low_end = floor[..., :1] * (index / first_index) ** slope.clamp(-_MAX_SLOPE, _MAX_SLOPE)
    return torch.cat([low_end.expand(2, -1, -1, -1), curves, curves[..., -1:]], -1)
