"""LISA: waveforms, noise and the Galaxy."""

import importlib.util
import timeit
import warnings

import numpy as np
import scipy.fft
import torch

import torchhyp as th

from ..comparison import Comparison, Seconds, register_cases
from .commands import compare_with_torch_import

YEAR = 31_558_140.0
_FASTGB_BINARY_COUNT = 10_000  # fastgb's time is scaled up from this many


def create_generator():
    return torch.Generator().manual_seed(0)


def compare_with_fft(call, *shape, note=""):
    x = np.random.default_rng(0).normal(size=shape)
    return Comparison(call, f"one FFT{note}", lambda: scipy.fft.rfft(x), is_floor=True)


def compare_with_fastgb(call, catalog, duration, n):
    """Compare ``call`` with fastgb at its fastest batch size."""
    if importlib.util.find_spec("fastgb") is None:
        return compare_with_fft(call, len(catalog), n, note=" (fastgb is not installed)")
    warnings.filterwarnings("ignore", module="lisaconstants")  # about astropy's version
    from fastgb.fastgb import FastGB
    from lisaorbits import EqualArmlengthOrbits

    subset = catalog[:_FASTGB_BINARY_COUNT].parameters.numpy()
    amplitude, f0, fdot, phi0, cos_iota, psi, longitude, latitude = subset
    rows = np.c_[f0, fdot, amplitude, latitude, longitude, psi, np.arccos(cos_iota), phi0]
    model = FastGB(T=duration, N=n, orbits=EqualArmlengthOrbits())

    def time_batches(size):
        batches = np.array_split(rows, -(-len(rows) // size))
        return timeit.timeit(lambda: [model.get_fd_tdixyz(batch) for batch in batches], number=1)

    def time_fastgb():
        return Seconds(min(map(time_batches, (50, 500))) * len(catalog) / len(rows))

    suffix = f", n = {n}, scaled up" if len(rows) < len(catalog) else ""
    return Comparison(call, f"fastgb{suffix}", time_fastgb)


@register_cases(
    {
        "1 waveform, n = 128": (1, 128),
        "101 waveforms, n = 128": (101, 128),
        "10,000 waveforms, n = 128": (10_000, 128),
        "1,009 waveforms, n = 2,048": (1009, 2048),
    }
)
def compare_waveforms(count, n):
    catalog = th.lisa.draw_galaxy(band=(2e-3, 3e-3), generator=create_generator())[:count]
    parameters = list(catalog)
    return compare_with_fastgb(
        lambda: th.lisa.galactic_binary(*parameters, duration=YEAR, n=n), catalog, YEAR, n
    )


@register_cases(
    {
        "`noise_psd`, 1,009 frequencies": ("noise_psd", 1009),
        "`noise_psd`, 4.2e6 frequencies": ("noise_psd", 4_200_000),
        "`noise_csd`, 4.2e6 frequencies": ("noise_csd", 4_200_000),
        "`confusion_psd`, 4.2e6 frequencies": ("confusion_psd", 4_200_000),
    }
)
def compare_spectra(name, count):
    f, spectrum = torch.arange(1, count + 1).double() / (30 * count), getattr(th.lisa, name)
    return compare_with_fft(lambda: spectrum(f), scipy.fft.next_fast_len(2 * count, real=True))


@register_cases(
    {
        "`colored_noise`, 4,099 samples, a prime": 4099,
        "`colored_noise`, 8.4e6 samples": 8_400_000,
        "`colored_noise`, 1,000 series × 8,192": (1000, 8192),
    }
)
def compare_colored_noise(*shape):
    *batch, samples = shape
    options = {"batch_shape": batch, "generator": create_generator()}
    return compare_with_fft(
        lambda: th.colored_noise(th.lisa.noise_psd, samples, 1 / 15, **options), *shape
    )


@register_cases({"`instrument_noise`, X, Y and Z, 8.4e6 samples": ()})
def compare_instrument_noise():
    options = {"channels": "XYZ", "generator": create_generator()}
    return compare_with_fft(lambda: th.lisa.instrument_noise(8_400_000, **options), 3, 8_400_000)


@register_cases({"`gaussian_control`, 8.4e6 samples": ()})
def compare_gaussian_control():
    signal = np.random.default_rng(0).normal(size=8_400_000)
    return compare_with_fft(
        lambda: th.lisa.gaussian_control(signal, generator=create_generator()), len(signal)
    )


@register_cases({"`draw_galaxy`, 2e5 binaries": 200_000, "`draw_galaxy`, 2e6": 2_000_000})
def compare_draw_galaxy(count):
    return Comparison(
        lambda: th.lisa.draw_galaxy(count, generator=create_generator()),
        "8 random numbers each",
        lambda: np.random.default_rng(0).random((8, count)),
        is_floor=True,
    )


@register_cases(
    {"`subtract_resolvable`, 2e5 binaries": 200_000, "`subtract_resolvable`, 2e6": 2_000_000}
)
def compare_subtraction(count):
    catalog = th.lisa.draw_galaxy(count, generator=create_generator())
    return compare_with_fastgb(
        lambda: th.lisa.subtract_resolvable(catalog, 4 * YEAR), catalog, 4 * YEAR, 64
    )


@register_cases(
    {
        "`synthesize`, 10,000 binaries, one year": (10_000, 1),
        "`synthesize`, 2e6, four years": (2_000_000, 4),
    }
)
def compare_synthesis(count, years):
    catalog, samples = (
        th.lisa.draw_galaxy(count, generator=create_generator()),
        int(years * YEAR / 15),
    )
    return compare_with_fastgb(
        lambda: th.lisa.synthesize(catalog, samples), catalog, years * YEAR, 64
    )


def compare_simulate_command(*arguments):
    return compare_with_torch_import("simulate", *arguments, "--seed", 0, "--overwrite")


@register_cases(
    {
        "`simulate noise`, a year, to HDF5": (1, "x.h5"),
        "`simulate noise`, three months, to text": (0.25, "x.csv"),
    }
)
def compare_noise_command(years, out):
    return compare_simulate_command("noise", "--years", years, "--out", out)


@register_cases({"`simulate galaxy`, 2e7 binaries, four years": ()})
def compare_galaxy_command():
    catalog = th.lisa.draw_galaxy(generator=create_generator())
    return compare_with_fastgb(
        compare_simulate_command("galaxy", "--out", "x.h5").call, catalog, 4 * YEAR, 64
    )
