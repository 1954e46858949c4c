"""Paper II, section 4.2.1 and figures 5 and 6: the unresolved Galaxy as one segment."""

import numpy as np
import torch

import torchhyp as th

from . import galaxy_data
from .context import ExperimentContext
from .galaxy_fits import compare_whitening_methods, compute_bin_means, label_in_millihertz
from .toy_noise import compute_periodogram

ACCEPTS_DATA_FILE = True


def run_experiment(context: ExperimentContext) -> dict:
    galaxy = galaxy_data.load_galaxy(context)
    return {
        "years": galaxy.duration / th.lisa.YEAR,
        **plot_population(context, galaxy),
        **compare_whitening_methods(context, galaxy, segments=1, width=4001),
    }


def plot_population(context: ExperimentContext, galaxy: galaxy_data.Galaxy) -> dict:
    """Plot figure 5, and return the ratio of the confusion to the published fit."""
    f, power = compute_periodogram(galaxy.signal, galaxy.dt)
    published_psd = th.lisa.confusion_psd(f, duration=galaxy.duration)
    fine_edges = np.geomspace(*galaxy.band, 200)
    centers = torch.tensor(np.sqrt(fine_edges[1:] * fine_edges[:-1]))

    def compute_strain(f: torch.Tensor, psd: torch.Tensor) -> torch.Tensor:
        return (f * psd * th.lisa.sensitivity(f) / th.lisa.noise_psd(f)).sqrt()

    ax = context.create_figure("population", size=(6.4, 4.2))
    noise = th.lisa.noise_psd(centers)
    confusion, fitted = (
        torch.tensor(compute_bin_means(psd, f, fine_edges)) for psd in (power, published_psd)
    )
    ax.loglog(centers, compute_strain(centers, noise + confusion), "C0", linewidth=2, label="total")
    ax.loglog(centers, compute_strain(centers, noise), "k", linewidth=1, label="instrument")
    ax.loglog(
        centers, compute_strain(centers, confusion), color="0.45", label="unresolved binaries"
    )
    ax.loglog(centers, compute_strain(centers, fitted), "C3--", linewidth=1, label="published fit")
    ax.set(ylabel="characteristic strain", ylim=(1e-22, 3e-18))
    label_in_millihertz(ax, *galaxy.band)

    edges = np.geomspace(max(3e-4, galaxy.band[0]), 3e-3, 21)
    results = {
        "confusion_over_fit": compute_bin_means(power, f, edges)
        / compute_bin_means(published_psd, f, edges)
    }
    if catalog := galaxy.catalog:
        f0, snr, confusion_frequencies, psd = (
            catalog[name].cpu() for name in ("f0", "snr", "frequencies", "confusion")
        )
        total_psd = th.lisa.noise_psd(f0) + torch.tensor(np.interp(f0, confusion_frequencies, psd))
        style = {"s": 1, "color": "C1", "alpha": 0.3, "linewidths": 0}
        ax.scatter(f0, snr * compute_strain(f0, total_psd), label=f"{len(f0):,} resolved", **style)
        results |= {name: catalog[name] for name in ("binaries", "rounds")}
        results |= {"resolved": len(f0), "seconds_to_simulate": catalog["seconds"]}
    ax.legend(frameon=False, fontsize="small", loc="lower left", markerscale=6)
    return results | {"confusion_edges": edges}
