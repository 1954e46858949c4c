"""A fitted PSD, and its use as a filter."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError
from ...numerics.leakage import convolve_with_window, interpolate_even_grid
from ...rng import create_generator
from ...tensors import as_float64
from ..conditioning import ConditioningConfig, condition_rows
from ..fourier import choose_fft_length
from ..frequency_grid import FrequencyGrid
from ..gaps import find_invalid_rows, mask_constant_runs
from ..lines import SpectralLines
from ..prewhitening import compute_filter_gain
from ..series_batch import SeriesBatch

_WHITENING_TAPER = 0.04  # the fraction of each contiguous interval that `whiten_series` tapers
_MAX_NOISELESS_RATIO = 0.02  # noise has a median ratio of 0.69, times the fraction outside gaps
_OVERSAMPLING = 4  # of a window's frequency grid, on which its expected periodogram is interpolated


@dataclass(frozen=True, eq=False, repr=False)
class FittedPsd:
    """One-sided PSDs in units²/Hz. The public tensors are ``[..., frequency]`` over the band.

    Attributes:
        curves: ``[PSD or floor, estimate or low or high, ..., index]``, from 0 Hz to Nyquist.
        periodogram: What was fitted.
    """

    sample_rate: float
    grid: FrequencyGrid
    curves: Tensor
    spectral_lines: SpectralLines
    periodogram: Tensor

    @property
    def frequencies(self) -> Tensor:
        return self.grid.frequencies

    @property
    def full_psd(self) -> Tensor:
        """The PSD at every Fourier frequency from 0 Hz to Nyquist, inside the band or not."""
        return self.curves[0, 0]

    @property
    def psd(self) -> Tensor:
        """The PSD with its lines: the one to filter with."""
        return self.curves[0, 0, ..., self.grid.indices]

    @property
    def psd_low(self) -> Tensor:
        return self.curves[0, 1, ..., self.grid.indices]

    @property
    def psd_high(self) -> Tensor:
        return self.curves[0, 2, ..., self.grid.indices]

    @property
    def noise_floor(self) -> Tensor:
        """The PSD without its lines."""
        return self.curves[1, 0, ..., self.grid.indices]

    @property
    def noise_floor_low(self) -> Tensor:
        return self.curves[1, 1, ..., self.grid.indices]

    @property
    def noise_floor_high(self) -> Tensor:
        return self.curves[1, 2, ..., self.grid.indices]

    def evaluate_psd(self, frequencies: Any, window: Any = None) -> Tensor:
        """Return the PSD at ``frequencies``, from 0 to Nyquist, as ``[..., *frequencies.shape]``.

        Args:
            window: The samples of your own window. The result is then the expected periodogram
                under it, leakage included, which is what windowed data should be divided by.
        """
        psd = self.full_psd
        frequencies = as_float64(frequencies, "frequencies", psd.device)
        position = 2 * frequencies / self.sample_rate
        if not ((position >= 0) & (position <= 1 + 1e-6)).all():
            message = f"frequencies= must lie from 0 to {self.sample_rate / 2:g} Hz"
            raise InputError(message, parameters=("frequencies",))
        if window is not None:
            window = as_float64(window, "window", psd.device)
            if window.ndim != 1 or not 0 < window.square().sum() < math.inf:
                message = "window= must be one row of finite samples, not all zero"
                raise InputError(message, parameters=("window",))
            psd = convolve_with_window(psd, window, _OVERSAMPLING * len(window))
        return interpolate_even_grid(psd, position)

    def whiten_series(self, x: Any) -> Tensor:
        """Return ``x[..., time]`` filtered to a flat spectrum over the band, with unit variance.

        The filter depends on the PSD and the gaps only, so it whitens a noiseless template too. It
        has zero phase, so times are unchanged. Gaps are NaN; a held value is one in noise, but
        not in a template. 2% of each contiguous interval is tapered at either end. Transients are
        left in.
        """
        batch = SeriesBatch.from_input(x, self.sample_rate, self.curves.device)
        psd = self.full_psd
        try:
            shape = torch.broadcast_shapes(batch.batch_shape, psd.shape[:-1])
        except RuntimeError as error:
            raise InputError(
                f"x= has the batch shape {tuple(batch.batch_shape)}, which does not broadcast with "
                f"the estimate's {tuple(psd.shape[:-1])}",
                parameters=("x",),
            ) from error
        rows = batch.read_rows().view(*batch.batch_shape, -1)
        rows = rows.expand(*shape, -1).reshape(-1, batch.sample_count)
        psd = psd.expand(*shape, -1).reshape(len(rows), -1)
        if (masked := mask_constant_runs(rows)) is not rows:
            rows = rows.where(_is_noiseless(rows, psd, self.sample_rate), masked)
        if invalid_rows := find_invalid_rows(rows):
            raise InputError(next(iter(invalid_rows.values())))
        fft_length = choose_fft_length(batch.sample_count)
        config = ConditioningConfig(fft_length=fft_length, taper=_WHITENING_TAPER)
        chunk = condition_rows(rows, config, reference_noise=_synthesize_noise(psd))

        window = chunk.intervals.to_mask().double()
        chunk.intervals.apply_taper(window)
        gain = compute_filter_gain(chunk.taps, self.grid.fft_length)
        expected = convolve_with_window(psd * gain, window, fft_length)
        frequencies = torch.fft.rfftfreq(
            fft_length, 1 / self.sample_rate, dtype=psd.dtype, device=psd.device
        )
        in_band = (frequencies >= self.grid.band[0]) & (frequencies <= self.grid.band[1])
        # The reversed taps undo the prewhitening filter's phase and its delay.
        phase = torch.fft.rfft(chunk.taps.flip(-1), fft_length).sgn()
        variance = expected * (self.sample_rate / 2 * in_band.double().mean())
        response = phase * (chunk.scale * in_band * variance.rsqrt())
        white = torch.fft.irfft(torch.fft.rfft(chunk.samples) * response, fft_length)
        return white[:, : batch.sample_count].where(~rows.isnan(), math.nan).view(*shape, -1)


def _is_noiseless(rows: Tensor, psd: Tensor, sample_rate: float) -> Tensor:
    """Return whether each row lies far below ``psd`` at most frequencies, ``[row, 1]``."""
    power = torch.fft.rfft(rows.nan_to_num()).abs().square_() * (2 / sample_rate / rows.shape[-1])
    position = torch.linspace(0, 1, power.shape[-1], dtype=psd.dtype, device=psd.device)
    ratio = power / interpolate_even_grid(psd, position)
    return ratio.median(-1, keepdim=True).values < _MAX_NOISELESS_RATIO


def _synthesize_noise(psd: Tensor) -> Tensor:
    """Return ``[row, time]`` with the shape of ``psd[row, frequency]``, and fixed random phases."""
    generator = create_generator(0, psd.device)
    phase = torch.rand(psd.shape[-1], generator=generator, dtype=psd.dtype, device=psd.device)
    amplitude = (psd / psd.amax(-1, keepdim=True)).nan_to_num_(1).sqrt_()
    return torch.fft.irfft(torch.polar(amplitude, 2 * math.pi * phase))
