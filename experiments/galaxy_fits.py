"""The two whitening methods of experiments 5 and 6, and the figure that compares them."""

import math
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.signal
import scipy.stats
import torch
from torch import Tensor

import torchhyp as th

from .context import ExperimentContext
from .galaxy_data import Galaxy
from .toy_noise import QUANTILES, build_uniform_prior, compute_periodogram

FALSE_ALARM_RATE = 0.005  # family-wise; that of `characterize`'s test across frequency


def smooth_spectrum(power: Tensor, width: int) -> Tensor:
    """Apply a running median and then a Gaussian kernel to each row, as Paper II does."""
    rows = power.numpy(force=True)
    medians = np.stack([scipy.ndimage.median_filter(row, width, mode="mirror") for row in rows])
    kernel = scipy.signal.windows.gaussian(4 * width + 1, width / 2)
    padded = np.pad(medians, [(0, 0), (2 * width, 2 * width)], "reflect")
    smoothed = scipy.signal.oaconvolve(padded, kernel[None] / kernel.sum(), "valid", axes=-1)
    return power.new_tensor(smoothed / math.log(2))


def fit_with_paper_whitening(
    context: ExperimentContext, galaxy: Galaxy, x: Tensor, segments: int, width: int
) -> dict:
    """Fit untapered segments, each divided by its smoothed spectrum, with the paper's priors."""
    edges = x.new_tensor(galaxy.edges)
    f, power = compute_periodogram(x[: len(x) // segments * segments].view(segments, -1), galaxy.dt)
    stop = int((f < edges[-1]).sum()) + 3 * width
    f, power = f[:stop], power[:, :stop]
    baseline = smooth_spectrum(power, width)
    r = 2 * (power / baseline).sum(0)
    priors = {
        name: build_uniform_prior(context, -10, 10) for name in ("log10_level", "log10_alpha")
    }
    model = th.Binned(th.Power(r, f, dof=2 * segments), edges, priors=priors)
    posterior = th.fit(model, seed=context.seed)

    ratio = posterior.likelihood_ratio.numpy(force=True)
    p_value = np.where(ratio > 0, scipy.stats.chi2.sf(ratio, 1) / 2, 1)
    mean, xi = compute_bin_means(r, f, edges), posterior.quantile("xi", QUANTILES).numpy(force=True)
    mean_baseline = np.exp(compute_bin_means(baseline.log().mean(0), f, edges))
    return {
        **dict(zip(("xi_low", "xi", "xi_high"), xi, strict=True)),
        "level": posterior.quantile("level", 0.5).numpy(force=True) * mean_baseline,
        "psd": posterior.quantile("variance", 0.5).numpy(force=True) * mean_baseline,
        "excess_variance": (compute_bin_means(r**2, f, edges) / mean**2 - 1) * segments - 1,
        "p_value": p_value,
        "flagged": p_value < FALSE_ALARM_RATE / len(p_value),
    }


def fit_with_default_whitening(
    context: ExperimentContext, galaxy: Galaxy, x: Tensor, segments: int
) -> dict:
    joint = {"segment_duration": len(x) // segments * galaxy.dt, "segments": "joint"}
    options: dict[str, Any] = joint if segments > 1 else {}
    table = th.characterize(x, 1 / galaxy.dt, bins=galaxy.edges, seed=context.seed, **options).table
    names = "xi_low xi xi_high level psd excess_variance p_value p_time verdict"
    columns = {name: table[name].values for name in names.split()}
    return columns | {"flagged": np.isin(columns["verdict"], ["non-gaussian", "both"])}


def compare_whitening_methods(
    context: ExperimentContext, galaxy: Galaxy, segments: int, width: int
) -> dict:
    """Fit the Galaxy and its control with both methods, and plot the results."""
    fits = {
        "paper": {
            name: fit_with_paper_whitening(context, galaxy, x, segments, width)
            for name, x in galaxy.data.items()
        },
        "default": {
            name: fit_with_default_whitening(context, galaxy, x, segments)
            for name, x in galaxy.data.items()
        },
    }
    _plot_comparison(context, galaxy, fits, width)
    return {"edges": galaxy.edges, "segments": segments, "smoother_width": width, **fits}


def compute_bin_means(values: Tensor, f: Tensor, edges: Any) -> np.ndarray:
    bounds = torch.searchsorted(f, torch.as_tensor(edges, dtype=f.dtype, device=f.device)).tolist()
    return np.array([part.mean().item() for part in values.tensor_split(bounds)[1:-1]])


def label_in_millihertz(ax: Any, low: float, high: float) -> None:
    ticks = [0.2, 0.5, 1, 2, 3, 5, 10, 20]
    ax.set_xticks([tick / 1000 for tick in ticks], map(str, ticks))
    ax.tick_params("x", which="minor", labelbottom=False)
    ax.set(xlabel="frequency (mHz)", xlim=(low, high))


def _plot_comparison(context: ExperimentContext, galaxy: Galaxy, fits: dict, width: int) -> None:
    edges = np.array(galaxy.edges)
    centers, fine_edges = np.sqrt(edges[1:] * edges[:-1]), np.geomspace(edges[0], edges[-1], 120)
    f, power = compute_periodogram(galaxy.data["galaxy"], galaxy.dt)
    axes = context.create_figure(rows=3, columns=2, size=(10, 7), sharex=True, sharey="row")
    titles = f"the paper's whitening (median of {width})", "torchhyp's default whitening"
    for (spectrum_ax, shape_ax, variance_ax), fit, title in zip(
        axes.T, fits.values(), titles, strict=True
    ):
        spectrum_ax.stairs(
            compute_bin_means(power, f, fine_edges),
            fine_edges,
            baseline=None,
            color="0.6",
            label="data",
        )
        spectrum_ax.loglog(
            fine_edges, th.lisa.noise_psd(fine_edges), "k:", linewidth=1, label="instrument"
        )
        spectrum_ax.stairs(fit["galaxy"]["psd"], edges, baseline=None, color="C0", label="variance")
        spectrum_ax.plot(centers, fit["galaxy"]["level"], "C3_", markersize=9, label="δ/α")
        spectrum_ax.set(title=title, ylim=(3e-43, 6e-40))
        for (name, columns), color in zip(fit.items(), ("C0", "C1"), strict=True):
            shape_ax.fill_between(
                centers, columns["xi_low"], columns["xi_high"], color=color, alpha=0.2
            )
            for ax, values in (
                (shape_ax, columns["xi"]),
                (variance_ax, columns["excess_variance"]),
            ):
                ax.plot(centers, values, "o-", color=color, mfc="white", markersize=5, label=name)
                ax.plot(
                    centers[columns["flagged"]], values[columns["flagged"]], "o", color=color, ms=5
                )
                ax.axvspan(2e-3, 3e-3, color="0.93", zorder=0)
        variance_ax.axhline(0, color="black", linewidth=0.6)
        label_in_millihertz(variance_ax, *galaxy.band)
    labels = "the Galaxy's PSD in A (1/Hz)", "ξ", "excess variance of r"
    for ax, label in zip(axes[:, 0], labels, strict=True):
        ax.set_ylabel(label)
    axes[0, 1].legend(frameon=False, fontsize="small", loc="upper left", ncols=2)
    axes[1, 1].legend(frameon=False, fontsize="small", title="filled: flagged", loc="upper right")
