"""The PSD of a series that holds a signal, which must not raise it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from ...numerics.interpolate import interpolate_linear
from ...numerics.windows import build_tukey_window
from ...psd import ParsedPsd
from ...spectra.config import WhiteningConfig
from ...spectra.psd_fit.fitting import fit_psd
from ...spectra.psd_fit.result import FittedPsd
from ...spectra.series_batch import SeriesBatch
from .series_input import SeriesSelection
from .series_points import PreparedSeries

_MIN_OFF_SOURCE_DURATIONS = 2  # of the interval; with fewer, lines are poorly resolved
_BLOCK_SIZE = 64  # frequencies in a block of the spectrogram
_EXCESS_THRESHOLD = 4.5  # of the mean power of 3 × 3 cells, relative to the noise's


def has_off_source_data(selection: SeriesSelection) -> bool:
    """Whether every valid series has enough samples outside the interval for a PSD."""
    is_present = ~selection.samples.isnan()
    counts = is_present.sum(-1) - is_present[..., selection.interval].sum(-1)
    is_enough = counts >= _MIN_OFF_SOURCE_DURATIONS * selection.sample_count
    return bool((is_enough | ~selection.find_valid_series()).all())


def fit_series_psd(selection: SeriesSelection, *, off_source: bool = False) -> FittedPsd:
    """Fit the PSD to all the samples of ``selection``, or to those outside its interval."""
    samples = selection.samples
    if off_source:
        samples = samples.clone()
        samples[..., selection.interval] = math.nan
    batch = SeriesBatch.from_input(samples, selection.sample_rate, None)
    return fit_psd(batch, WhiteningConfig(band=(0, math.inf)))


def as_reference(fitted: FittedPsd, *, with_lines: bool = True) -> ParsedPsd:
    """Return the estimate as a reference. A series with no estimate gets a PSD of 1."""
    evaluate_psd: Callable[[Tensor], Tensor] = fitted.evaluate_psd
    if not with_lines:
        evaluate_psd = partial(interpolate_linear, fitted.frequencies, fitted.noise_floor)
    return ParsedPsd(lambda frequencies: evaluate_psd(frequencies).nan_to_num(1))


def estimate_psd_without_waveform(series: PreparedSeries) -> ParsedPsd:
    """Estimate the PSD outside the interval, or else with the excess power in it subtracted."""
    selection = series.selection
    if has_off_source_data(selection):
        return as_reference(fit_series_psd(selection, off_source=True))
    first_estimate = as_reference(fit_series_psd(selection))
    points = series.build_points(first_estimate, "frequency")
    if len(points.frequencies) < 2 * _BLOCK_SIZE:
        return first_estimate
    excess = _extract_excess_power(points.data.flatten(0, -2)).view_as(points.data)
    if not excess.any():
        return first_estimate
    template = (excess * (points.psd * (points.duration / 4)).sqrt()).view(
        *selection.samples.shape[:-1], -1
    )
    return as_reference(fit_series_psd(selection.subtract_template(template)))


def _extract_excess_power(whitened: Tensor) -> Tensor:
    """Return the part of ``whitened[row, frequency]`` that is far above the noise at some time.

    It is measured from the noise half an interval away, which its subtraction then leaves in its
    place. Silence there would bias the PSD low.
    """
    window = build_tukey_window(_BLOCK_SIZE, 1.0, whitened.device)
    options: dict[str, Any] = {
        "n_fft": _BLOCK_SIZE,
        "hop_length": _BLOCK_SIZE // 4,
        "window": window,
    }
    spectrogram = torch.stft(
        whitened.nan_to_num(0), **options, pad_mode="constant", return_complex=True
    )
    power = spectrogram.abs().square()
    noise_power = power.median(-2, keepdim=True).values / math.log(2)
    is_excess = avg_pool2d(power, 3, 1, 1) > _EXCESS_THRESHOLD * avg_pool2d(
        noise_power, (1, 5), 1, (0, 2), count_include_pad=False
    )
    mask = max_pool2d(is_excess.double(), 3, 1, 1)
    excess = mask * (spectrogram - (spectrogram * (1 - mask)).roll(_BLOCK_SIZE // 2, -2))
    return torch.istft(excess, **options, length=whitened.shape[-1], return_complex=True)
