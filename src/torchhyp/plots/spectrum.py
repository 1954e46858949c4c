"""The spectrum and ξ of one series against frequency."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from ..io.escaping import escape_control_characters
from ..reporting.flags import compute_bin_flags
from ..reporting.tables import ReportTables
from .style import BLUE, GRAY, GREEN, PURPLE, VERMILION, choose_frequency_scale

_SPLINE_COLOR = "#B8860B"
# By field of `BinFlags`: the fraction of the panel's height that a span covers, and its style.
_SPAN_STYLES: dict[str, tuple[float, dict[str, Any]]] = {
    "lines_only": (1, {"label": "lines on a Gaussian floor", "color": GREEN, "alpha": 0.12}),
    "non_gaussian": (1, {"label": "non-Gaussian", "color": VERMILION, "alpha": 0.25}),
    "non_stationary": (0.04, {"label": "non-stationary", "color": PURPLE, "zorder": 2.2}),
    "unresolved": (1, {"label": "unresolved", "fc": "none", "ec": GRAY, "hatch": "xxx"}),
}


def draw_spectrum_and_xi(psd_axes: Axes, xi_axes: Axes, tables: ReportTables) -> None:
    """Draw the spectrum of one series and the ξ of each bin, on axes that share x."""
    table, spectrum, settings = tables.table, tables.spectrum, tables.settings
    table = table.assign(
        {name: table[name].where(np.isfinite) for name in ("psd", "psd_low", "psd_high")}
    )
    edges = tables.bin_edges
    _draw_spectrum(psd_axes, table, spectrum, edges, settings)
    _draw_transients(psd_axes, tables.transients, edges)
    _draw_xi(xi_axes, table, edges, settings["dof"])
    if "spline_psd" in spectrum:
        _draw_spline(psd_axes, spectrum["spline_psd"], "spline, 90% band")
        _draw_spline(xi_axes, spectrum["spline_xi"], "")
    for axes in (psd_axes, xi_axes):
        _draw_flags(axes, table, edges, add_labels=axes is psd_axes)
        axes.tick_params(which="both", direction="in", top=True, right=True, labelsize=9)
    psd_axes.tick_params(which="both", labelbottom=False)
    xi_axes.set(xscale=choose_frequency_scale(edges), xlim=edges[[0, -1]], xlabel="Frequency [Hz]")


def _draw_spectrum(
    axes: Axes, table: xr.Dataset, spectrum: xr.Dataset, edges: np.ndarray, settings: dict[str, Any]
) -> None:
    visible = spectrum.sel(frequency=slice(*edges[[0, -1]]))
    frequency, baseline = visible["frequency"].values, visible["baseline"].values
    extremes = np.stack([visible["lowest"], visible["highest"]], -1).ravel()
    axes.plot(frequency.repeat(2), extremes, color="0.76", linewidth=0.45, label="periodogram")
    label = "reference PSD" if settings["reference_psd"] else "noise floor"
    axes.plot(frequency, baseline, color="0.2", linewidth=0.6, label=label)
    _draw_interval(axes, table, "psd", edges, "PSD, 90% interval")

    unit = settings["input"].get("unit", "units")
    axes.set_yscale("log")
    axes.set_ylabel(f"PSD [{escape_control_characters(unit)}²/Hz]", parse_math=False)
    if np.isfinite(extremes).any():
        # The lower limit ignores the periodogram's minima, which are far below the PSD.
        lowest_level = np.nanmin(
            [np.nanquantile(visible["highest"], 0.02), *table["psd_low"].values]
        )
        axes.set_ylim(
            lowest_level / 30,
            3 * np.nanmax([*visible["highest"].values, *table["psd_high"].values]),
        )
    else:
        axes.set_ylim(0.1, 10)


def _draw_spline(axes: Axes, quantiles: xr.DataArray, label: str) -> None:
    frequency, (median, low, high) = quantiles["spline_frequency"].values, quantiles.values
    axes.fill_between(frequency, low, high, color=_SPLINE_COLOR, alpha=0.35, linewidth=0, zorder=5)
    axes.plot(frequency, median, color=_SPLINE_COLOR, linewidth=1.1, zorder=5, label=label)


def _draw_transients(axes: Axes, transients: pd.DataFrame, edges: np.ndarray) -> None:
    """Draw the bands of the three `transients` with the highest SNR along the top of `axes`."""
    transform, strongest = axes.get_xaxis_transform(), transients.nlargest(3, "snr")
    for height, event in zip((0.93, 0.855, 0.78), strongest.itertuples(), strict=False):
        low, high = np.clip([event.f_low, event.f_high], edges[0], edges[-1])
        if low < high:
            axes.hlines(height, low, high, PURPLE, linewidth=2, transform=transform)
            label = f" transient at {event.time:.6g} s, SNR {event.snr:.0f} "
            is_left_of_center = low * high < edges[0] * edges[-1]
            x, alignment = (low, "left") if is_left_of_center else (high, "right")
            axes.text(
                x, height + 0.015, label, ha=alignment, color=PURPLE, size=7.5, transform=transform
            )


def _draw_xi(axes: Axes, table: xr.Dataset, edges: np.ndarray, dof: int) -> None:
    _draw_interval(axes, table, "xi", edges, "")
    has_lines = (table["line_count"] > 0) & table["floor_xi"].notnull()
    if has_lines.any():
        floor = table[["floor_xi", "floor_xi_low", "floor_xi_high"]].where(has_lines)
        _draw_interval(axes, floor, "floor_xi", edges, "ξ with the lines masked", GREEN)
    information = table["n"].where(table["xi"].notnull()) * dof * (dof + 2) / 8
    gaussian_limit = 1.3 * information.values**-0.25
    axes.stairs(
        gaussian_limit, edges, baseline=None, color="0.3", linewidth=0.7, linestyle=":",
        label="Gaussian 95% limit",
    )  # fmt: skip
    y_max = min(1, np.nanmax([0.01, *(1.5 * table["xi_high"].values)])) if dof > 8 else 1
    axes.set(ylim=(-0.05 * y_max, 1.05 * y_max), ylabel="ξ")


def _draw_interval(
    axes: Axes, table: xr.Dataset, name: str, edges: np.ndarray, label: str, color: str = BLUE
) -> None:
    starts, stops = edges[:-1], edges[1:]
    low, high = table[f"{name}_low"].values, table[f"{name}_high"].values
    axes.fill_between(
        edges.repeat(2)[1:-1], low.repeat(2), high.repeat(2),
        color=color, alpha=0.3, linewidth=0, zorder=3,
    )  # fmt: skip
    axes.hlines(table[name].values, starts, stops, color, linewidth=1.6, zorder=4, label=label)


def _draw_flags(axes: Axes, table: xr.Dataset, edges: np.ndarray, add_labels: bool) -> None:
    flags = compute_bin_flags(table)._asdict()
    for name, (height, style) in _SPAN_STYLES.items():
        if (flagged := flags[name]).any():
            spans = list(zip(edges[:-1][flagged], np.diff(edges)[flagged], strict=True))
            style = style if add_labels else style | {"label": None}
            transform = axes.get_xaxis_transform()
            axes.broken_barh(spans, (0, height), transform=transform, linewidth=0, **style)
