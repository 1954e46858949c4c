"""The points of a time series: prewhiten, taper, transform, whiten and inpaint.

A template goes through the same steps, so the residual is noise alone wherever the signal lies.
The ends of the interval are tapered, as are holes that are too long to inpaint.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...numerics.impulses import MAX_MATRIX_SIZE
from ...numerics.inpainting import HOLE_MARGIN, HoleProjection
from ...numerics.leakage import convolve_with_window
from ...numerics.time_frequency import TimeWindow, choose_envelope_length
from ...numerics.windows import build_tukey_window, compute_taper_ramp
from ...psd import ParsedPsd
from ...spectra import prewhitening
from ...spectra.bins import BinsLike
from ...spectra.intervals import SampleIntervals
from ...tensors import iter_chunks
from .fourier_points import PSD_OVERSAMPLING
from .inputs import parse_bands
from .points import (
    DiagonalMap,
    LinearMap,
    SignalPoints,
    apply_stages,
    build_basis_stages,
    measure_weights,
)
from .series_input import SeriesSelection

_RAMP_FRACTIONS = (1 / 1024, 1 / 256, 1 / 128, 1 / 64, 1 / 32, 1 / 16, 1 / 8)  # of the interval
_RAMP_COST = 0.3  # below 1, because a signal seldom lies in a ramp
_MAX_HOLE_SAMPLES = 2048  # of the envelope, in one series
_MAX_FINE_LENGTH = 2**22


class FilteredRows(NamedTuple):
    """Prewhitened ``samples[row, time]``, which are zero where ``is_missing``."""

    samples: Tensor
    is_missing: Tensor
    taps: Tensor


class PreparedSeries:
    """The steps that do not depend on the PSD. `build_points` runs the others.

    Attributes:
        selection: The input, with its band cut back to ``bands``.
        template_spans: For each length that a template may have, its range in the bands.
    """

    def __init__(self, selection: SeriesSelection, bands: BinsLike, *, has_channels: bool) -> None:
        bins, first = parse_bands(selection.frequencies, bands), selection.indices.start
        indices = slice(first + bins.span.start, first + bins.span.stop)
        self.template_spans = {
            len(selection.frequencies): bins.span,
            indices.stop - indices.start: slice(None),
            len(selection.all_frequencies): indices,
        }
        self.selection = selection = replace(selection, indices=indices)
        self._bands = replace(bins, offsets=bins.offsets - bins.offsets[0])
        batch_shape = selection.samples.shape[:-1]
        self._shape = batch_shape if has_channels else (*batch_shape, 1)
        self._is_valid = selection.find_valid_series().view(-1, 1)
        rows = selection.samples[..., selection.interval].reshape(len(self._is_valid), -1)
        first_valid = rows[self._is_valid[:, 0].long().argmax()]
        self._rows = _prewhiten_rows(rows.where(self._is_valid, first_valid))
        count = indices.stop - indices.start
        self._is_hole, self._is_tapered = _classify_holes(self._rows.is_missing, count)

    def build_points(self, psd: ParsedPsd, basis: str) -> SignalPoints:
        selection, frequencies = self.selection, self.selection.frequencies
        window, expected, unwindowed = self._choose_window(psd)
        indices, sample_count = selection.indices, selection.sample_count
        response = torch.fft.rfft(self._rows.taps, sample_count)[:, indices]
        spectrum = torch.fft.rfft(self._rows.samples * window)[:, indices] / selection.sample_rate
        spectrum = spectrum.where(self._is_valid, math.nan)
        spectrum, response, expected, unwindowed = (
            x.reshape(*self._shape, -1) for x in (spectrum, response, expected, unwindowed)
        )
        # The phase undoes that of the prewhitening filter, so that the whole has none.
        whitening = (4 / selection.duration / expected).sqrt() * response.sgn().conj()
        window_stage = TimeWindow.from_samples(window.view(*self._shape, -1), len(frequencies))
        projection: list[LinearMap] = []
        if self._is_hole.any():
            projection = [HoleProjection.from_mask(whitening, self._is_hole.view(*self._shape, -1))]
        stages: list[LinearMap] = [DiagonalMap(whitening), *projection]
        reference = expected / response.abs().square()
        whitened = apply_stages(stages, spectrum)
        basis_stages = build_basis_stages(
            basis, whitened, reference.rsqrt(), indices.start, self._bands
        )
        data = apply_stages(basis_stages, whitened)
        coloring = DiagonalMap((unwindowed / expected).sqrt() / whitening)
        noise_stages: list[LinearMap] = [coloring, window_stage, *stages]
        # The probes lack the leakage from outside the band, which `expected` includes.
        tapered = measure_weights(noise_stages[:3], (), data)
        correction = window.square().mean(-1).view(*self._shape, 1) / tapered
        return SignalPoints(
            data=data,
            whitening=expected.new_ones(()).expand(data.shape),
            weights=correction * measure_weights(noise_stages, basis_stages, data),
            stages=(DiagonalMap(response), window_stage, *stages, *basis_stages),
            frequencies=frequencies,
            psd=reference,
            duration=selection.duration,
            bands=self._bands,
            point_frequencies=frequencies,
            basis=basis,
        )

    def _choose_window(self, psd: ParsedPsd) -> tuple[Tensor, ...]:
        """Return the taper that loses least to leakage and to its ramps, ``[row, time]``.

        Then follow the prewhitened series' expected periodogram under it, and its PSD averaged
        over each frequency's cell.
        """
        selection, samples = self.selection, self._rows.samples
        sample_count, indices = selection.sample_count, selection.indices
        factor = PSD_OVERSAMPLING if PSD_OVERSAMPLING * sample_count <= _MAX_FINE_LENGTH else 2
        fine = slice(factor * indices.start, factor * (indices.stop - 1) + 1)
        fine_indices = torch.arange(fine.start, fine.stop, device=samples.device).double()
        batch_shape = selection.samples.shape[:-1]
        fine_psd = psd.evaluate_at(fine_indices / (factor * selection.duration), batch_shape)
        fine_psd = (
            fine_psd.detach().expand(*batch_shape, len(fine_indices)).reshape(len(samples), -1)
        )
        # Low frequencies count for more, as they do in most signals.
        importance = selection.frequencies.rsqrt()

        chosen = []
        for rows in iter_chunks(len(samples), factor * sample_count, samples.device):
            spectrum = _compute_periodogram(
                samples[rows], factor * sample_count, selection.sample_rate
            )
            gain = prewhitening.compute_filter_gain(self._rows.taps[rows], factor * sample_count)
            spectrum[:, fine] = fine_psd[rows] * gain[:, fine]
            windows = _build_windows(self._is_tapered[rows])
            expected = convolve_with_window(spectrum, windows, sample_count)[..., indices]
            cells = spectrum[:, fine.start - factor // 2 : fine.stop + factor // 2 - 1]
            unwindowed = cells.unflatten(-1, (-1, factor)).mean(-1)
            kept = (unwindowed / expected).clamp(max=1) @ importance
            best = (
                (kept * windows.square().mean(-1) ** _RAMP_COST)
                .nan_to_num(0)
                .argmax(0)[None, :, None]
            )
            chosen.append(
                [*(x.take_along_dim(best, 0)[0] for x in (windows, expected)), unwindowed]
            )
        return tuple(torch.cat(parts) for parts in zip(*chosen, strict=True))


def _prewhiten_rows(rows: Tensor) -> FilteredRows:
    is_gap, sample_count = rows.isnan(), rows.shape[-1]
    centered = (rows - rows.nanmedian(-1, keepdim=True).values).masked_fill_(is_gap, 0)
    scale = centered.abs().amax(-1, keepdim=True)
    taps = prewhitening.fit_filter(centered / scale, ~is_gap if is_gap.any() else None)
    taps = prewhitening.damp_filter_zeros(taps, sample_count)
    order = taps.shape[-1] - 1
    filtered = torch.zeros_like(centered)
    prewhitening.apply_filter(taps, centered, out=filtered[:, order:])
    gap_count = pad(is_gap.cumsum(-1), (1, 0))
    is_missing = pad(gap_count[:, order + 1 :] > gap_count[:, : -order - 1], (order, 0), value=True)
    filtered.masked_fill_(is_missing, 0)
    filtered -= filtered.sum(-1, keepdim=True) / (~is_missing).sum(-1, keepdim=True)
    return FilteredRows(filtered.masked_fill_(is_missing, 0), is_missing, taps)


def _classify_holes(is_missing: Tensor, frequency_count: int) -> tuple[Tensor, Tensor]:
    """Return the envelope's samples to inpaint, and the series' samples to taper to zero at.

    The shortest holes of each row are inpainted, as far as the memory of the projection allows.
    """
    row_count, sample_count = is_missing.shape
    holes, length = SampleIntervals.from_mask(is_missing), choose_envelope_length(frequency_count)
    start = holes.start * length // sample_count - HOLE_MARGIN
    stop = -(-holes.stop * length // sample_count) + HOLE_MARGIN
    is_inside = (start >= 0) & (stop <= length) & (holes.start > 0)
    limit = min(_MAX_HOLE_SAMPLES, math.isqrt(MAX_MATRIX_SIZE // row_count), length // 2)
    cost = (stop - start).where(is_inside, limit + 1).clamp(max=limit + 1)
    order = (holes.row * (limit + 2) + cost).argsort(stable=True)
    row_costs = holes.sum_by_row(cost)
    cumulative = cost[order].cumsum(0) - (row_costs.cumsum(0) - row_costs)[holes.row]
    is_inpainted = torch.empty_like(is_inside).scatter_(0, order, cumulative <= limit)
    on_envelope = replace(holes, start=start, stop=stop, row_length=length)
    return on_envelope.select(is_inpainted).to_mask(), holes.select(~is_inpainted).to_mask()


def _build_windows(is_zero: Tensor) -> Tensor:
    """Return ``[ramp, row, time]``, rising from the ends and from each run of ``is_zero``."""
    is_zero = is_zero[:1] if (is_zero == is_zero[0]).all() else is_zero
    index = torch.arange(is_zero.shape[-1], dtype=torch.float64, device=is_zero.device)
    after, before = (
        index - 1 - index.where(mask, -1).cummax(-1).values for mask in (is_zero, is_zero.flip(-1))
    )
    ramps = (max(fraction * len(index), 1) for fraction in _RAMP_FRACTIONS)
    windows = [compute_taper_ramp(after, n) * compute_taper_ramp(before, n).flip(-1) for n in ramps]
    return torch.stack(windows).masked_fill_(is_zero, 0)


def _compute_periodogram(rows: Tensor, fft_length: int, sample_rate: float) -> Tensor:
    """Return the Hann periodogram, which stands for the PSD outside the band."""
    window = build_tukey_window(rows.shape[-1], 1.0, rows.device)
    power = torch.view_as_real(torch.fft.rfft(rows * window, fft_length)).square_()
    return (power[..., 0] + power[..., 1]) * (2 / (sample_rate * window.square().sum()))
