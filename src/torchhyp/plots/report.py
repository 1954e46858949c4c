"""The figure of a report."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..reporting.sentences import format_headline
from ..reporting.summary import summarize_series
from ..reporting.tables import ReportTables
from .spectrum import draw_spectrum_and_xi
from .style import add_title, create_figure
from .time_frequency import draw_relative_power, plot_segments

# The layout is fixed, because Matplotlib's layout engines double the time to draw a figure.
_LEFT, _WIDTH = 0.115, 0.86  # fractions of the figure's width
_HEIGHT, _TIME_PANEL_HEIGHT = 5.4, 2.1  # inches


def plot_report(tables: ReportTables, series: int | str = 0) -> Figure:
    """Plot the series of a batch that has the channel name or the index ``series``."""
    index = tables.find_series(series)
    prefix = f"{tables.series_names[index]}: " if "channel" in tables.table.dims else ""
    tables = tables.select_series(index)
    if "segment" in tables.table.dims:
        return plot_segments(tables.table, tables.settings)

    row = summarize_series(tables).iloc[0]
    has_time_panel = (row["non_stationary_bins"] or row["transient_count"]) and (
        "block_time" in tables.spectrum and np.isfinite(tables.spectrum["block_time"]).sum() > 1
    )
    height = _HEIGHT + (_TIME_PANEL_HEIGHT if has_time_panel else 0)
    figure = create_figure(height)

    def add_panel(top: float, size: float, left: float = _LEFT, width: float = _WIDTH) -> Axes:
        """``top`` and ``size`` are in inches, from the top of the figure."""
        return figure.add_axes((left, 1 - (top + size) / height, width, size / height))

    psd_axes, xi_axes = add_panel(0.98, 2.67), add_panel(3.76, 1.16)
    psd_axes.sharex(xi_axes)
    draw_spectrum_and_xi(psd_axes, xi_axes, tables)
    if has_time_panel:
        time_axes = add_panel(5.5, 1.52, width=_WIDTH - 0.11)
        draw_relative_power(time_axes, add_panel(5.5, 1.52, 0.88, 0.018), tables)
    for axes in figure.axes[:3]:
        axes.yaxis.set_label_coords(-0.6 / (7.1 * axes.get_position().width), 0.5)
    center = _LEFT + _WIDTH / 2
    add_title(figure, prefix + format_headline(row), x=center - 0.03, y=1 - 0.08 / height)
    legend_anchor = (center, 1 - 0.68 / height)
    figure.legend(loc="center", bbox_to_anchor=legend_anchor, ncols=4, frameon=False, fontsize=7.5)
    return figure
