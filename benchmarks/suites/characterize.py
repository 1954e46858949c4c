"""`characterize` with its full report, and `estimate_psd`, beside Welch's spectrum alone."""

import numpy as np
import scipy.signal
import torch

import torchhyp as th

from ..comparison import Comparison, register_cases


def generate_red_noise(*shape):
    return scipy.signal.lfilter([1], [1, -0.99], np.random.default_rng(0).normal(size=shape))


def compare_with_welch(x, function=th.characterize, **settings):
    array, segment_length = np.nan_to_num(np.asarray(x)), min(65536, x.shape[-1] // 8)
    return Comparison(
        lambda: function(x, 1.0, **settings),
        "Welch",
        lambda: scipy.signal.welch(array, nperseg=segment_length),
        is_floor=True,
    )


@register_cases(
    {
        "4,099 samples, a prime": 4099,
        "131,072 samples": 131_072,
        "840,001 samples, odd": 840_001,
        "8,400,000 samples": 8_400_000,
        "8,399,987 samples, a prime": 8_399_987,
        "84,000,000 samples": 84_000_000,
        "100 series × 8,192": (100, 8192),
        "1,000 series × 8,192": (1000, 8192),
        "10,000 series × 1,009": (10_000, 1009),
    }
)
def compare_lengths(*shape):
    return compare_with_welch(generate_red_noise(*shape))


@register_cases(
    {
        "8.4e6, 3 bins": {"bins": 3},
        "8.4e6, 300 bins": {"bins": 300},
        "8.4e6, with a reference": {"psd": lambda f: 2 / (1.9801 - 1.98 * (2 * np.pi * f).cos())},
        "8.4e6, 202 segments pooled": {"segment_duration": 41584},
        "8.4e6, 202 segments joint, d = 404": {"segment_duration": 41584, "segments": "joint"},
        "8.4e6, 202 segments apart": {"segment_duration": 41584, "segments": "apart"},
    }
)
def compare_options(settings):
    return compare_with_welch(generate_red_noise(8_400_000), **settings)


@register_cases({"8.4e6, float32, every other element of a tensor": ()})
def compare_strided_input():
    return compare_with_welch(
        torch.tensor(generate_red_noise(8_400_000).repeat(2), dtype=torch.float32)[::2]
    )


@register_cases(
    {"131,072 in 31 intervals": (131_072, 30), "8.4e6 in 2,001 intervals": (8_400_000, 2000)}
)
def compare_gaps(sample_count, gap_count):
    x = generate_red_noise(sample_count)
    gap_starts = np.random.default_rng(1).integers(sample_count - 50, size=(gap_count, 1))
    x[gap_starts + np.arange(50)] = np.nan
    return compare_with_welch(x)


@register_cases(
    {
        "`estimate_psd`, 32,768 samples with lines": 32_768,
        "`estimate_psd`, 524,288": 524_288,
        "`estimate_psd`, 8,400,000": 8_400_000,
        "`estimate_psd`, 100 series × 32,768": (100, 32_768),
    }
)
def compare_psd_estimate(*shape):
    time = np.arange(shape[-1])
    x = generate_red_noise(*shape) + sum(np.sin(0.09 * harmonic * time) for harmonic in range(1, 9))
    return compare_with_welch(x, th.estimate_psd)
