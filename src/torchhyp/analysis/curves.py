"""A spline in a report: what it is fitted to, and what the table and the figure take from it."""

from dataclasses import replace

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from ..inference.posterior import Posterior, compute_sample_quantile
from ..spectra.whitened_power import WhitenedPower
from ..tensors import as_numpy, iter_chunks
from .bin_statistics import BinStatistics
from .estimates import LEVELS, widen_interval

_CURVE_POINT_COUNT = 200


def select_spline_points(statistics: BinStatistics, has_reference: bool) -> WhitenedPower:
    """With no reference, return the periodogram: a band over a fitted baseline is too narrow."""
    points = statistics.power
    if statistics.pipeline.pools_segments:
        points = statistics.pipeline.collect_points()
    return points if has_reference else replace(points, values=points.values * points.baseline)


def divide_by_curve(
    statistics: BinStatistics, points: WhitenedPower, posterior: Posterior
) -> BinStatistics:
    """Multiply the reference by the fitted curve, so that the bins test the residual."""
    center = posterior.coordinates.flatten(0, 1).median(0).values

    def divide_power(power: WhitenedPower) -> WhitenedPower:
        frequencies = power.frequencies
        chunks = iter_chunks(len(frequencies), 8 * power.batch_shape.numel(), frequencies.device)
        curve = [
            posterior.parameters.curve("level", center, frequencies[chunk]) for chunk in chunks
        ]
        level = torch.cat(curve, -1)
        return replace(power, values=power.values / level, baseline=power.baseline * level)

    power = divide_power(statistics.power)
    residual = power if points is statistics.power else divide_power(points)
    return statistics.replace_points(power, residual)


def compute_curve_bands(
    posterior: Posterior, power: WhitenedPower, has_reference: bool, dims: list[str]
) -> xr.Dataset:
    """Return the medians and 90% intervals of the PSD and ξ on a grid of frequencies."""
    frequencies = power.frequencies
    grid = np.geomspace(float(frequencies[0]), float(frequencies[-1]), _CURVE_POINT_COUNT)
    index = torch.searchsorted(frequencies, frequencies.new_tensor(grid))
    index = index.clamp_(max=len(frequencies) - 1).unique()

    def compute_quantiles(name: str) -> Tensor:
        chunks = iter_chunks(len(index), posterior.coordinates[..., 0].numel(), index.device)
        curves = (posterior.curve(name, frequencies[index[chunk]]) for chunk in chunks)
        return torch.cat([compute_sample_quantile(curve, LEVELS) for curve in curves], -1)

    psd = widen_interval(compute_quantiles("variance"), power.inflation[..., None])
    curves = {
        "spline_psd": psd * power.baseline[..., index] if has_reference else psd,
        "spline_xi": compute_quantiles("xi"),
    }
    return xr.Dataset(
        {
            name: (("quantile", *dims, "spline_frequency"), as_numpy(curve))
            for name, curve in curves.items()
        },
        {"quantile": LEVELS, "spline_frequency": as_numpy(frequencies[index])},
    )
