"""The command line: whole processes, from start-up to the files."""

import shutil
from dataclasses import replace

import h5py
import numpy as np

from ..comparison import Command, Comparison, register_cases
from .characterize import generate_red_noise


def compare_with_torch_import(*arguments):
    ours, reference = Command("-m", "torchhyp", *arguments), Command("-c", "import torch")
    return Comparison(ours, "`import torch`", reference, is_floor=True)


def write_strain(samples):
    """In the layout of the Gravitational Wave Open Science Center, at 4096 Hz."""
    with h5py.File("x.h5", "w") as file:
        strain = file.create_dataset("strain/Strain", data=1e-22 * generate_red_noise(samples))
        strain.attrs.update(Xstart=1126259446, Xspacing=1 / 4096)


@register_cases(
    {
        "`fit`, 32 s of strain": 131_072,
        "`fit`, 8.4e6 samples": 8_400_000,
        "`fit`, 8.4e7 samples": 84_000_000,
        "`fit`, 8.4e6 in segments": (8_400_000, "--segment", 10),
        "`fit`, 8.4e7 in segments": (84_000_000, "--segment", 10),
        "`fit --knots auto`, 32 s": (131_072, "--knots", "auto"),
    }
)
def compare_fit(samples, *options):
    write_strain(samples)
    return compare_with_torch_import("fit", "x.h5", "--overwrite", *options)


@register_cases({"`fit`, 1e6 rows of text": ()})
def compare_fit_text():
    np.savetxt("x.txt", np.c_[np.arange(10**6) / 8, generate_red_noise(10**6)])
    return compare_with_torch_import("fit", "x.txt", "--overwrite")


def write_channels(path, seed=0):
    """Write 100 channels of 32 s at 4096 Hz, with one line, one glitch and one modulation."""
    time = np.arange(131_072) / 4096
    x = np.random.default_rng(seed).normal(size=(100, len(time)))
    x[17] += 0.1 * np.sin(2 * np.pi * 60 * time)
    x[42] += 3 * np.exp(-(((time - 20) / 0.02) ** 2)) * np.sin(2 * np.pi * 200 * time)
    x[83] *= 1 + 0.2 * np.sin(2 * np.pi * time / 16)
    with h5py.File(path, "w") as file:
        for index, values in enumerate(x):
            file.create_dataset(f"C{index:02d}", data=values).attrs.update(x0=1e9, dx=1 / 4096)


@register_cases({"`fit --channel all`, 100 × 32 s": ()})
def compare_fit_channels():
    write_channels("x.h5")
    return compare_with_torch_import("fit", "x.h5", "--channel", "all", "--overwrite")


@register_cases({"`compare`, 100 channels": ()})
def compare_batches():
    for seed in range(2):
        write_channels(f"{seed}.h5", seed)
        Command("-m", "torchhyp", "fit", f"{seed}.h5", "--channel", "all", "--out", seed)()
    return compare_with_torch_import("compare", 0, 1)


@register_cases({"`psd`, 32 s of strain": ()})
def compare_psd():
    write_strain(131_072)
    return compare_with_torch_import("psd", "x.h5", "--overwrite")


@register_cases({"`--help`": "--help", "`demo`": "demo"})
def compare_without_options(argument):
    return compare_with_torch_import(argument)


@register_cases({"`show`": ()})
def compare_show():
    Command("-m", "torchhyp", "demo", "--out", "report")()
    return compare_with_torch_import("show", "report")


@register_cases({"`study white`, 1,000": 1000, "`study white`, 10,000": 10_000})
def compare_study(count):
    comparison = compare_with_torch_import(
        "study", "white", "--realizations", count, "--out", "study"
    )

    def run_without_checkpoint():
        shutil.rmtree("study", ignore_errors=True)  # or it would resume
        comparison.call()
        run_without_checkpoint.peak = comparison.call.peak

    return replace(comparison, ours=run_without_checkpoint)
