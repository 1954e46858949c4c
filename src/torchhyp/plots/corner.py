"""A posterior's marginals, singly and in pairs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import ScalarFormatter
from scipy.ndimage import gaussian_filter

from ..errors import InputError
from ..inference.posterior import Posterior
from .draws import COLORS, Element, extract_scalar_draws, format_label, select_element

_BIN_COUNT, _MAX_COMPONENTS = 36, 5
_CONTOUR_PROBABILITIES = (0.9, 0.5)


def corner_plot(
    posteriors: Posterior | Mapping[str, Posterior],
    names: Sequence[str] | None = None,
    *,
    element: Element = 0,
    truths: Mapping[str, Any] | None = None,
) -> Figure:
    """Histograms, and the contours that hold 50% and 90% of each pair's draws.

    Args:
        posteriors: One posterior, or several to overlay, by legend label.
        names: The parameters. By default, those sampled. Of many knots, five are shown.
        element: An index into the flattened batch, or indices.
        truths: Values to mark, by parameter name.
    """
    posteriors_by_label = {"": posteriors} if isinstance(posteriors, Posterior) else posteriors
    draw_sets = {}
    for key, posterior in posteriors_by_label.items():
        own_names = names and [name for name in np.atleast_1d(names).tolist() if name in posterior]
        selected = select_element(posterior, element)
        draw_sets[key] = extract_scalar_draws(selected, own_names or names, _MAX_COMPONENTS)
    limits = _compute_limits(list(draw_sets.values()))
    truth_values = _get_truths_by_label(truths or {}, list(limits))

    side = max(4.2, 1.35 * len(limits))
    figure = Figure(figsize=(side, side), dpi=150, layout="constrained")
    grid = figure.add_gridspec(len(limits), len(limits), wspace=0, hspace=0)
    for row, y_name in enumerate(limits):
        for column, x_name in enumerate(list(limits)[: row + 1]):
            axes = figure.add_subplot(grid[row, column])
            for index, draws in enumerate(draw_sets.values()):
                if x_name in draws and y_name in draws:
                    axis_names = list(dict.fromkeys([x_name, y_name]))
                    points = np.stack([draws[name].ravel() for name in axis_names], -1)
                    _plot_marginal(
                        axes, points, [limits[name] for name in axis_names], _get_color(index)
                    )
            axes.set_xlim(limits[x_name])
            axes.locator_params(nbins=3)
            axes.tick_params(direction="in", labelsize=8, labelbottom=False, labelleft=False)
            if x_name in truth_values:
                axes.axvline(truth_values[x_name], color="0.2", linewidth=0.8, linestyle="--")
            if row == column:
                axes.set_yticks([])
            elif y_name in truth_values:
                axes.axhline(truth_values[y_name], color="0.2", linewidth=0.8, linestyle="--")
            if row == len(limits) - 1:
                axes.tick_params("x", labelbottom=True, rotation=45)
                _label_axis(axes.xaxis, x_name)
            if column == 0 < row:
                axes.tick_params(labelleft=True)
                _label_axis(axes.yaxis, y_name)
    if len(posteriors_by_label) > 1:
        handles = [
            Line2D([], [], color=_get_color(index)) for index in range(len(posteriors_by_label))
        ]
        figure.legend(
            handles, list(posteriors_by_label), loc="upper right", frameon=False, fontsize=9
        )
    figure.align_labels()
    return figure


def _label_axis(axis: Axis, name: str) -> None:
    """Put the ticks' common factor and offset in the label, which their own text would overlap."""
    formatter = ScalarFormatter(useMathText=False)  # importing gwpy changes the default
    axis.set_major_formatter(formatter)
    formatter.set_locs(axis.get_majorticklocs().tolist())
    offset = formatter.get_offset()
    axis.get_offset_text().set_visible(False)
    prefix = "" if offset.startswith(("+", "\N{MINUS SIGN}", "-")) else "×"
    axis.set_label_text(f"{name}\n({prefix}{offset})" if offset else name, fontsize=9)


def _get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def _compute_limits(draw_sets: list[dict[str, np.ndarray]]) -> dict[str, tuple[float, float]]:
    limits = {}
    for name in dict.fromkeys(name for draws in draw_sets for name in draws):
        finite = [draws[name][np.isfinite(draws[name])] for draws in draw_sets if name in draws]
        bounds = [np.quantile(values, [0.001, 0.999]) for values in finite if values.size]
        if not bounds:
            raise InputError(f"{name} has no finite draws")
        low, high = np.min(bounds), np.max(bounds)
        margin = 0.06 * (high - low) or 0.5
        limits[name] = low - margin, high + margin
    return limits


def _get_truths_by_label(truths: Mapping[str, Any], labels: list[str]) -> dict[str, float]:
    truth_values = {}
    for name, truth in truths.items():
        values = np.ravel(truth).tolist()
        for shown_name in labels:
            base_label, _, index = shown_name.removesuffix("]").partition(" [")
            if base_label == format_label(name):
                truth_values[shown_name] = values[int(index) if index and len(values) > 1 else 0]
    return truth_values


def _plot_marginal(
    axes: Axes, points: np.ndarray, limits: list[tuple[float, float]], colour: str
) -> None:
    counts, edges = np.histogramdd(points, _BIN_COUNT, limits)
    if counts.ndim == 1:
        axes.stairs(counts / len(points), edges[0], color=colour, linewidth=1.1)
        return
    density = gaussian_filter(counts, 1.1)
    sorted_density = np.sort(density.ravel())[::-1]
    levels = sorted_density[
        np.searchsorted(
            sorted_density.cumsum(), np.multiply(_CONTOUR_PROBABILITIES, sorted_density.sum())
        )
    ]
    x, y = ((side[1:] + side[:-1]) / 2 for side in edges)
    if levels[0] < levels[1] < sorted_density[0]:
        shades = [to_rgba(colour, alpha) for alpha in (0.15, 0.35)]
        axes.contourf(x, y, density.T, [*levels, sorted_density[0]], colors=shades)
        axes.contour(x, y, density.T, levels, colors=colour, linewidths=0.8)
    else:  # too few draws for contours
        axes.scatter(points[:, 0], points[:, 1], s=4, color=colour)
    axes.set_ylim(limits[1])
