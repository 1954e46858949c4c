"""Studies: simulating, fitting and scoring, beside drawing the noise and transforming it."""

import torch

from torchhyp.studies.builtin import run_builtin_study

from ..comparison import Comparison, register_cases

MISSION_SAMPLES = 8_415_000  # samples in four years


@register_cases(
    {
        "white, 1,000 realisations": ("white", 1000, 1000),
        "white, 10,000": ("white", 10_000, 1000),
        "prior, 1,000": ("prior", 1000, 1000),
        "lisa, 5 missions": ("lisa", 5, MISSION_SAMPLES),
        "lisa, unknown PSD, 5 missions": ("lisa", 5, MISSION_SAMPLES, True),
        "weekly, 3 missions": ("weekly", 3, MISSION_SAMPLES),
    }
)
def compare_study(name, count, samples, unknown_psd=False):
    defaults = {"likelihood": "hyperbolic", "years": None, "device": "cpu", "seed": 0}

    def draw_and_transform_noise():
        row_count = max(1, 10**6 // samples)
        for _ in range(count // row_count):
            torch.fft.rfft(torch.randn(row_count, samples, dtype=torch.float64))

    def run_study():
        return run_builtin_study(name, realizations=count, unknown_psd=unknown_psd, **defaults)

    return Comparison(run_study, "noise and FFT", draw_and_transform_noise, is_floor=True)
