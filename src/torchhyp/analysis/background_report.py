"""The text and the files of a background search."""

import json
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from ..io.archive import write_frame
from ..io.atomic import write_together
from ..models.priors import describe_distribution
from ..plots.components import plot_components
from ..plots.corner import corner_plot
from .background_search import BackgroundSearch

_PLOTTED_DRAW_COUNT = 400
_SHAPE_PARAMETERS = ("confusion_", "log10_confusion_")  # left out of the corner plot


def format_search(search: BackgroundSearch) -> str:
    model, edges = search.spectrum_model, search.band_edges
    location = "at 3 mHz" if search.background == "power-law" else "at the peak"
    if search.is_detected:
        median, low, high = 10 ** search.posterior.quantile("log10_omega", [0.5, 0.05, 0.95])
        verdict = "Excess over the noise model" if search.has_misfit else "Background detected"
        amplitude = f"h²Ω = {median:.3g} {location} (90%: {low:.3g} to {high:.3g})"
    else:
        verdict = "No background detected"
        amplitude = f"95% upper limit h²Ω < {search.upper_limit:.3g} {location}"
    table = search.build_table().set_index("parameter").rename_axis(None)
    chi_squared, bin_count = search.residuals.compute_chi_squared()
    lines = [
        f"{verdict} ({search.background}): {amplitude}",
        f"Bayes factor against noise alone: ln B = {search.log_bayes_factor:.1f}",
        "",
        table.to_string(header=["median", "5%", "95%"], float_format="{:.4f}".format),
        "",
        f"Model: {' + '.join(model.components)}, with the {search.likelihood} likelihood",
        f"Data: {', '.join(model.channels)} of TDI generation {model.generation}, "
        f"{edges[0]:.3g} to {edges[-1]:.3g} Hz",
        f"Residuals: χ² = {chi_squared:.0f} in {bin_count} bins",
        *(f"Warning: {message}" for message in search.list_warnings()),
    ]
    return "\n".join(lines)


def write_search(search: BackgroundSearch, directory: Path) -> None:
    model, posterior = search.spectrum_model, search.posterior
    chi_squared, bin_count = search.residuals.compute_chi_squared()
    summary = {
        "background": search.background,
        "detected": search.is_detected,
        "log_bayes_factor": search.log_bayes_factor,
        "omega_upper_limit": search.upper_limit,
        "chi_squared": chi_squared,
        "residual_bins": bin_count,
        "warnings": search.list_warnings(),
        "likelihood": search.likelihood,
        "channels": model.channels,
        "generation": model.generation,
        "band_edges": search.band_edges,
        "priors": {name: _describe_prior(prior) for name, prior in model.priors.items()},
        "seed": search.seed,
    }
    names = [name for name in model.priors if not name.startswith(_SHAPE_PARAMETERS)]
    names += ["xi"] if search.likelihood != "whittle" else []
    with write_together(directory) as staging:
        (staging / "search.json").write_text(json.dumps(summary, indent=2), encoding="utf-8")
        write_frame(staging / "parameters.csv", search.build_table())
        posterior.save(staging / "posterior.nc")
        corner_plot(posterior, names).savefig(staging / "corner.png")
        _plot_fit(search).savefig(staging / "components.png")


def _describe_prior(prior: Any) -> Any:
    return prior if isinstance(prior, tuple) else describe_distribution(prior)


def _plot_fit(search: BackgroundSearch) -> Figure:
    model, residuals = search.spectrum_model, search.residuals
    draws = {
        name: search.posterior[name].flatten(0, 1)[:_PLOTTED_DRAW_COUNT] for name in model.priors
    }
    f, shape = residuals.frequencies, (len(model.channels), len(residuals.frequencies))
    levels = f.new_tensor([0.05, 0.5, 0.95])
    curves = torch.vmap(lambda parameters: model.compute_components(f, **parameters))(draws)
    components = {name: psd.reshape(-1, *shape).quantile(levels, 0) for name, psd in curves.items()}
    total = torch.reshape(model(f, **search.best_fit), shape)
    return plot_components(f, total, residuals.ratio, residuals.error, components, model.channels)
