"""The fitted components of a PSD over the data, with the residuals."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from ..tensors import as_numpy
from .draws import COLORS

_DECADES_BELOW_DATA = 3


def plot_components(
    frequencies: Tensor,
    total: Tensor,
    ratio: Tensor,
    error: Tensor,
    components: Mapping[str, Tensor],
    channels: Sequence[str],
) -> Figure:
    """Draw one column for each channel.

    Args:
        frequencies: The centers of the bins, in Hz.
        total: The best-fitting PSD, ``[channel, bin]``.
        ratio, error: The data over ``total``, and its standard error.
        components: The 5%, 50% and 95% quantiles of each, ``[3, channel, bin]``.
        channels: Their names.
    """
    f = as_numpy(frequencies)
    figure = Figure(figsize=(2.6 + 4.5 * len(channels), 5.6), dpi=150, layout="constrained")
    grid = figure.subplots(2, len(channels), sharex=True, squeeze=False, height_ratios=(3, 1))
    for index, (psd_axes, residual_axes) in enumerate(grid.T):
        best, mean, sd = (as_numpy(values[index]) for values in (total, ratio, error))
        psd_axes.errorbar(
            f, best * mean, best * sd, fmt=".", color="0.45", ms=4, lw=0.7, label="data", zorder=3
        )
        psd_axes.plot(f, best, color="black", linewidth=1, label="best fit", zorder=4)
        for colour, (name, quantiles) in zip(COLORS, components.items(), strict=False):
            low, median, high = as_numpy(quantiles[:, index])
            psd_axes.fill_between(f, low, high, color=colour, alpha=0.25, linewidth=0)
            psd_axes.plot(f, median, color=colour, linewidth=1.1, label=name)
        limits = best.min() / 10**_DECADES_BELOW_DATA, 2 * np.nanmax([best, best * mean])
        psd_axes.set(xscale="log", yscale="log", ylim=limits, title=f"Channel {channels[index]}")
        residual_axes.axhspan(-2, 2, color="0.92")
        residual_axes.plot(f, (mean - 1) / sd, ".", color="0.3", markersize=4)
        residual_axes.set(xlabel="Frequency [Hz]", xlim=(f[0] / 1.05, f[-1] * 1.05))
        for axes in (psd_axes, residual_axes):
            axes.tick_params(which="both", direction="in", top=True, right=True, labelsize=9)
    grid[0, 0].set_ylabel("PSD [1/Hz], with 90% bands")
    grid[1, 0].set_ylabel("Residual [sd]")
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    figure.align_ylabels()
    return figure
