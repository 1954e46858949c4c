"""The points of Fourier data, which may have been windowed.

A window makes the noise weaker at some times, which correlates neighbouring frequencies. After
whitening, the residual is divided by the window again, except where that is nearly zero.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError
from ...numerics.leakage import convolve_with_window
from ...numerics.time_frequency import TimeWindow, choose_envelope_length, resample_window
from ...psd import parse_psd
from ...spectra.bins import Bins, BinsLike
from .inputs import parse_bands, parse_window
from .points import (
    DiagonalMap,
    LinearMap,
    SignalPoints,
    apply_stages,
    build_basis_stages,
    measure_weights,
)
from .window_estimation import estimate_window

PSD_OVERSAMPLING = 8  # of the grid on which a PSD is convolved with a window
_MIN_VARIANCE = 0.25  # of the squared window; dividing by less would amplify its leakage
_MIN_GRID_OCCUPANCY = 0.25


@dataclass(frozen=True)
class GridScatter:
    """Put values at ``indices`` of a uniform grid, and zeros at its missing frequencies."""

    indices: Tensor
    size: int

    def __call__(self, values: Tensor) -> Tensor:
        return values.new_zeros(*values.shape[:-1], self.size).index_copy_(-1, self.indices, values)

    def select_values(self, grid_values: Tensor) -> Tensor:
        return grid_values[..., self.indices]


def build_fourier_points(
    data: Tensor,
    frequencies: Tensor,
    psd: Any,
    *,
    has_channels: bool,
    duration: float,
    bands: BinsLike,
    window: Any,
    basis: str,
    fits_level: bool,
) -> tuple[SignalPoints, slice]:
    """Return the points, and the range of ``frequencies`` that lies in the bands."""
    first = int(frequencies[0] == 0)
    bins = parse_bands(frequencies[first:], bands)
    span = slice(bins.span.start + first, bins.span.stop + first)
    selected, samples = frequencies[span], parse_window(window, frequencies, duration)
    grid = selected if getattr(psd, "shape", ())[-1:] == selected.shape else frequencies
    # An estimate also knows the power outside the band that leaks through the window.
    sample_count = round(duration * psd.sample_rate) if hasattr(psd, "evaluate_psd") else None
    psd_window = samples if samples is not None and len(samples) == sample_count else None
    parsed = parse_psd(1.0 if psd is None else psd, data.device, grid=grid, window=psd_window)
    data = data[..., span]

    def evaluate_psd(frequencies: Tensor) -> Tensor:
        values = parsed.evaluate_at(frequencies, data.shape[:-1]).detach()
        values = values.expand(*values.shape[:-1], len(frequencies))
        return values if has_channels else values.unsqueeze(-2)

    reference = evaluate_psd(selected)
    by_channel = data if has_channels else data.unsqueeze(-2)
    points = _build_plain_points(by_channel, selected, reference, duration, bins)
    scatter = _locate_on_grid(selected, duration)
    if scatter is None:
        if samples is not None or basis != "frequency":
            message = "window= and basis= require frequencies= that are spaced by 1/duration"
            raise InputError(message, parameters=("window", "basis", "frequencies"))
        return points, span

    data_window = samples
    if window is None:
        data_window = _infer_window(scatter(points.data * points.whitening), fits_level)
    if data_window is None and basis == "frequency":
        return points, span
    lacks_leakage = not parsed.is_on_grid and psd_window is None
    if data_window is not None and lacks_leakage and scatter.size == len(selected) > 1:
        length = 2 * (len(selected) - 1)
        fine = torch.linspace(
            0, 1, PSD_OVERSAMPLING * length // 2 + 1, device=data.device, dtype=torch.float64
        )
        fine_psd = evaluate_psd(selected[0].lerp(selected[-1], fine))
        # The band is treated as the whole spectrum of a shorter series.
        expected = convolve_with_window(fine_psd, resample_window(data_window, length), length)
        reference = expected.where(data_window.std(-1, keepdim=True) > 0, reference)
        points = _build_plain_points(by_channel, selected, reference, duration, bins)
    return _transform_points(points, scatter, data_window, samples, basis), span


def _build_plain_points(
    data: Tensor, frequencies: Tensor, psd: Tensor, duration: float, bands: Bins
) -> SignalPoints:
    whitening = (4 / duration / psd).sqrt().expand(data.shape)
    bands = replace(bands, offsets=bands.offsets - bands.offsets[0])
    return SignalPoints(
        data=data,
        whitening=whitening,
        weights=None,
        stages=(),
        frequencies=frequencies,
        psd=psd.expand(data.shape),
        duration=duration,
        bands=bands,
        point_frequencies=frequencies,
        basis="frequency",
    )


def _locate_on_grid(frequencies: Tensor, duration: float) -> GridScatter | None:
    """Return the indices of ``frequencies`` on a grid of 1/``duration``, if they mostly fill it."""
    position = (frequencies - frequencies[0]) * duration
    indices = position.round().long()
    size = int(indices[-1]) + 1
    is_on_grid = (position - indices).abs().max() < 0.1 and (indices.diff() > 0).all()
    is_filled = len(indices) >= _MIN_GRID_OCCUPANCY * size
    return GridScatter(indices, size) if is_on_grid and is_filled else None


def _infer_window(whitened: Tensor, fits_level: bool) -> Tensor | None:
    estimate = estimate_window(whitened)
    if estimate is None or fits_level:
        return estimate and estimate[0]
    # With a fixed level, a window's scale matters. Its peak is 1, or else its mean square is.
    window, variance = estimate
    rescaled_variance = 1 / window.square().mean(-1, keepdim=True)
    peak_variance = rescaled_variance.where(variance.square() > rescaled_variance, 1)
    is_noise = (variance / peak_variance).log().abs() < math.log(2)
    return (window * peak_variance.sqrt()).where(is_noise, 1) if is_noise.any() else None


def _transform_points(
    points: SignalPoints,
    scatter: GridScatter,
    data_window: Tensor | None,
    template_window: Tensor | None,
    basis: str,
) -> SignalPoints:
    size, frequencies = scatter.size, points.frequencies
    is_complete = size == len(frequencies)
    window_stages: list[LinearMap] = []
    equalizer: list[LinearMap] = []
    if data_window is not None:
        window = TimeWindow.from_samples(data_window, size)
        window_stages, equalizer = [window], [TimeWindow(_compute_equalizer(data_window, size))]

    bands, point_frequencies = points.bands, frequencies
    if basis != "frequency":
        offsets = torch.cat([scatter.indices, scatter.indices[-1:] + 1])[bands.offsets]
        bands = replace(bands, offsets=offsets)
        grid = torch.arange(size, device=frequencies.device)
        point_frequencies = frequencies[torch.searchsorted(scatter.indices, grid, right=True) - 1]

    whitening = scatter(points.whitening)
    stages: list[LinearMap] = [DiagonalMap(whitening), *equalizer]
    whitened = apply_stages(stages, scatter(points.data))
    first_index = max(round(float(frequencies[0]) * points.duration), 1)
    basis_stages = build_basis_stages(basis, whitened, whitening, first_index, bands)
    weights = None
    if window_stages or not is_complete:
        # In time, the notches of the whitening ring on where the window is zero.
        notches = torch.ones_like(points.whitening) if basis == "frequency" else points.whitening
        coloring, flattening = (DiagonalMap(scatter(x)) for x in (1 / notches, notches))
        noise_stages: list[LinearMap] = [coloring, *window_stages, flattening, *equalizer]
        weights = measure_weights(noise_stages, basis_stages, whitened).clamp(max=1)
    if weights is not None and basis == "frequency" and not is_complete:
        basis_stages = (scatter.select_values,)
        weights = scatter.select_values(weights) * (size / len(frequencies))
    data = apply_stages(basis_stages, whitened)
    template_stages = (*(() if template_window is None else window_stages), *stages, *basis_stages)
    return replace(
        points,
        data=data,
        whitening=data.real.new_ones(()).expand(data.shape),
        weights=weights,
        stages=template_stages if is_complete else (scatter, *template_stages),
        bands=bands,
        point_frequencies=point_frequencies,
        basis=basis,
    )


def _compute_equalizer(window: Tensor, coefficient_count: int) -> Tensor:
    """Return a smooth approximation of 1/``window``, which is bounded where that is small."""
    variance = resample_window(window, choose_envelope_length(coefficient_count)).square()
    peak = variance.amax(-1, keepdim=True)
    bounded = ((variance / peak).square() + _MIN_VARIANCE**2) / (1 + _MIN_VARIANCE**2)
    return (peak * bounded.sqrt()).rsqrt()
