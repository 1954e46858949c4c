"""Paper II, section 4.2.2 and figures 7 and 8: the Galaxy's modulation, and 202 joint segments."""

import matplotlib
import numpy as np
import torch

import torchhyp as th

from . import galaxy_data
from .context import ExperimentContext
from .galaxy_fits import (
    compare_whitening_methods,
    fit_with_paper_whitening,
    label_in_millihertz,
    smooth_spectrum,
)
from .toy_noise import compute_periodogram

ACCEPTS_DATA_FILE = True
SEGMENTS_PER_YEAR, SMOOTHER_WIDTH, OTHER_WIDTHS = 202 / 4, 101, (31, 301, 1001)


def run_experiment(context: ExperimentContext) -> dict:
    galaxy = galaxy_data.load_galaxy(context)
    segments = round(SEGMENTS_PER_YEAR * galaxy.duration / th.lisa.YEAR)
    control = galaxy.data["control"]
    return {
        "modulation": measure_modulation(context, galaxy, segments // 2),
        **compare_whitening_methods(context, galaxy, segments, SMOOTHER_WIDTH),
        # The smoother's error is common to all segments, so it does not average out.
        "control_by_smoother_width": {
            width: fit_with_paper_whitening(context, galaxy, control, segments, width)
            for width in OTHER_WIDTHS
        },
    }


def measure_modulation(
    context: ExperimentContext, galaxy: galaxy_data.Galaxy, segment_count: int
) -> dict:
    """Plot figure 7: the signal's spectrum in each fortnight, relative to the mean spectrum."""
    segment_length = len(galaxy.signal) // segment_count
    f, power = compute_periodogram(
        galaxy.signal[: segment_length * segment_count].view(segment_count, segment_length),
        galaxy.dt,
    )
    is_confusion_dominated = (f > 1e-3) & (f < 2e-3)
    ratio = (power / power.mean(0))[:, is_confusion_dominated].median(-1).values.cpu() / np.log(2)
    years = (np.arange(segment_count) + 0.5) * segment_length * galaxy.dt / th.lisa.YEAR

    modulation_ax, spectrum_ax = context.create_figure("modulation", columns=2, size=(10, 3.5))
    colors = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, min(12, segment_count)))
    modulation_ax.plot(years, ratio, "k.-", linewidth=0.8, markersize=3)
    modulation_ax.scatter(
        years[: len(colors)], ratio[: len(colors)], c=colors, marker="s", zorder=3
    )
    modulation_ax.set(xlabel="years", ylabel="confusion at 1-2 mHz, over its mean", ylim=(0, None))
    is_plotted = (f > galaxy.band[0]) & (f < 6e-3)
    f, power = f[is_plotted].cpu(), power[:, is_plotted].cpu()
    noise = th.lisa.noise_psd(f)
    for smoothed, color in zip(smooth_spectrum(power[:12], SMOOTHER_WIDTH), colors, strict=True):
        spectrum_ax.loglog(f, smoothed + noise, color=color, linewidth=0.8)
    mean = smooth_spectrum(power.mean(0, keepdim=True), SMOOTHER_WIDTH)[0] * np.log(2)
    spectrum_ax.loglog(f, mean + noise, "k", label="all segments")
    spectrum_ax.loglog(f, noise, color="0.6", label="instrument")
    spectrum_ax.set_ylabel("PSD in A (1/Hz)")
    label_in_millihertz(spectrum_ax, galaxy.band[0], 6e-3)
    spectrum_ax.legend(frameon=False, fontsize="small", loc="upper left")

    harmonics = torch.fft.rfft(ratio - ratio.mean(), 16 * segment_count).abs()
    cycles = harmonics.argmax() / (16 * segment_count * segment_length * galaxy.dt / th.lisa.YEAR)
    return {"lowest": ratio.min(), "highest": ratio.max(), "cycles_a_year": cycles}
