"""`whiten`, and the pipeline that takes a series through the stages in order.

    SeriesBatch → SegmentChunk → ConditionedChunk → FourierChunk → SpectrumEstimate
    → WhitenedChunk → WhitenedPower

Segments that are combined take two passes, so that they need not fit in memory. The first finds
the spectrum that they have in common, at their full resolution, and the second divides by it. A
smoother run on each segment would instead make the same small error in all of them, which their
sum shows as non-Gaussian.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from ..errors import InputError
from ..psd import CsdLike, PsdLike, parse_csd, parse_psd
from ..tensors import Device
from .aggregation import PeriodogramAverage, SegmentAccumulator, SegmentPoints, concatenate_series
from .baseline.grid import get_baseline_grid
from .channels import estimate_mixing, has_correlated_channels
from .conditioning import ConditionedChunk, ConditioningConfig, condition_rows
from .config import TransientMode, WhiteningConfig
from .estimation import SpectrumEstimate, adopt_reference, estimate_spectrum
from .fourier import FourierChunk, Periodogram, transform_chunk
from .frequency_grid import build_frequency_grid, trim_band
from .intervals import TAPER_FRACTION
from .normalization import (
    WhitenedChunk,
    normalize_chunk,
)
from .segmentation import SegmentChunk, plan_segments
from .series_batch import SeriesBatch
from .transients import Transients
from .usage import ChunkUsage, summarize_usage
from .whitened_power import WhitenedPower, pool_segments


def whiten(
    x: Any,
    sample_rate: float | None = None,
    *,
    psd: PsdLike | None = None,
    csd: CsdLike | None = None,
    band: tuple[float, float] | None = None,
    exclude: Sequence[tuple[float, float]] = (),
    segment_duration: float | None = None,
    segments: str = "pooled",
    segment_baseline: str | None = None,
    channels: str = "apart",
    transients: TransientMode = "cut",
    transient_snr: float | None = None,
    taper: bool = True,
    device: Device = None,
) -> WhitenedPower:
    """Fourier transform a series and divide its power by a spectrum.

    Args:
        x: Evenly spaced samples ``[..., time]``, with NaN or a held value in gaps. Leading axes
            are independent series. A `Series`, or a gwpy, PyCBC or pandas one, brings its own
            sample rate.
        sample_rate: In Hz.
        psd: A one-sided reference PSD: a function of a tensor of frequencies, a (frequencies,
            values) pair, or a constant. By default a smooth baseline is taken from the data.
        csd: The same for joint channels that are correlated, ``[frequency, channel, channel]``.
        band: The lowest and highest frequency in Hz. By default, from 32 cycles to Nyquist.
        exclude: Bands to leave out, as (low, high) in Hz.
        segment_duration: Transform segments of this many seconds, and not the whole.
        segments: ``"pooled"`` fits the points of all segments together, ``"joint"`` makes them
            one point of 2·segments dimensions, and ``"apart"`` makes them a last batch axis.
        segment_baseline: ``"own"`` lets the level differ from segment to segment, and is the
            default without a reference. ``"common"`` divides all by one spectrum.
        channels: ``"joint"`` makes the axis before time one point of 2·channels dimensions.
            If they are correlated and ``csd`` is not given, it is estimated.
        transients: ``"cut"`` loud ones out, ``"keep"`` them in but list them, or ``"ignore"``.
        transient_snr: The signal-to-noise ratio from which a burst is a transient. The default
            rises slowly with the length, so that noise alone gives one in under 1% of series.
        taper: Guard against leakage. Turn it off only for data that are periodic or white.
        device: Where to compute. By default, where ``x`` is.

    Example:
        >>> import torch
        >>> x = torch.randn(3, 8192, generator=torch.Generator().manual_seed(0))
        >>> power = whiten(x, 100.0, psd=2 / 100)
        >>> power, round(power.values.mean().item(), 1)
        (WhitenedPower(batch_shape=(3,), frequencies=4064, dof=2), 2.0)
    """
    config = WhiteningConfig.from_arguments(locals())
    return WhiteningPipeline(
        SeriesBatch.from_input(x, sample_rate, device), config
    ).collect_points()


class WhiteningPipeline:
    """Construction runs the first pass, and `aggregate_segments` or `collect_points` the rest.

    Attributes:
        spectrum: What each series is divided by, a row for each channel.
        estimates_csd: Whether joint channels proved correlated, with no ``csd`` given.
        bin_range: A default band less the ends that leakage dominates, if there are any.
    """

    def __init__(
        self, batch: SeriesBatch, config: WhiteningConfig, *, detects_lines: bool = False
    ) -> None:
        if (config.segments, config.segment_baseline) == ("apart", "common"):
            config = _use_common_baseline(batch, config)
        self.config, self.layout = config, plan_segments(batch, config)
        self._detects_lines, self.estimates_csd = detects_lines, False
        self._reference, self._mixing = self._prepare_frequencies()
        stop_index = (self.grid.fft_length + 1) // 2
        self._baseline_grid = get_baseline_grid(stop_index, batch.device, self.layout.segment_count)
        self._run_first_pass()
        if self.layout.channel_count > 1 and config.csd is None and self._has_correlated_channels():
            self.estimates_csd, self._reference = True, None
            self._run_first_pass()
        self.bin_range = self._find_bin_range() if config.band is None else None

    @property
    def pools_segments(self) -> bool:
        return self.layout.combines_segments and self.config.segments == "pooled"

    @property
    def _mixes_channels(self) -> bool:
        return self._mixing is not None or self.estimates_csd

    def aggregate_segments(
        self, visit: Callable[[SegmentPoints], None] | None = None
    ) -> WhitenedPower:
        """Return one point a frequency. ``visit`` sees each chunk of segments, in order of time."""
        return self._join_channels(self._accumulate_segments(visit))

    def collect_points(self) -> WhitenedPower:
        """Return the points that a model fits. Those of pooled segments are all held in memory."""
        if not self.pools_segments:
            return self.aggregate_segments()
        chunks = []
        mean = self._accumulate_segments(
            lambda points: chunks.append((points.values, points.chunk.periodogram, points.mask))
        )
        centers = self.usage.starts[:, 0].double() + self.layout.segment_length / 2
        return self._join_channels(
            pool_segments(mean, chunks, centers / self.layout.batch.sample_rate)
        )

    def _run_first_pass(self) -> None:
        records, spectra, whitened, average = [], [], [], PeriodogramAverage(self.config)
        self.chunk_transients: list[Transients] = []
        for segments in self.layout.iter_chunks():
            conditioned = self._condition_segments(segments)
            records.append(ChunkUsage.from_chunk(segments, conditioned, self.layout.channel_count))
            self.chunk_transients.append(conditioned.transients)
            fourier = transform_chunk(conditioned, self.layout.batch.sample_rate)
            del conditioned
            if self.layout.combines_segments:
                average.add_chunk(fourier.periodogram, records[-1])
            else:
                spectrum = self._estimate_spectrum(fourier.periodogram, segments.series)
                whitened.append(self._normalize_chunk(fourier, spectrum))
                spectra.append(replace(spectrum, scale=None))
        self.usage = summarize_usage(records, self.layout, self.config)
        if self.layout.combines_segments:
            spectra = [self._estimate_spectrum(average.compute_mean(), slice(None))]
        self.spectrum = concatenate_series(spectra)
        self._whole_series = concatenate_series(whitened) if whitened else None

    def _iter_whitened_chunks(self) -> Iterator[WhitenedChunk]:
        if self._whole_series is not None:
            yield self._whole_series
            return
        for segments, transients in zip(
            self.layout.iter_chunks(), self.chunk_transients, strict=True
        ):
            conditioned = self._condition_segments(segments, transients)
            fourier = transform_chunk(conditioned, self.layout.batch.sample_rate)
            yield self._normalize_chunk(fourier, self.spectrum)

    def _accumulate_segments(self, visit: Callable[[SegmentPoints], None] | None) -> WhitenedPower:
        accumulator = SegmentAccumulator(
            self.layout, self.config, self.grid, self.spectrum, self.usage
        )
        for chunk in self._iter_whitened_chunks():
            points = accumulator.add_chunk(chunk)
            if visit:
                visit(points)
        return accumulator.build_power(self.bin_range)

    def _condition_segments(
        self, segments: SegmentChunk, known_transients: Transients | None = None
    ) -> ConditionedChunk:
        if not self.config.taper and segments.samples.sum().isnan():
            raise InputError("the series has gaps, which need taper=True", parameters=("taper",))
        f_low, f_high = (f / self.layout.batch.sample_rate for f in self.grid.band)
        config = ConditioningConfig(
            fft_length=self.grid.fft_length,
            transients=self.config.transients,
            transient_snr=self.config.transient_snr,
            band=(f_low, f_high),
            segment_count=self.layout.segment_count,
            channel_count=self.layout.channel_count if self._mixes_channels else 1,
            taper=TAPER_FRACTION if self.config.taper else 0,
        )
        return condition_rows(segments.samples, config, known_transients)

    def _estimate_spectrum(self, periodogram: Periodogram, series: slice) -> SpectrumEstimate:
        arguments = (periodogram, self.grid.indices, self._baseline_grid, self._detects_lines)
        if self._reference is None:
            spectrum = estimate_spectrum(*arguments)
        else:
            spectrum = adopt_reference(*arguments, self._reference[series])
        spectrum.is_resolved.logical_and_(self.grid.is_included)
        return (
            spectrum.share_baseline(self.layout.channel_count) if self.estimates_csd else spectrum
        )

    def _normalize_chunk(self, fourier: FourierChunk, spectrum: SpectrumEstimate) -> WhitenedChunk:
        chunk, mixing = normalize_chunk(fourier, self.grid.indices, spectrum), self._mixing
        if self.estimates_csd:
            first_index, channel_count = self.grid.indices.start, self.layout.channel_count
            mixing = estimate_mixing(
                chunk.coefficients, spectrum.is_floor, first_index, channel_count
            )
        return chunk if mixing is None else chunk.decorrelate_channels(mixing)

    def _join_channels(self, power: WhitenedPower) -> WhitenedPower:
        if not self.config.has_joint_channels:
            return power
        return replace(power, is_decorrelated=self._mixes_channels).join_channels()

    def _has_correlated_channels(self) -> bool:
        coefficients = next(self._iter_whitened_chunks()).coefficients
        return has_correlated_channels(
            coefficients, self.spectrum.is_floor, self.layout.channel_count
        )

    def _prepare_frequencies(self) -> tuple[Tensor | None, Tensor | None]:
        """Set ``grid``. Return the reference ``[series, frequency]`` and the channels' mixing."""
        config, batch = self.config, self.layout.batch
        if config.csd is not None:
            csd = parse_csd(config.csd, self.layout.channel_count, batch.device)
            self.grid = build_frequency_grid(self.layout, config, csd.frequency_range)
            values, mixing = csd.factorize_at(self.grid.frequencies)
        elif config.psd is not None:
            psd = parse_psd(config.psd, batch.device)
            self.grid = build_frequency_grid(self.layout, config, psd.frequency_range)
            values, mixing = psd.evaluate_at(self.grid.frequencies, batch.batch_shape), None
        else:
            self.grid = build_frequency_grid(self.layout, config, (0, math.inf))
            return None, None
        values = values.detach().expand(*batch.batch_shape, len(self.grid.frequencies))
        return values.reshape(batch.series_count, -1), mixing

    def _find_bin_range(self) -> tuple[float, float] | None:
        count = self.layout.channel_count
        is_dominated = self.spectrum.is_leakage_dominated.unflatten(0, (-1, count))
        is_invalid = ~self.usage.is_fitted.any(0)[::count, None]
        ends = is_dominated[..., :: is_dominated.shape[-1] - 1]
        if not (ends.any(1) | is_invalid).all(0).any():
            return None
        return trim_band(self.grid, (is_dominated.any(1) | is_invalid).all(0))


def _use_common_baseline(batch: SeriesBatch, config: WhiteningConfig) -> WhiteningConfig:
    """Make the segments' common baseline the reference of each one."""
    if config.has_reference:
        return config
    common = WhiteningPipeline(batch, replace(config, segments="pooled", channels="apart"))
    baseline = common.spectrum.baseline.nan_to_num(1).view(*batch.batch_shape, -1)
    baseline = baseline.unsqueeze(-3 if config.has_joint_channels else -2)
    return replace(config, psd=lambda _: baseline)
