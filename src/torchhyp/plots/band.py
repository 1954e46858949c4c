"""A noise model's parameters against frequency, with their credible bands."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..errors import InputError, build_parameter_error
from ..inference.posterior import Posterior, compute_sample_quantile
from ..models.noise.families import SCALE_POWERS
from ..models.protocols import SupportsCurve
from ..tensors import as_numpy
from .draws import COLORS, Element, format_label, select_element


def band_plot(
    posterior: Posterior,
    names: Sequence[str] | None = None,
    *,
    element: Element = 0,
    probability: float = 0.9,
    truths: Mapping[str, Callable[[np.ndarray], Any]] | None = None,
) -> Figure:
    """A spline's median and pointwise band, with its knots. A binned fit is drawn as steps.

    Args:
        posterior: Of a `Spline` or a `Binned` model.
        names: One panel each. By default, the scale and xi.
        element: Which series: an index into the flattened batch, or indices. Bins do not count.
        probability: The probability that the band contains.
        truths: Curves to compare with, as functions of frequency, by parameter name.
    """
    parameters = posterior.parameters
    if not isinstance(parameters, SupportsCurve):
        raise InputError("only a spline or a binned posterior is a function of frequency")
    if not 0 < probability < 1:
        raise build_parameter_error("probability", probability, "between 0 and 1")
    family = parameters.family
    default = [family.scale_name, "xi"] if family.shape_name else [family.scale_name]
    names = [names] if isinstance(names, str) else names or default
    selected = select_element(posterior, element, kept_axes=len(parameters.element_dims))
    f = parameters.build_frequency_grid()

    panel_heights = [2.2 if name in SCALE_POWERS else 1 for name in names]
    figure = Figure(figsize=(7.1, 1 + 1.15 * sum(panel_heights)), dpi=150, layout="constrained")
    panels = np.ravel(figure.subplots(len(names), sharex=True, height_ratios=panel_heights))
    levels, x = [(1 - probability) / 2, 0.5, (1 + probability) / 2], as_numpy(f)
    for axes, name in zip(panels, names, strict=True):
        low, median, high = as_numpy(compute_sample_quantile(selected.curve(name, f), levels))
        band = f"{100 * probability:g}% band"
        axes.fill_between(x, low, high, color=COLORS[0], alpha=0.25, linewidth=0, label=band)
        axes.plot(x, median, color=COLORS[0], linewidth=1.1, label="median")
        if truths and name in truths:
            truth = np.broadcast_to(truths[name](x), x.shape)
            axes.plot(x, truth, color=COLORS[1], linewidth=0.9, linestyle="--", label="truth")
        if len(knots := parameters.get_knots(name)) > 1:
            values = as_numpy(selected.quantile(name, 0.5))
            axes.scatter(as_numpy(knots), values, 9, "0.15", zorder=3, label="knots")
        if name == "xi":
            axes.set_ylim(bottom=0)
        elif name in (*SCALE_POWERS, "zeta", "nu") and np.nanmax(high) > 5 * np.nanmin(low):
            axes.set_yscale("log")
        axes.set_ylabel(format_label(name))
        axes.tick_params(which="both", direction="in", top=True, right=True, labelsize=9)
    panels[-1].set(xscale="log" if x[-1] > 3 * x[0] else "linear", xlabel="Frequency [Hz]")
    panels[-1].set_xlim(x[0], x[-1])
    handles, texts = panels[0].get_legend_handles_labels()
    figure.legend(handles, texts, loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    figure.align_ylabels()
    return figure
