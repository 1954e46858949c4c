"""Gaussian noise with spectra that are hard to whiten. The Nyquist frequency is 1 Hz."""

import math

import numpy as np
import scipy.signal
import torch

import torchhyp as th

SAMPLE_RATE = 2.0


def _evaluate_step(f, edge, width):
    return (1 + torch.tanh((edge - f) / width)) / 2


def _compute_filter_gain(sections, f):
    return torch.tensor(np.abs(scipy.signal.sosfreqz(sections, math.pi * f.numpy())[1]) ** 2)


def _evaluate_ligo_psd(f):
    hz = 2048 * f
    return 1 + 1e8 / (1 + (hz / 10) ** 16) + (50 / hz.clamp(min=10)) ** 4 + (hz / 300) ** 2


SHAPES = {
    "white": torch.ones_like,
    "red": lambda f: f**-6,
    "blue": lambda f: f**4,
    "LISA": lambda f: th.lisa.noise_psd(f / 30, generation=2),
    "LISA, three nulls": lambda f: th.lisa.noise_psd(f / 10, generation=2),
    "LISA, red with a knee": lambda f: (
        th.lisa.noise_psd(f / 30, generation=2) * f**-4 * (1 + 4 * _evaluate_step(f, 0.075, 0.003))
    ),
    "LIGO with roll-off": lambda f: _evaluate_ligo_psd(f) / (1 + (f / 0.83) ** 80),
    "LIGO with Butterworth": lambda f: (
        _evaluate_ligo_psd(f) * _compute_filter_gain(scipy.signal.butter(8, 0.8, output="sos"), f)
    ),
    "elliptic filter": lambda f: (
        _compute_filter_gain(scipy.signal.ellip(8, 0.5, 80, 0.8, output="sos"), f) / f
    ),
    "knee": lambda f: 1 + 100 * _evaluate_step(f, 0.03, 0.002),
    "step": lambda f: 1 + 29 * (f < 0.2).double(),
    "resonance": lambda f: 1 / ((1 - (f / 0.15) ** 2) ** 2 + (f / 0.15 / 30) ** 2),
    "ripple": lambda f: (1.3 + torch.cos(150 * f)) / f,
    "notch": lambda f: ((f - 0.12) ** 2 + 1e-8) / ((f - 0.12) ** 2 + 0.005**2),
}


LINE_FLOOR = SHAPES["LIGO with roll-off"]
# Frequency, full width, and power over the floor's PSD, all in Hz. A width of 0 is a sinusoid.
LINES = (
    (0.0163, 0, 0.03),
    (0.0244, 3e-5, 0.05),
    (0.0488, 0, 0.004),
    (0.0732, 6e-5, 0.01),
    (0.151, 0, 0.2),
    (0.2391, 0, 8),
    (0.2407, 2e-5, 1),
    (0.2452, 0, 25),
    (0.481, 1e-4, 0.3),
    (0.4873, 0, 2),
    (0.722, 0, 0.1),
)


def simulate_noise(psd, sample_count, series_count, generator):
    return torch.stack(
        [
            th.colored_noise(psd, sample_count, SAMPLE_RATE, generator=generator)
            for _ in range(series_count)
        ]
    )


def add_gaps(x, gap_count, fraction, generator):
    """Set `fraction` of each series to NaN, in `gap_count` gaps at random indices."""
    gap_length = round(fraction * x.shape[-1] / gap_count)
    starts = torch.randint(x.shape[-1] - gap_length, (len(x), gap_count, 1), generator=generator)
    return x.scatter(-1, (starts + torch.arange(gap_length)).flatten(1), math.nan)


def add_glitch(x, psd, snr, generator, position=None):
    """Add a burst colored by `psd`, at the fraction `position` of the duration or at random."""
    sample_count = x.shape[-1]
    f = torch.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE, dtype=x.dtype)[1:]
    if position is None:
        position = torch.rand(len(x), 1, generator=generator, dtype=x.dtype)
    envelope = (f / 0.02) ** 4 / (1 + (f / 0.02) ** 4) * torch.exp(-((f / 0.4) ** 2))
    amplitude = snr * envelope / envelope.norm() * (psd(f) * sample_count * SAMPLE_RATE / 4).sqrt()
    spectrum = amplitude * torch.exp(-2j * math.pi * f * position * sample_count / SAMPLE_RATE)
    return x + torch.fft.irfft(torch.nn.functional.pad(spectrum, (1, 0)), sample_count)


def simulate_modulated_noise(sample_count, generator, width=0.003):
    """Return LISA noise plus a foreground with a sharp knee, modulated by 60% over 8 periods."""

    def compute_instrument_psd(f):
        return th.lisa.noise_psd(f / 30)

    def compute_foreground_psd(f):
        return 5 * compute_instrument_psd(f) * _evaluate_step(f, 0.075, width)

    modulation = 1 + 0.6 * torch.cos(16 * math.pi * torch.arange(sample_count) / sample_count)
    instrument, foreground = (
        simulate_noise(psd, sample_count, 1, generator)[0]
        for psd in (compute_instrument_psd, compute_foreground_psd)
    )
    return instrument + modulation.sqrt() * foreground


def add_line(x, psd, frequency, power_ratio, generator):
    """Add a sinusoid whose untapered periodogram peaks at `power_ratio` times `psd`."""
    sample_count = x.shape[-1]
    offset, phase = torch.rand(2, len(x), 1, generator=generator, dtype=x.dtype)
    cycles = (frequency / SAMPLE_RATE + offset / sample_count) * torch.arange(sample_count) + phase
    amplitude = (
        2 * power_ratio * psd(torch.tensor([frequency]).double()) * SAMPLE_RATE / sample_count
    ).sqrt()
    return x + amplitude * torch.cos(2 * math.pi * cycles)


def add_variance_scatter(x, excess, generator):
    """Give each Fourier coefficient a log-normal variance, whose relative variance is `excess`."""
    coefficients, sigma = torch.fft.rfft(x), math.sqrt(math.log1p(excess))
    scatter = torch.randn(coefficients.shape, generator=generator, dtype=x.dtype)
    return torch.fft.irfft(coefficients * torch.exp(sigma * scatter / 2 - sigma**2 / 4))


def add_lines(x, psd, generator):
    """Add `LINES`. A wide one is a Gaussian process whose Lorentzian wings fade at ten widths."""
    duration = x.shape[-1] / SAMPLE_RATE
    for frequency, width, power in LINES:
        if not width:
            x = add_line(x, psd, frequency, power * duration, generator)

    def compute_wide_psd(f):
        offsets = [((f - center) / width, width, power) for center, width, power in LINES if width]
        profiles = (
            2 * p / (math.pi * w) * torch.exp(-((d / 10) ** 2)) / (1 + 4 * d**2)
            for d, w, p in offsets
        )
        return psd(f) * sum(profiles)

    return x + simulate_noise(compute_wide_psd, x.shape[-1], len(x), generator)
