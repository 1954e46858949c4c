"""Colors and layout that the figures of reports share."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from ..io.escaping import escape_control_characters

# From Okabe and Ito's colorblind-safe palette.
BLUE, VERMILION, GREEN, PURPLE, GRAY = "#0072B2", "#D55E00", "#009E73", "#8E5AA8", "0.8"
_TITLE_WIDTH = 95  # characters


def create_figure(height: float, **options: Any) -> Figure:
    """Return a figure with the width of a two-column journal page, and ``height`` in inches."""
    return Figure(figsize=(7.1, height), dpi=200, **options)


def add_title(figure: Figure, text: str, **options: Any) -> None:
    """Add a title of at most two lines, in which a user's text is never parsed as TeX."""
    title = textwrap.fill(escape_control_characters(text), _TITLE_WIDTH, max_lines=2)
    figure.suptitle(title, fontsize=8.5, parse_math=False, **options)


def choose_frequency_scale(edges: np.ndarray) -> str:
    return "log" if edges.max() > 3 * edges.min() else "linear"


def set_plain_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis without TeX, and within the decades if it spans few of them."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,), numticks=9))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def add_ratio_colorbar(mappable: ScalarMappable, axes: Axes, label: str) -> None:
    """Draw in ``axes`` the colorbar of a log2 ratio, with its ticks labeled as ratios."""
    ticks = np.linspace(*mappable.get_clim(), 5)
    colorbar = axes.figure.colorbar(mappable, axes, label=label, extend="both")
    colorbar.set_ticks(ticks.tolist(), labels=[f"{2**tick:.2f}" for tick in ticks], fontsize=8)
