"""Three jobs on a GPU, each beside its floor, its peer or its target.

python -m benchmarks.gpu [DEVICE] [COUNT] [YEARS]

COUNT is the number of missions, series and posteriors. To try it on a CPU: ``cpu 8 0.05``.
"""

import functools
import importlib.util
import os
import sys
import time

import numpy as np
import torch

import torchhyp as th
from torchhyp.studies.builtin import StudyOptions, run_builtin_study

_WARMUP_MISSION_COUNT = 16
_NUMPYRO_CPU_ROW_COUNT = 20  # without a GPU for JAX, its time is scaled up from this many


def time_call(call, device):
    """Return the seconds that ``call`` takes, with all work on ``device`` finished."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize(device)
    start_time = time.perf_counter()
    call()
    synchronize(device)
    return time.perf_counter() - start_time


def time_missions(device, count, years):
    sample_count = StudyOptions("", years, False, device.type != "cpu").count_samples(4)

    def draw_and_transform_noise(mission_count):
        for _ in range(mission_count):
            torch.fft.rfft(torch.randn(sample_count, dtype=torch.float64, device=device))

    def run_study(mission_count):
        settings = {"likelihood": "hyperbolic", "years": years, "unknown_psd": False, "seed": 0}
        run_builtin_study("lisa", device=str(device), realizations=mission_count, **settings)

    seconds = []
    for call in (draw_and_transform_noise, run_study):
        call(min(count, _WARMUP_MISSION_COUNT))
        seconds.append(time_call(functools.partial(call, count), device))
    floor, study = seconds
    return (
        f"{count} missions of {years:g} years: {study:.2f} s, {study / floor:.1f}x the "
        f"{floor:.2f} s of noise and FFT alone (target: 1.3x)"
    )


def time_characterize(device, count):
    generator = torch.Generator(device).manual_seed(0)
    x = torch.randn(count, 131_072, dtype=torch.float64, device=device, generator=generator)
    first, second = (time_call(lambda: th.characterize(x, 4096), device) for _ in range(2))
    return (
        f"characterize on {count} series of 131,072: {second:.2f} s, first call {first:.2f} s "
        "(target for 1000: 0.5 s)"
    )


def time_posteriors(device, r):
    """Return the best time to 1000 draws and three quantiles, and a description."""

    def fit_rows(power):
        posterior = th.fit(th.Binned(power, 1), seed=0)
        return posterior.quantile("variance", [0.05, 0.5, 0.95]), posterior["xi"]

    power = th.Power(torch.tensor(r, device=device), np.arange(500))
    seconds = min(time_call(lambda: fit_rows(power), device) for _ in range(6))
    ratio = fit_rows(power)[0].cpu() / fit_rows(th.Power(r, np.arange(500)))[0]
    return seconds, (
        f"{len(r)} posteriors of 500 frequencies: {1e3 * seconds:.1f} ms; the quantiles differ "
        f"from the CPU's by at most {(ratio - 1).abs().max():.0e}"
    )


def compare_with_numpyro(r, seconds):
    if importlib.util.find_spec("numpyro") is None:
        return "NumPyro is not installed, so the posteriors have no reference"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    from .peers import numpyro_bin

    on_gpu = jax.default_backend() != "cpu"
    rows = r if on_gpu else r[:_NUMPYRO_CPU_ROW_COUNT]
    reference = numpyro_bin.run_nuts(rows, vectorize=on_gpu)[1] * len(r) / len(rows)
    return (
        f"NumPyro on the {'GPU' if on_gpu else 'CPU, scaled up'}: {reference:.1f} s, so those "
        f"posteriors are {reference / seconds:.0f}x as fast (target on one GPU: 5000x)"
    )


def main(device="cuda", count=1000, years=4.0):
    device, count, years = torch.device(device), int(count), float(years)
    print_line = functools.partial(print, flush=True)
    if device.type == "cuda":
        print_line(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}")
    r = np.random.default_rng(0).chisquare(2, (count, 500))
    seconds, description = time_posteriors(device, r)
    print_line(description)
    print_line(time_missions(device, count, years))
    print_line(time_characterize(device, count))
    print_line(compare_with_numpyro(r, seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
