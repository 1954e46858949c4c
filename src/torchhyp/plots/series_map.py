"""Many series over frequency, one row each: the overview of a batch, or of a comparison."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..io.escaping import escape_control_characters
from ..reporting.flags import CATEGORIES
from .style import (
    BLUE,
    GREEN,
    PURPLE,
    VERMILION,
    add_title,
    choose_frequency_scale,
    create_figure,
    set_plain_log_ticks,
)

LABELED_ROW_COUNT = 20
_MAX_THIN_ROWS_HEIGHT = 10  # in labeled rows
_MAX_LABEL_LENGTH = 32
_LABELS = (*CATEGORIES, "non-Gaussian samples")
_COLORS = ("0.62", "0.94", "#56B4E9", "#7FCEB9", PURPLE, VERMILION, "#5A1A00", "#F5C9A0")
_HIGHLIGHT_COLORS = (VERMILION, BLUE, GREEN)


def plot_overview(bins: pd.DataFrame, names: Sequence[str], title: str) -> Figure:
    """Plot every series' noise floor, above the category of each of its bins.

    Args:
        bins: ``row``, ``f_low``, ``f_high``, ``psd`` and ``category`` of each bin of each series,
            and its series' ``samples_non_gaussian``.
        names: The name of each row, worst first.
    """
    map_height = compute_map_height(len(names))
    figure = create_figure(3.0 + map_height, layout="constrained")
    psd_axes, map_axes = figure.subplots(2, sharex=True, height_ratios=(1.8, map_height))
    is_gaussian = bins["category"] == CATEGORIES.index("Gaussian")
    categories = bins["category"].mask(is_gaussian & bins["samples_non_gaussian"], len(CATEGORIES))
    colormap = ListedColormap(_COLORS)
    limits = (-0.5, len(_LABELS) - 0.5)
    draw_series_map(map_axes, bins, names, array=categories, cmap=colormap, clim=limits)
    _draw_floors(psd_axes, bins, names)
    handles = [
        Patch(facecolor=_COLORS[index], edgecolor="0.5", lw=0.3, label=_LABELS[index])
        for index in np.unique(categories)[::-1]
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False, fontsize=7.5)
    add_title(figure, title)
    return figure


def compute_map_height(row_count: int) -> float:
    """Return the height in inches that `draw_series_map` needs."""
    return 0.3 + 0.13 * float(_compute_row_positions(row_count, row_count))


def draw_series_map(
    axes: Axes, bins: pd.DataFrame, names: Sequence[str], **style: Any
) -> PolyCollection:
    """Draw a cell for each of ``bins``. Rows after the first few are thinner, and have no label."""
    top, bottom = (_compute_row_positions(bins["row"] + shift, len(names)) for shift in (0, 1))
    low, high = bins["f_low"], bins["f_high"]
    corners = np.array([[low, top], [high, top], [high, bottom], [low, bottom]]).transpose(2, 0, 1)
    cells = PolyCollection(list(corners), linewidth=0, antialiased=False, **style)
    axes.add_collection(cells)
    labels = [shorten_label(name) for name in names[:LABELED_ROW_COUNT]]
    ticks = [row + 0.5 for row in range(len(labels))]
    height = float(_compute_row_positions(len(names), len(names)))
    limits = np.array([low.min(), high.max()])
    axes.hlines(np.arange(1, len(labels) + 1), limits[0], limits[1], "white", linewidth=0.6)
    if len(names) > len(labels):
        ticks.append((len(labels) + height) / 2)
        labels.append(f"{len(names) - len(labels):,} more")
    axes.set_yticks(ticks, labels, fontsize=7, parse_math=False)
    axes.tick_params(axis="y", length=0)
    axes.set(xscale=choose_frequency_scale(limits), xlim=limits, xlabel="Frequency [Hz]")
    axes.set_ylim(height, 0)
    if axes.get_xscale() == "log":
        set_plain_log_ticks(axes.xaxis)
    return cells


def compute_row_centers(rows: Any, row_count: int) -> np.ndarray:
    return _compute_row_positions(np.asarray(rows) + 0.5, row_count)


def shorten_label(name: str) -> str:
    label = escape_control_characters(name)
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[:10]}…{label[-21:]}"


def _compute_row_positions(rows: Any, row_count: int) -> np.ndarray:
    thin_height = min(1, _MAX_THIN_ROWS_HEIGHT / max(1, row_count - LABELED_ROW_COUNT))
    labeled_rows = np.minimum(rows, LABELED_ROW_COUNT)
    return np.asarray(labeled_rows + thin_height * (rows - labeled_rows))


def _draw_floors(axes: Axes, bins: pd.DataFrame, names: Sequence[str]) -> None:
    """Draw each floor over its own median, since the series may have different units."""
    psd = bins["psd"].where(np.isfinite(bins["psd"]) & (bins["psd"] > 0))
    points = np.c_[
        np.sqrt(bins["f_low"] * bins["f_high"]), psd / psd.groupby(bins["row"]).transform("median")
    ]
    curves = {row: points[indices] for row, indices in bins.groupby("row").indices.items()}
    axes.set_yscale("log")
    axes.add_collection(LineCollection(list(curves.values()), color="0.7", linewidth=0.4))
    worst = list(zip(curves, _HIGHLIGHT_COLORS, strict=False))
    handles = [axes.plot(*curves[row].T, color=color, linewidth=1)[0] for row, color in worst]
    labels = [shorten_label(names[row]) for row, _ in worst]
    for text in axes.legend(handles, labels, fontsize=7, loc="upper right").get_texts():
        text.set_parse_math(False)
    ratios = points[:, 1]
    axes.set_ylim(np.nanmin(ratios, initial=0.5) / 2, np.nanmax(ratios, initial=2) * 2)
    set_plain_log_ticks(axes.yaxis)
    axes.set_ylabel("Noise floor / its median", fontsize=9)
    axes.tick_params(which="both", labelsize=9)
