"""Simulated strain: a chirp and a glitch in steep, line-filled noise that is not periodic."""

import math

import torch

import torchhyp as th

SAMPLE_RATE, DURATION, BAND = 512.0, 4.0, (20.0, 230.0)
SAMPLE_COUNT = round(SAMPLE_RATE * DURATION)
FREQUENCIES = torch.fft.rfftfreq(SAMPLE_COUNT, 1 / SAMPLE_RATE, dtype=torch.float64)
IS_IN_BAND = (BAND[0] <= FREQUENCIES) & (BAND[1] >= FREQUENCIES)
LINES = {35.9: 3e3, 60.0: 1e4, 120.0: 300, 141.37: 1e3, 180.0: 100, 201.13: 3e3}  # Hz: height
LINE_WIDTH = 0.03  # Hz
SOLAR_MASS = 4.925491e-6  # s

TRUTH = {"snr": 20.0, "chirp_mass": 20.0, "time": 2.5, "phase": 1.0}
PRIORS = {
    "snr": (0, 300),
    "chirp_mass": (17, 23),
    "time": (2.4, 2.6),
    "phase": th.Periodic(0, 2 * math.pi),
}


def compute_psd(f):
    """A wall of 1e8 below 10 Hz, as in LIGO, and six lines 20 to 40 dB above the floor."""
    floor = 1 + 1e8 / (1 + (f / 8) ** 20) + (50 / f.clamp(min=10)) ** 4 + (f / 300) ** 2
    lines = sum(x / (1 + ((f - f0) / LINE_WIDTH) ** 2) ** 2 for f0, x in LINES.items())
    return 4e-47 * floor * (1 + lines)


def compute_snr(spectrum):
    """Return the optimal SNR in the band, of ``spectrum`` at `FREQUENCIES`."""
    power = 4 / DURATION * spectrum.abs().square() / compute_psd(FREQUENCIES)
    return power[..., IS_IN_BAND].sum(-1).sqrt()


def _compute_envelope(f):
    f = f.clamp(min=1)
    return f ** (-7 / 6) / (1 + (17 / f) ** 24) / (1 + (f / 170) ** 12)


_UNIT_AMPLITUDE = 1 / compute_snr(_compute_envelope(FREQUENCIES)).item()


def compute_chirp(frequencies, snr, chirp_mass, time, phase):
    """A Newtonian inspiral that lasts 1.5 s from 20 Hz, and would merge at ``time``.

    The phase is that at 70 Hz, where it correlates least with the other parameters.
    """
    snr, chirp_mass, time, phase = (
        torch.as_tensor(x, dtype=torch.float64)[..., None] for x in (snr, chirp_mass, time, phase)
    )
    sweep = frequencies.clamp(min=1) ** (-5 / 3) - 70 ** (-5 / 3)
    angle = phase - 2 * math.pi * time * (frequencies - 70)
    angle = angle - 3 / 128 * (math.pi * SOLAR_MASS * chirp_mass) ** (-5 / 3) * sweep
    amplitude = snr * (_UNIT_AMPLITUDE * _compute_envelope(frequencies))
    return torch.complex(amplitude * angle.cos(), amplitude * angle.sin())


def to_series(spectrum):
    return torch.fft.irfft(spectrum * SAMPLE_RATE, SAMPLE_COUNT)


def simulate_strain(count, generator, truth=TRUTH, duration=DURATION):
    """Return ``[count, time]``, with the chirp in the first `DURATION` seconds."""
    samples = round(duration * SAMPLE_RATE)
    x = th.colored_noise(
        compute_psd, samples, SAMPLE_RATE, batch_shape=(count,), generator=generator
    )
    x[:, :SAMPLE_COUNT] += to_series(compute_chirp(FREQUENCIES, **truth))
    return x


def build_glitch(snr, time, phase=0.0):
    """Return a blip ``[..., time]``: about 20 ms long, with a log-normal spectrum about 60 Hz."""
    snr, time, phase = (
        torch.as_tensor(x, dtype=torch.float64)[..., None] for x in (snr, time, phase)
    )
    envelope = torch.exp(-(FREQUENCIES / 60).log().square() / (2 * 0.45**2))
    rotation = torch.exp(1j * (phase - 2 * math.pi * FREQUENCIES * time))
    return to_series(snr * envelope / compute_snr(envelope) * rotation)
