"""The expected periodogram of an estimated PSD under a window."""

import math

import torch
from torch import Tensor

from .interpolate import blend_neighbors

TAPER_FRACTION = 0.25  # of the Tukey window under which PSDs are estimated; more would bias tests
# 1 + gain·(1 − exp(−(lag/scale)²)) fits the inverse of that window's autocorrelation to 5%, for
# lags up to half of its length. Unlike the inverse it is analytic, so it adds no far leakage.
_SHARPENING_GAIN, _SHARPENING_LAG = 2.2, 0.5
_MAX_SHARPENING = 0.5  # of the plain convolution, since a sharpened kernel has negative lobes


def convolve_with_window(psd: Tensor, window: Tensor, fft_length: int) -> Tensor:
    """Return the expected periodogram under ``window``, on the grid of an ``fft_length`` transform.

    ``psd[..., index]`` runs evenly from 0 Hz to Nyquist. Its lines already have the width of the
    window that it was estimated under, so that one is divided out. ``fft_length`` is at least the
    length of ``window``.
    """
    length, step_count = window.shape[-1], psd.shape[-1] - 1
    if (factor := math.ceil(length / step_count)) > 1:  # to reach the window's last lag
        position = torch.linspace(0, 1, factor * step_count + 1, dtype=psd.dtype, device=psd.device)
        psd = interpolate_even_grid(psd, position)
    overlap = _compute_overlap(window)
    lag = torch.arange(length, dtype=psd.dtype, device=psd.device) / (2 * step_count)
    gain = _SHARPENING_GAIN * min(1, 2 * step_count / length) ** 2
    sharpening = 1 - gain * torch.expm1(-((lag / _SHARPENING_LAG) ** 2))
    covariance = torch.fft.irfft(psd)[..., :length]
    plain, sharpened = (
        2 * torch.fft.rfft(covariance * weights, fft_length).real - covariance[..., :1]
        for weights in (overlap, overlap * sharpening)
    )
    rounding = torch.finfo(psd.dtype).eps * covariance[..., :1]
    return sharpened.clamp(_MAX_SHARPENING * plain, plain / _MAX_SHARPENING).maximum(rounding)


def interpolate_even_grid(values: Tensor, position: Tensor) -> Tensor:
    """Interpolate ``values[..., index]`` linearly, at a ``position`` from 0 to 1."""
    scaled = position * (values.shape[-1] - 1)
    index = scaled.long().clamp(max=values.shape[-1] - 2)
    return blend_neighbors(values, index, scaled - index)


def _compute_overlap(window: Tensor) -> Tensor:
    """Return the window's autocorrelation at lags from 0, where it is 1."""
    spectrum = torch.fft.rfft(window, 2 * window.shape[-1])
    overlap = torch.fft.irfft(spectrum.real**2 + spectrum.imag**2)[..., : window.shape[-1]]
    return overlap / overlap[..., :1]
