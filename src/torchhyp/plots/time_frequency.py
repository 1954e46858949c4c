"""The power of one series over time and frequency."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..reporting.flags import compute_bin_flags
from ..reporting.tables import ReportTables
from .style import GRAY, GREEN, PURPLE, add_ratio_colorbar, choose_frequency_scale, create_figure

_MAX_MARKED_TRANSIENTS = 200
_GAP_STEP_RATIO = 1.5
_MARKER_STYLES: dict[str, dict[str, Any]] = {  # by field of `BinFlags`
    "lines_only": {"label": "lines on a Gaussian floor", "marker": "s", "facecolor": GREEN},
    "non_gaussian": {"label": "non-Gaussian", "marker": "o", "facecolor": "white"},
    "non_stationary": {"label": "non-stationary", "marker": "X", "facecolor": "#56B4E9"},
}


def draw_relative_power(axes: Axes, colorbar_axes: Axes, tables: ReportTables) -> None:
    """Draw each bin's power over its mean, the transients, and each varying bin's peak time.

    Times that the tests do not use, such as gaps and tapered ends, are gray.
    """
    table, edges = tables.table, tables.bin_edges
    times = tables.spectrum["block_time"].values
    is_known = np.isfinite(times)
    power = tables.spectrum["relative_power"].values[:, is_known]
    log_ratio = np.log2(np.where(power > 0, power, np.nan))
    is_varying = compute_bin_flags(table).non_stationary
    scale_rows = log_ratio[is_varying] if is_varying.any() else log_ratio
    limit = np.clip(np.nanmax(np.abs(scale_rows), initial=0), 0.1, 2)
    time_edges = _compute_block_edges(times[is_known])
    cells = np.insert(log_ratio, np.arange(1, is_known.sum()), np.nan, axis=1)  # the gaps
    mesh = axes.pcolormesh(time_edges, edges, cells, cmap="RdBu_r", vmin=-limit, vmax=limit)
    add_ratio_colorbar(mesh, colorbar_axes, "Power / mean")

    if is_varying.any():
        centers = np.sqrt(edges[:-1] * edges[1:])[is_varying]
        peak_times = table["peak_time"].values[is_varying]
        axes.scatter(peak_times, centers, 9, "white", edgecolor="black", lw=0.5, label="peak time")
    events = tables.transients.nlargest(_MAX_MARKED_TRANSIENTS, "snr")
    if len(events):
        low, high = (events[name].clip(edges[0], edges[-1]) for name in ("f_low", "f_high"))
        axes.vlines(events["time"], low, high, PURPLE, linewidth=2, label="transient")
    axes.fill([], [], color=GRAY, label="times not tested")
    axes.set(yscale=choose_frequency_scale(edges), ylim=edges[[0, -1]], facecolor=GRAY)
    axes.set(xlim=(0, tables.duration), xlabel="Time [s]", ylabel="Frequency [Hz]")
    axes.tick_params(labelsize=9)


def plot_segments(table: xr.Dataset, settings: dict[str, Any]) -> Figure:
    """Plot each segment's PSD over its median in time, and its ξ. Unresolved cells are gray."""
    figure = create_figure(5.0, layout="constrained")
    psd_axes, xi_axes = figure.subplots(2, sharex=True, sharey=True)
    times = np.append(table["segment"], table["segment"][-1] + settings["segment_duration"])
    edges = np.append(table["f_low"][0], table["f_high"][0, -1]).clip(*settings["band"])

    log_ratio = np.log10((table["psd"] / table["psd"].median("segment")).values)
    limit = (
        max(0.05, np.nanquantile(np.abs(log_ratio), 0.99)) if np.isfinite(log_ratio).any() else 1
    )
    panels = (
        (psd_axes, log_ratio, "RdBu_r", (-limit, limit), "log₁₀ PSD / median"),
        (xi_axes, table["xi"].values, "YlOrBr", (0, 1), "ξ"),
    )
    for axes, values, colormap, (low, high), label in panels:
        mesh = axes.pcolormesh(times, edges, values.T, cmap=colormap, vmin=low, vmax=high)
        figure.colorbar(mesh, label=label, pad=0.015)
        axes.set(facecolor=GRAY, yscale="log", ylabel="Frequency [Hz]")
    xi_axes.set_xlabel("Time [s]")

    center_times, center_frequencies = (times[:-1] + times[1:]) / 2, np.sqrt(edges[:-1] * edges[1:])
    flags = compute_bin_flags(table)._asdict()
    for name, style in _MARKER_STYLES.items():
        segments, bins = np.nonzero(flags[name])
        if len(segments):
            x, y = center_times[segments], center_frequencies[bins]
            xi_axes.scatter(x, y, s=14, edgecolor="black", linewidth=0.4, **style)
    if xi_axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8.5)
    return figure


def _compute_block_edges(times: np.ndarray) -> np.ndarray:
    """Return the start and the end of each block in turn. No block extends over a gap."""
    steps = np.diff(times)
    half_widths = np.where(steps > _GAP_STEP_RATIO * np.median(steps), np.median(steps), steps) / 2
    starts, ends = (
        times - np.r_[half_widths[0], half_widths],
        times + np.r_[half_widths, half_widths[-1]],
    )
    return np.maximum.accumulate(np.stack([starts, ends], -1).ravel())
