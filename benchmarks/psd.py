"""The accuracy of `estimate_psd` beside Welch's method, on simulated noise.

python -m benchmarks.psd [SAMPLE_COUNT] [SERIES_COUNT]

The error is the mean of r - 1 - ln r over frequency, where r is the true expected periodogram of a
segment half as long as the data, under a Tukey window, over the estimate. It is the Whittle
log likelihood that the estimate loses at each frequency.
"""

import sys

import numpy as np
import pandas as pd
import torch
from scipy import signal

import torchhyp as th

from . import noises
from .noises import LINE_FLOOR, SAMPLE_RATE, SHAPES, simulate_noise

BAND = (0.01, 0.75)
HELD_OUT_COUNT = 200  # segments whose mean periodogram stands for the truth


def measure_accuracy(simulate, floor, sample_count, series_count):
    """Return errors in percent. `simulate(sample_count, series_count)` draws the noise."""
    window = signal.get_window(("tukey", 0.2), sample_count // 2)
    f, held_out = signal.periodogram(simulate(len(window), HELD_OUT_COUNT), SAMPLE_RATE, window)
    in_band = (f >= BAND[0]) & (f < BAND[1])
    f, truth = f[in_band], held_out.mean(0)[in_band]

    def compute_error(psd):
        ratio = truth / np.asarray(psd)
        return 100 * (np.mean(ratio - 1 - np.log(ratio)) - 1 / (2 * HELD_OUT_COUNT))

    def compute_welch_error(length, window):
        grid, psd = signal.welch(x.numpy(), SAMPLE_RATE, window, length)
        return compute_error([np.interp(f, grid, row) for row in psd])

    x = simulate(sample_count, series_count)
    estimate = th.estimate_psd(x, SAMPLE_RATE, band=BAND)
    true_floor = floor(estimate.frequencies)
    is_covered = (estimate.noise_floor_low < true_floor) & (true_floor < estimate.noise_floor_high)
    return {
        "estimate_psd": compute_error(estimate.evaluate_psd(f, window)),
        "best Welch": min(
            compute_welch_error(sample_count >> shift, window)
            for shift in range(1, 10)
            for window in ("hann", ("tukey", 0.2))
        ),
        "floor coverage": 100 * float(is_covered.double().mean()),
    }


def main(sample_count=32768, series_count=20):
    generator = torch.Generator().manual_seed(0)

    def simulate_lines(*shape):
        return noises.add_lines(
            simulate_noise(LINE_FLOOR, *shape, generator), LINE_FLOOR, generator
        )

    cases = {"LIGO with lines": (simulate_lines, LINE_FLOOR)}
    for name in ("white", "LISA", "knee", "resonance", "ripple"):
        psd = SHAPES[name]
        cases[name] = (lambda *shape, psd=psd: simulate_noise(psd, *shape, generator), psd)
    rows = {
        name: measure_accuracy(*case, sample_count, series_count) for name, case in cases.items()
    }
    print(pd.DataFrame(rows).T.round(2).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
