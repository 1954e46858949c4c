"""The figures of a validation study. Grey bands are pointwise 95% sampling intervals."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

_BAND_STYLE: dict[str, Any] = {"color": "0.87", "linewidth": 0, "zorder": 0}
_TEST_STYLES = {"hyperbolic": "o-", "kurtosis": "s--", "rayleigh": "^:"}


def _create_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=200, layout="constrained")


def plot_pp_curves(ranks: pd.DataFrame, p_values: pd.Series | None) -> Figure:
    figure = _create_figure(3.8, 3.7)
    axes, sample_count = figure.subplots(), 1
    for name, counts in ranks.items():
        sample_count, levels = max(1, counts.sum()), np.linspace(0, 1, len(counts) + 1)
        axes.plot(levels, np.append(0, counts.cumsum()) / sample_count, label=name)
    if p_values is not None and p_values.notna().any():
        sample_count = p_values.count()
        axes.ecdf(p_values.dropna(), label="p-value", color="black", linewidth=0.9)
    x = np.linspace(0, 1, 201)
    half_width = 1.96 * np.sqrt(x * (1 - x) / sample_count)
    axes.fill_between(x, x - half_width, x + half_width, **_BAND_STYLE)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Nominal probability", ylabel="Empirical probability")
    if axes.lines:
        axes.legend(frameon=False)
    return figure


def plot_rank_histograms(ranks: pd.DataFrame) -> Figure:
    figure = _create_figure(0.8 + 2.6 * len(ranks.columns), 2.7)
    panels = figure.subplots(1, len(ranks.columns), squeeze=False)[0]
    for axes, (name, counts) in zip(panels, ranks.items(), strict=True):
        half_width = 1.96 * np.sqrt(counts.mean() * (1 - 1 / len(counts)))
        axes.axhspan(counts.mean() - half_width, counts.mean() + half_width, **_BAND_STYLE)
        axes.stairs(counts, np.linspace(0, 1, len(counts) + 1), linewidth=1.5)
        axes.set(xlim=(0, 1), ylim=(0, None), xlabel=f"Rank of the true {name}")
    panels[0].set(ylabel="Count")
    return figure


def plot_power_curves(power: pd.DataFrame, strength_label: str | None) -> Figure:
    figure = _create_figure(4.6, 3.4)
    axes = figure.subplots()
    for test, style in _TEST_STYLES.items():
        errors = power[f"{test}_error"]
        axes.errorbar(power.index, power[test], errors, fmt=style, markersize=4, label=test.title())
    axes.set(
        xlabel=strength_label or "Strength",
        ylabel="Detection rate at 5% false alarms",
        ylim=(0, 1.03),
    )
    axes.legend(frameon=False, loc="lower right")
    return figure
