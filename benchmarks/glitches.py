"""Measure the signal model on simulated strain: its coverage, and its bias beside a glitch.

Posteriors are Laplace approximations, in the coordinates that `fit` samples in.
"""

import argparse
import itertools
import math
import warnings
from unittest import mock

import numpy as np
import scipy.signal
import torch

import torchhyp as th
from torchhyp.inference.laplace import fit_laplace

from . import strain

NAMES = list(strain.TRUTH)
LOCAL_SEARCH = {"start": strain.TRUTH, "search": 0}
CHUNK_SIZE, DRAW_COUNT = 50, 2000

GLITCH_SNRS, GLITCH_LEADS = (10, 100, 1000), (0.0, 0.05, 0.15, 1.0)
GW170817_GLITCH_TIME = 1187008881.389  # GPS
GATE_RADIUS = 0.04  # seconds; the loudest glitch is below the noise outside it
GLITCH_METHODS = {
    "Gaussian": {"likelihood": "gaussian"},
    "Student-t, frequency": {"likelihood": "student-t", "basis": "frequency"},
    "hyperbolic, time": {"likelihood": "hyperbolic", "basis": "time"},
    "hyperbolic, time-frequency": {"likelihood": "hyperbolic", "basis": "time-frequency"},
    "Student-t, time": {"likelihood": "student-t", "basis": "time"},
    "Student-t, time-frequency": {"likelihood": "student-t", "basis": "time-frequency"},
    "the same, blind search": {"basis": "time-frequency", "start": None, "search": 256},
    "Gaussian, with a gate": {"likelihood": "gaussian"},
}


def draw_errors(model, truth=strain.TRUTH):
    """Return draws less the truth, ``[draw, realisation, parameter]``."""
    target = fit_laplace(model)
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(DRAW_COUNT, 1, target.loc.shape[-1], generator=generator, dtype=torch.float64)
    z = target.constrain(target.to_unconstrained(x.expand(-1, len(target.loc), -1)))[0]
    draws = model.nearest_copy(model.sites(z), truth)
    return torch.stack([draws[name] - truth[name] for name in NAMES], -1)


def build_series_model(x, **options):
    arguments = x, strain.SAMPLE_RATE, strain.compute_chirp, strain.PRIORS
    return th.SignalInNoise.from_series(*arguments, band=strain.BAND, **options)


def build_fourier_model(x, taper, **options):
    """Window, transform and divide by the true PSD, as a user of the plain constructor does."""
    samples = torch.tensor(scipy.signal.windows.tukey(strain.SAMPLE_COUNT, taper))
    data = torch.fft.rfft(x * samples)[:, strain.IS_IN_BAND] / strain.SAMPLE_RATE
    options = options | {"window": samples} if options.get("window") is True else options
    arguments = strain.compute_psd, strain.compute_chirp, strain.PRIORS
    return th.SignalInNoise(data, strain.FREQUENCIES[strain.IS_IN_BAND], *arguments, **options)


def add_gaps(x):
    is_gap = torch.zeros(x.shape[-1], dtype=torch.bool)
    is_gap[300:400] = is_gap[1000:1005] = True
    return x.masked_fill(is_gap, math.nan)


KNOWN_PSD = LOCAL_SEARCH | {"psd": strain.compute_psd}
COVERAGE_METHODS = {
    "a series, Gaussian likelihood, true PSD": lambda x: build_series_model(
        x, likelihood="gaussian", **KNOWN_PSD
    ),
    "a series, true PSD": lambda x: build_series_model(x, **KNOWN_PSD),
    "a series, estimated PSD": lambda x: build_series_model(x, **LOCAL_SEARCH),
    "the same with two gaps, and a gate on the chirp": lambda x: build_series_model(
        add_gaps(x), gates=[(2.3, 2.35)], **LOCAL_SEARCH
    ),
    "Tukey(0.5) Fourier data, `window=` given": lambda x: build_fourier_model(
        x, 0.5, window=True, **LOCAL_SEARCH
    ),
    "the same, `window=` not given": lambda x: build_fourier_model(x, 0.5, **LOCAL_SEARCH),
    'the same, `window="boxcar"`': lambda x: build_fourier_model(
        x, 0.5, window="boxcar", **LOCAL_SEARCH
    ),
}


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_coverage_table(count):
    x, reference_widths = strain.simulate_strain(count, torch.Generator().manual_seed(0)), None
    print_row("Data", *NAMES, "Width")
    print_row(*["---"] * (len(NAMES) + 2))
    for label, build_model in COVERAGE_METHODS.items():
        errors = torch.cat([draw_errors(build_model(chunk)) for chunk in x.split(CHUNK_SIZE)], 1)
        is_covered = ((errors < 0).double().mean(0) - 0.5).abs() < 0.45
        widths = errors.std(0)
        reference_widths = widths if reference_widths is None else reference_widths
        rates = (f"{100 * rate:.1f}" for rate in is_covered.double().mean(0))
        print_row(label, *rates, f"{(widths / reference_widths).mean():.3f}")


def format_errors(errors, clean):
    """Return the rms error in posterior widths, and the median width over that of ``clean``."""
    bias = (errors.mean(0) / errors.std(0)).square().mean().sqrt()
    return f"{bias:.1f} / {(errors.std(0) / clean.std(0)).median():.1f}"


def print_recorded_glitch_table(path):
    """Add the chirp, at four phases, to the L1 strain around GW170817, and search blindly."""
    series = th.read(path)
    x, rate = torch.tensor(np.asarray(series.values)), series.sample_rate
    psd, count = th.estimate_psd(x, rate), round(strain.DURATION * rate)
    truth = strain.TRUTH | {"phase": 1 + math.pi / 2 * torch.arange(4).double()}
    frequencies = torch.fft.rfftfreq(count, 1 / rate, dtype=torch.float64)
    chirps = torch.fft.irfft(rate * strain.compute_chirp(frequencies, **truth))

    def fit_chirps(lead, **options):
        start = round((GW170817_GLITCH_TIME - series.start_time + lead - truth["time"]) * rate)
        model = th.SignalInNoise.from_series(
            x[start : start + count] + chirps, rate, strain.compute_chirp, strain.PRIORS,
            psd=psd, band=strain.BAND, **options,
        )  # fmt: skip
        return draw_errors(model, truth)

    clean, bases = fit_chirps(6, start=truth, search=0), ("time", "time-frequency")
    print_row("Lead (s)", *bases)
    print_row(*["---"] * 3)
    for lead in (0.0, 0.05, 0.1, 0.15):
        cells = (format_errors(fit_chirps(lead, basis=x, search=256), clean) for x in bases)
        print_row(f"{lead:g}", *cells)


def print_glitch_table(count):
    generator = torch.Generator().manual_seed(1)
    x = strain.simulate_strain(count, generator)
    phases = 2 * math.pi * torch.rand(count, generator=generator)
    clean = draw_errors(build_series_model(x, likelihood="gaussian", **KNOWN_PSD))
    print_row("Glitch SNR", "Lead (s)", *GLITCH_METHODS)
    print_row(*["---"] * (len(GLITCH_METHODS) + 2))
    for snr, lead in [(0, 1.0), *itertools.product(GLITCH_SNRS, GLITCH_LEADS)]:
        time, cells = strain.TRUTH["time"] - lead, []
        glitched = x + strain.build_glitch(snr, time, phases)
        for label, options in GLITCH_METHODS.items():
            gates = [(time - GATE_RADIUS, time + GATE_RADIUS)] if "gate" in label else []
            model = build_series_model(glitched, gates=gates, **KNOWN_PSD | options)
            cells.append(format_errors(draw_errors(model), clean))
        print_row(*((str(snr), f"{lead:g}") if snr else ("none", "")), *cells)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.glitches", description=__doc__)
    parser.add_argument("table", choices=["coverage", "bias"])
    parser.add_argument("--count", type=int, metavar="N", help="realisations; by default 400 or 4")
    parser.add_argument("--data", metavar="FILE", help="for bias: the L1 strain around GW170817")
    options = parser.parse_args()
    warnings.simplefilter("ignore", th.ModeWarning)
    with torch.no_grad():
        if options.table == "coverage":
            print_coverage_table(options.count or 400)
        else:
            # Tracing ridges would take most of the time, and it only helps a sampler.
            with mock.patch("torchhyp.models.signal.reparameterization._MAX_RIDGES", 0):
                if options.data:
                    print_recorded_glitch_table(options.data)
                else:
                    print_glitch_table(options.count or 4)


if __name__ == "__main__":
    main()
