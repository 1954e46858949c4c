"""Each chain's draws in order, to see whether they mix."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from ..inference.diagnostics import compute_chain_diagnostics
from ..inference.posterior import Posterior
from ..tensors import as_numpy
from .draws import COLORS, Element, extract_scalar_draws, select_element

_MAX_COMPONENTS = 6


def trace_plot(
    posterior: Posterior, names: Sequence[str] | None = None, *, element: Element = 0
) -> Figure:
    """Traces beside each chain's histogram, with R-hat and ESS. Ticks mark divergences.

    Args:
        posterior: Usually from HMC.
        names: The parameters. By default, those sampled. Of many knots, six are shown.
        element: An index into the flattened batch, or indices.
    """
    selected = select_element(posterior, element)
    draws_by_label = extract_scalar_draws(selected, names, _MAX_COMPONENTS)
    figure = Figure(figsize=(7.1, 0.6 + 1.2 * len(draws_by_label)), dpi=150, layout="constrained")
    rows = figure.subplots(len(draws_by_label), 2, sharex="col", sharey="row", width_ratios=(6, 1))
    diverging = selected.transitions.get("diverging")
    for (trace, histogram), (name, draws) in zip(
        rows.reshape(-1, 2), draws_by_label.items(), strict=True
    ):
        edges = np.histogram_bin_edges(draws[np.isfinite(draws)], 25)
        for index, chain in enumerate(draws):
            colour, counts = COLORS[index % len(COLORS)], np.histogram(chain, edges)[0]
            trace.plot(chain, color=colour, linewidth=0.4, alpha=0.7)
            histogram.stairs(counts, edges, orientation="horizontal", color=colour, linewidth=0.8)
        if diverging is not None:
            steps = np.flatnonzero(as_numpy(diverging.any(0)))
            trace.vlines(steps, 0, 0.08, color="black", transform=trace.get_xaxis_transform())
        r_hat, bulk, _ = compute_chain_diagnostics(draws)
        trace.set_title(f"R-hat {r_hat:.3f}, ESS {bulk:.0f}", loc="right", fontsize=8, pad=2)
        trace.set_ylabel(name, fontsize=9)
        trace.margins(x=0)
        trace.tick_params(direction="in", labelsize=8)
        histogram.set_axis_off()
    trace.set_xlabel("Draw", fontsize=9)
    figure.align_ylabels()
    return figure
