"""What the whitened coefficients show in time, collected over chunks of segments."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..spectra.aggregation import SegmentPoints
from ..spectra.bins import Bins
from ..spectra.intervals import TAPER_FRACTION, SampleIntervals
from ..spectra.pipeline import WhiteningPipeline
from ..tensors import iter_chunks
from .band_power import TIME_BLOCK_COUNT, BandTransform
from .sample_statistics import compute_sample_moments
from .stationarity import combine_p_values, compute_block_p_value, compute_segment_p_value
from .time_average import TIME_GRID_LENGTH, compute_time_average_factor

_UNCORRELATED_LAG = 5  # frequencies this far apart are not correlated by the taper
_AVERAGING_P_VALUE = 1e-4  # a series with a bin below this has its time average corrected


class TimeStatistics(NamedTuple):
    """Tensors are ``[point, bin]`` unless noted, where a point joins any joint channels.

    Attributes:
        p_value: Of stationarity, without the transients that were cut.
        peak_time: When the power departs most, in seconds.
        average_factor: Turns the window's average of the power into the average over time.
        relative_power: The power over its mean, ``[point, bin, time]``.
        block_time: The times of ``relative_power`` in seconds, ``[point, time]``.
        sample_moments: See `compute_sample_moments`.
    """

    p_value: Tensor
    peak_time: Tensor
    average_factor: Tensor
    relative_power: Tensor
    block_time: Tensor
    sample_moments: Tensor


class _RowStatistics(NamedTuple):
    """`TimeStatistics` of single rows, in samples of the row, and the sums over their bins."""

    p_value: Tensor
    peak_time: Tensor
    average_factor: Tensor
    relative_power: Tensor
    block_time: Tensor
    sample_moments: Tensor
    band_power: Tensor
    lag_product: Tensor


class TimeStatisticsCollector:
    """Lines are left out, since two of them would beat."""

    def __init__(self, pipeline: WhiteningPipeline, bins: Bins) -> None:
        self._pipeline, self._bins = pipeline, bins
        self._transform = BandTransform(bins, TAPER_FRACTION if pipeline.config.taper else 0)
        self._is_masked = ~pipeline.spectrum.is_floor
        self._kept_count = bins.sizes - bins.count_flags(self._is_masked)
        self._scale: Tensor | None = None
        self._chunks: list[_RowStatistics] = []

    def add_points(self, points: SegmentPoints) -> None:
        """This overwrites the chunk's coefficients."""
        chunk = points.chunk
        if self._scale is None:  # a reference in the wrong units would overflow single precision
            subsample = chunk.values[:, :, :: max(1, chunk.values.shape[-1] // 64)]
            self._scale = subsample.transpose(0, 1).flatten(1).median(-1, True).values.rsqrt()
        segment_count, series_count, size = chunk.values.shape
        series = torch.arange(series_count, device=self._scale.device).repeat(segment_count)
        coefficients = chunk.coefficients.flatten(0, 1)
        for rows in iter_chunks(len(series), size, series.device):
            selected = coefficients[rows]
            torch.view_as_real(selected).mul_(self._scale[series[rows], :, None])
            selected = selected.to(torch.complex64).masked_fill_(self._is_masked[series[rows]], 0)
            intervals = chunk.intervals.select_rows(rows)
            self._chunks.append(self._analyze_rows(selected, intervals, series[rows]))

    def build_statistics(self) -> TimeStatistics:
        layout, usage = self._pipeline.layout, self._pipeline.usage
        is_fitted, starts = usage.is_fitted[..., None], usage.starts[..., None]
        rows = _RowStatistics._make(
            torch.cat(parts).unflatten(0, usage.is_fitted.shape)
            for parts in zip(*self._chunks, strict=True)
        )
        within = rows.p_value.where(is_fitted, math.nan)
        p_value, peak_time = _select_most_significant(within, rows.peak_time + starts, 0)
        relative_power, block_time = rows.relative_power[0], rows.block_time[0] + starts[0]
        if layout.combines_segments:
            band_power = rows.band_power.where(is_fitted, math.nan).movedim(0, -1)
            lag_product = rows.lag_product.where(is_fitted, math.nan).nanmean(0)
            count = (band_power.nanmean(-1) ** 2 / lag_product).minimum(self._kept_count)
            across, segment = compute_segment_p_value(band_power, count / usage.inflation[:, None])
            centers = starts[..., 0].T.double() + layout.segment_length / 2
            p_value, peak_time = _select_most_significant(
                torch.stack([p_value, across]),
                torch.stack([peak_time, centers.gather(-1, segment)]),
                0,
            )
            relative_power = _pool_timeline(band_power / band_power.nanmean(-1, keepdim=True))
            block_time = _pool_timeline(centers)

        series = torch.arange(len(p_value), device=p_value.device)[:, None]
        peak_time, block_time = (
            layout.locate_in_input(series, time) / layout.batch.sample_rate
            for time in (peak_time, block_time)
        )
        moments = rows.sample_moments.where(is_fitted, 0).sum(0)
        p_value, peak_time, factor, relative_power, block_time, moments = (
            tensor.unflatten(0, (-1, layout.channel_count))
            for tensor in (
                p_value,
                peak_time,
                rows.average_factor[0],
                relative_power,
                block_time,
                moments,
            )
        )
        return TimeStatistics(
            *_select_most_significant(p_value, peak_time, 1),
            factor.mean(1),
            relative_power.mean(1),
            block_time[:, 0],
            moments.sum(1),
        )

    def _analyze_rows(
        self, coefficients: Tensor, intervals: SampleIntervals, series: Tensor
    ) -> _RowStatistics:
        bins, transform = self._bins, self._transform
        power = coefficients.real.square().addcmul_(coefficients.imag, coefficients.imag)
        moments = compute_sample_moments(
            coefficients, power, self._pipeline.grid.indices.start, intervals
        )
        lagged = pad(
            power[:, _UNCORRELATED_LAG:] * power[:, :-_UNCORRELATED_LAG], (2, _UNCORRELATED_LAG - 2)
        )
        band_power, lag_product = (
            bins.reduce(power, "sum").double(),
            bins.reduce(lagged, "sum").double(),
        )
        p_value, peak_time = (
            torch.full_like(band_power, math.nan),
            torch.full_like(band_power, math.nan),
        )
        factor = torch.ones_like(band_power)
        relative_power = p_value[..., None].repeat(1, 1, TIME_BLOCK_COUNT)
        steps = torch.arange(0.5, TIME_BLOCK_COUNT, dtype=torch.float64, device=power.device)
        block_time = intervals.locate_flat_fractions(steps / TIME_BLOCK_COUNT)
        if transform.lengths:
            bands, kept_count = transform.bin_indices, self._kept_count[series]
            # A spectrum that is not flat correlates the samples.
            count = (band_power**2 / lag_product).minimum(kept_count)[:, bands]
            count *= intervals.flat_sample_count[:, None] / intervals.row_length
            power_in_time = transform.compute_power(coefficients)
            blocks = transform.summarize_blocks(power_in_time, intervals)
            p_value[:, bands], fractions = compute_block_p_value(
                blocks, transform.block_counts, count
            )
            peak_time[:, bands] = intervals.locate_flat_fractions(fractions.nan_to_num(0.5))
            relative_power[:, bands] = blocks.relative_power
            if intervals.taper and not self._pipeline.layout.combines_segments:
                rows = (p_value < _AVERAGING_P_VALUE).any(-1).nonzero().flatten()
                if len(rows):
                    factor[rows[:, None], bands] = compute_time_average_factor(
                        transform.resample_power(power_in_time[rows], TIME_GRID_LENGTH),
                        intervals.select_rows(rows),
                        kept_count[rows][:, bands],
                        bins.sizes[bands],
                    )
        if self._pipeline.layout.combines_segments:  # their timeline comes from `band_power`
            relative_power = relative_power[..., :0].clone()
        return _RowStatistics(
            p_value, peak_time, factor, relative_power, block_time, moments, band_power, lag_product
        )


def _select_most_significant(p_values: Tensor, times: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Combine ``p_values`` along ``dim``, and return the time of the smallest."""
    if p_values.shape[dim] == 1:
        return p_values.squeeze(dim), times.squeeze(dim)
    best = p_values.nan_to_num(math.inf).argmin(dim, keepdim=True)
    return combine_p_values(p_values, dim), times.gather(dim, best).squeeze(dim)


def _pool_timeline(values: Tensor) -> Tensor:
    """Average ``values[..., segment]`` to at most `TIME_BLOCK_COUNT` even times, ignoring NaN."""
    length = math.ceil(values.shape[-1] / TIME_BLOCK_COUNT)
    padded = pad(values, (0, -values.shape[-1] % length), value=math.nan)
    return padded.unflatten(-1, (-1, length)).nanmean(-1)
