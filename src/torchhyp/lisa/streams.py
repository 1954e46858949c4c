"""Gaussian time series: instrument noise, a background, and a control for the Galaxy."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import scipy.fft
import torch
from torch import Tensor

from ..errors import InputError
from ..io.tdi import AET_FROM_XYZ
from ..numerics.interpolate import interpolate_linear
from ..psd import PsdLike
from ..simulation import colored_noise, get_generator_device, validate_sampling
from ..tensors import as_float64
from .averages import build_log_edges, locate_bins
from .backgrounds import phase_transition
from .constants import SAMPLE_INTERVAL, YEAR
from .noise import noise_psd, omega_sensitivity, validate_channels

_WEEKS_PER_YEAR = 52


def instrument_noise(
    samples: int,
    sample_rate: float = 1 / SAMPLE_INTERVAL,
    channels: str = "AET",
    *,
    generation: int = 1,
    batch_shape: Sequence[int] = (),
    generator: torch.Generator | None = None,
) -> Tensor:
    """Noise ``[*batch, channel, time]`` with the spectra and cross-spectra of `noise_csd`.

    Example:
        >>> instrument_noise(1000, channels="XYZ", generator=torch.Generator()).shape
        torch.Size([3, 1000])
    """
    validate_sampling(samples, sample_rate)
    names = validate_channels(channels)
    if names[0] in "XYZ":
        options: dict[str, Any] = {"generation": generation, "batch_shape": batch_shape}
        aet = instrument_noise(samples, sample_rate, generator=generator, **options)
        return in_channels(aet, names)
    psds = (partial(noise_psd, channel=name, generation=generation) for name in names)
    noises = [
        _draw_truncated_noise(psd, 2, samples, sample_rate, batch_shape, generator) for psd in psds
    ]
    return torch.stack(noises, -2)


def phase_transition_signal(
    samples: int,
    sample_rate: float = 1 / SAMPLE_INTERVAL,
    *,
    generation: int = 1,
    generator: torch.Generator | None = None,
    **parameters: float,
) -> Tensor:
    """A `phase_transition` with these parameters in A, E and T, ``[3, time]``.

    Its ratio to the noise PSD in A and E equals its ratio to `omega_sensitivity`. T is zero.
    """
    validate_sampling(samples, sample_rate)

    def compute_psd(f: Tensor) -> Tensor:
        power_ratio = phase_transition(f, **parameters) / omega_sensitivity(f)
        return power_ratio * noise_psd(f, generation=generation)

    a, e = (
        _draw_truncated_noise(compute_psd, 2, samples, sample_rate, (), generator) for _ in "AE"
    )
    return torch.stack([a, e, torch.zeros_like(a)])


def in_channels(aet: Any, channels: str) -> Tensor:
    """Convert ``aet[..., 3, time]`` to a subset of A, E and T, or of X, Y and Z."""
    names = validate_channels(channels)
    aet = aet if isinstance(aet, Tensor) else torch.as_tensor(aet)
    if aet.shape[-2:-1] != (3,):
        raise InputError(
            f"aet= must have shape [..., 3, time], not {list(aet.shape)}", parameters=("aet",)
        )
    if names[0] in "AET":
        return aet[..., ["AET".index(name) for name in names], :]
    aet = aet.to(torch.result_type(aet, 1.0))
    return aet.new_tensor(AET_FROM_XYZ.T[["XYZ".index(name) for name in names]]) @ aet


def gaussian_control(
    signal: Any,
    sample_rate: float = 1 / SAMPLE_INTERVAL,
    *,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Gaussian noise with a signal's spectrum and yearly modulation, but none of its sources.

    It is the null case for an analysis of the Galaxy: cyclostationary but Gaussian. The spectrum
    is estimated in bins 5% wide, and the modulation as the mean square in each week of the year.

    Args:
        signal: Without instrument noise, ``[..., time]``. Each series gets an independent control.
        sample_rate: The sample rate in Hz.
        generator: The random number generator, and the device of the result.
    """
    signal = as_float64(signal, "signal", get_generator_device(generator))
    if signal.ndim == 0 or signal.shape[-1] < 4 or not signal.isfinite().all():
        raise InputError(
            "signal= must be a finite time series of at least 4 samples", parameters=("signal",)
        )
    samples, control = signal.shape[-1], torch.empty_like(signal).contiguous()
    validate_sampling(samples, sample_rate)
    for series, result in zip(signal.reshape(-1, samples), control.view(-1, samples), strict=True):
        series = series - series.mean()
        psd = _estimate_binned_psd(series, sample_rate)
        noise = _draw_truncated_noise(psd, 1, samples, sample_rate, (), generator, series.device)
        result.copy_(noise * _estimate_modulation(series, sample_rate).sqrt_())
    return control


def _draw_truncated_noise(
    psd: PsdLike,
    length_factor: int,
    samples: int,
    sample_rate: float,
    batch_shape: Sequence[int],
    generator: torch.Generator | None,
    device: torch.device | None = None,
) -> Tensor:
    """Truncate periodic noise of a fast FFT length of at least ``length_factor * samples``."""
    length = scipy.fft.next_fast_len(length_factor * samples, real=True)
    noise = colored_noise(
        psd, length, sample_rate, batch_shape=batch_shape, periodic=True, generator=generator
    )
    return noise[..., :samples].to(device, copy=True)


def _estimate_binned_psd(series: Tensor, sample_rate: float) -> PsdLike:
    length = scipy.fft.next_fast_len(len(series), real=True)
    f = torch.fft.rfftfreq(length, 1 / sample_rate, dtype=series.dtype, device=series.device)[1:]
    periodogram = torch.view_as_real(torch.fft.rfft(series, length)[1:]).square().sum(-1)
    # Narrower bins would copy the peaks of individual binaries to the control.
    edges = build_log_edges(float(f[0]), float(f[-1]), f.device)[::2]
    periodogram *= 2 / sample_rate / len(series)
    centers, means = _compute_bin_means(locate_bins(f, edges), f, periodogram)
    return lambda f: interpolate_linear(centers, means, f.to(centers))


def _estimate_modulation(series: Tensor, sample_rate: float) -> Tensor:
    """Return the variance at each sample, divided by its mean."""
    duration = len(series) / sample_rate
    year = min(YEAR, duration)
    time = torch.arange(len(series), dtype=series.dtype, device=series.device) / sample_rate
    year_fraction = (time / year).frac_()
    week_index = (year_fraction * math.ceil(_WEEKS_PER_YEAR * year / YEAR)).long()
    centers, means = _compute_bin_means(week_index, year_fraction, series.square())
    if duration >= YEAR:  # periodic boundary
        centers = torch.cat([centers[-1:] - 1, centers, centers[:1] + 1])
        means = torch.cat([means[-1:], means, means[:1]])
    variance = interpolate_linear(centers, means, year_fraction)
    return variance / variance.mean().clamp(min=torch.finfo(series.dtype).tiny)


def _compute_bin_means(bins: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the means of ``x`` and ``y`` in each non-empty bin."""
    counts = bins.bincount()
    x, y = ((bins.bincount(weights) / counts)[counts > 0] for weights in (x, y))
    return x, y
