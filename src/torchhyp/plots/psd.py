"""The figure of a PSD estimate."""

import numpy as np
from matplotlib.figure import Figure

from ..io.escaping import escape_control_characters
from .style import BLUE, VERMILION, choose_frequency_scale, create_figure


def plot_psd(
    frequencies: np.ndarray,
    periodogram_range: np.ndarray,
    psd_range: np.ndarray,
    floor: np.ndarray,
    line_frequencies: np.ndarray,
    unit: str,
) -> Figure:
    """Draw ranges ``[frequency, 2]``, and the ``floor`` with its interval, ``[3, frequency]``."""
    figure = create_figure(4.2, layout="constrained")
    axes = figure.subplots()
    doubled = frequencies.repeat(2)
    axes.plot(doubled, periodogram_range.ravel(), color="0.8", linewidth=0.45, label="periodogram")
    axes.plot(doubled, psd_range.ravel(), color=BLUE, linewidth=0.6, label="PSD")
    axes.fill_between(frequencies, *floor[1:], color=VERMILION, alpha=0.3, linewidth=0, zorder=3)
    axes.plot(
        frequencies,
        floor[0],
        color=VERMILION,
        linewidth=0.9,
        label="noise floor, 90% interval",
        zorder=4,
    )
    if len(line_frequencies):
        heights, transform = np.full(len(line_frequencies), 0.03), axes.get_xaxis_transform()
        axes.plot(
            line_frequencies, heights, "k|", markeredgewidth=0.6, transform=transform, label="lines"
        )
    scale = choose_frequency_scale(frequencies)
    axes.set(xscale=scale, xlim=frequencies[[0, -1]], xlabel="Frequency [Hz]")
    if np.isfinite(psd_range).any():  # the periodogram's dips go far deeper than the floor
        axes.set(yscale="log", ylim=(np.nanmin(floor) / 30, 3 * np.nanmax(periodogram_range)))
    axes.set_ylabel(f"PSD [{escape_control_characters(unit)}²/Hz]", parse_math=False)
    axes.tick_params(which="both", direction="in", top=True, right=True, labelsize=9)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=8)
    return figure
