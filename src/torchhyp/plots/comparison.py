"""The figures of a comparison of two reports."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .series_map import compute_map_height, compute_row_centers, draw_series_map
from .style import (
    BLUE,
    GREEN,
    PURPLE,
    VERMILION,
    add_ratio_colorbar,
    add_title,
    choose_frequency_scale,
    create_figure,
    set_plain_log_ticks,
)

_LINE_STYLES: dict[str, dict[str, Any]] = {
    "appeared": {"marker": "^", "facecolor": "black"},
    "vanished": {"marker": "v", "facecolor": "white"},
}


def plot_series_comparison(
    floor: pd.DataFrame, lines: pd.DataFrame, verdicts: pd.DataFrame, title: str
) -> Figure:
    """Plot the two floors of one series, above their ratio."""
    figure = create_figure(5.0, layout="constrained")
    psd_axes, ratio_axes = figure.subplots(2, sharex=True, height_ratios=(1.6, 1))
    low, high = floor["f_low"], floor["f_high"]
    for name, color in {"first": BLUE, "second": GREEN}.items():
        psd_axes.hlines(floor[f"{name}_psd"], low, high, color, linewidth=1.5, label=name)
    psd_axes.set(yscale="log" if floor["first_psd"].notna().any() else "linear")
    psd_axes.set_ylabel("Noise floor (PSD)")
    psd_axes.margins(y=0.15)
    _draw_lines(
        psd_axes, lines, np.full(len(lines), 0.95), transform=psd_axes.get_xaxis_transform()
    )

    ratio_axes.axhline(1, color="0.3", linewidth=0.6)
    for is_changed, rows in floor.groupby("changed"):
        color, label = (VERMILION, "floor moved") if is_changed else ("0.4", "90% interval")
        heights, widths = rows["ratio_high"] - rows["ratio_low"], rows["f_high"] - rows["f_low"]
        ratio_axes.bar(
            rows["f_low"], heights, widths, rows["ratio_low"],
            align="edge", color=color, alpha=0.35, label=label,
        )  # fmt: skip
        ratio_axes.hlines(rows["ratio"], rows["f_low"], rows["f_high"], color)
    ratio_axes.use_sticky_edges = False
    _draw_verdicts(
        ratio_axes, verdicts, np.full(len(verdicts), 0.03), ratio_axes.get_xaxis_transform(), 4
    )
    limits = np.array([low.min(), high.max()])
    is_wide = floor["ratio_high"].max() > 10 * floor["ratio_low"].min()
    ratio_axes.set(xscale=choose_frequency_scale(limits), xlim=limits, xlabel="Frequency [Hz]")
    ratio_axes.set(yscale="log" if is_wide else "linear", ylabel="Second / first")
    if is_wide:
        set_plain_log_ticks(ratio_axes.yaxis)
    return _finish_figure(figure, title)


def plot_batch_comparison(
    names: Sequence[str],
    floor: pd.DataFrame,
    lines: pd.DataFrame,
    verdicts: pd.DataFrame,
    title: str,
) -> Figure:
    """Plot one row for each of ``names``, in color where its floor moved."""
    figure = create_figure(1.8 + compute_map_height(len(names)), layout="constrained")
    axes, colorbar_axes = figure.subplots(1, 2, width_ratios=(40, 1))
    rows = {name: row for row, name in enumerate(names)}
    log_ratio = np.log2(floor["ratio"]).where(floor["changed"] | floor["ratio"].isna(), 0)
    limit = np.nanmax(log_ratio.abs(), initial=0.2)
    cells = draw_series_map(
        axes,
        floor.assign(row=floor["series"].map(rows)),
        names,
        array=log_ratio,
        cmap="RdBu_r",
        clim=(-limit, limit),
    )
    axes.set_facecolor("0.62")
    add_ratio_colorbar(cells, colorbar_axes, "Second / first, where it moved")
    _draw_lines(axes, lines, compute_row_centers(lines["series"].map(rows), len(names)))
    positions = compute_row_centers(verdicts["series"].map(rows), len(names))
    _draw_verdicts(axes, verdicts, positions, axes.transData, 1.5)
    return _finish_figure(figure, title)


def _draw_lines(axes: Axes, lines: pd.DataFrame, heights: np.ndarray, **options: Any) -> None:
    for change, style in _LINE_STYLES.items():
        if (is_drawn := ((lines["change"] == change) & lines["significant"]).to_numpy()).any():
            axes.scatter(
                lines["frequency"][is_drawn], heights[is_drawn], 18, edgecolor="black",
                linewidth=0.6, zorder=3, label=f"line {change}", **style, **options,
            )  # fmt: skip


def _draw_verdicts(
    axes: Axes, verdicts: pd.DataFrame, heights: np.ndarray, transform: Any, width: float
) -> None:
    if len(verdicts):
        axes.hlines(
            heights, verdicts["f_low"], verdicts["f_high"], PURPLE,
            linewidth=width, transform=transform, label="verdict changed",
        )  # fmt: skip


def _finish_figure(figure: Figure, title: str) -> Figure:
    add_title(figure, title)
    if any(axes.get_legend_handles_labels()[0] for axes in figure.axes):
        figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=8)
    return figure
