"""Plotting, saving and loading a report."""

import shutil

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import torchhyp as th

from ..comparison import Comparison, register_cases
from .characterize import generate_red_noise

SIZES = {"131,072 samples": (131_072,), "8.4e6 samples": (8_400_000,), "1,000 series": (1000, 8192)}


def save_empty_figure():
    figure = Figure(figsize=(7.1, 5.0), dpi=200)
    for axes in figure.subplots(2, sharex=True):
        axes.loglog([1, 1000], [1, 1000])
    figure.savefig("empty.png")


def create_saved_report(shape):
    report = th.characterize(generate_red_noise(*shape), 1.0)
    return report, report.save("report") / "result.nc"


@register_cases({f"plot to PNG, {name}": (shape,) for name, shape in list(SIZES.items())[:2]})
def compare_plot(shape):
    report = th.characterize(generate_red_noise(*shape), 1.0)
    return Comparison(
        lambda: report.plot().savefig("a.png"), "two empty axes", save_empty_figure, True
    )


@register_cases({f"save, {name}": (shape,) for name, shape in SIZES.items()})
def compare_save(shape):
    report, path = create_saved_report(shape)

    def write_equivalent_files():
        save_empty_figure()
        shutil.copy(path, "copy")

    return Comparison(
        lambda: report.save("report", overwrite=True),
        "empty axes, file copy",
        write_equivalent_files,
        True,
    )


@register_cases({f"load, {name}": (shape,) for name, shape in list(SIZES.items())[::2]})
def compare_load(shape):
    path = create_saved_report(shape)[1]
    return Comparison(
        lambda: th.load(path), "xarray", lambda: xr.load_datatree(path, engine="h5netcdf"), True
    )


@register_cases({"corner plot of a bin": ()})
def compare_corner_plot():
    posterior = th.characterize(np.random.default_rng(0).normal(size=8192), 1.0).posterior
    return Comparison(
        lambda: th.corner_plot(posterior).savefig("a.png"),
        "two empty axes",
        save_empty_figure,
        True,
    )
