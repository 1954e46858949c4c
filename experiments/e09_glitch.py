"""Paper I, figure 2: the Fourier coefficients of an interval with a glitch, and of one without.

The LISA Pathfinder data are not shipped. ``--data`` takes any series; the default is a simulation.
"""

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

import torchhyp as th

from .context import ExperimentContext
from .skewed import SkewedHyperbolic, compute_intervals

ACCEPTS_DATA_FILE = True
INTERVAL_COUNT = 8  # the series' length over an interval's


def run_experiment(context: ExperimentContext) -> dict:
    series = _read_series(context) if context.data_path else _simulate_pathfinder(context)
    source = context.data_path.name if context.data_path else "simulated"
    x = torch.tensor(np.asarray(series.values), device=context.device).double()
    sample_rate = series.sample_rate
    report = th.characterize(series, device=context.device, seed=context.seed)
    if report.transients.empty:
        raise th.InputError(f"{source} has no transient to compare with a quiet interval")
    strongest = report.transients.loc[report.transients["snr"].idxmax()]
    interval_length = len(x) // INTERVAL_COUNT
    centered_start = round(strongest["time"] * sample_rate) - interval_length // 2
    glitch_start = min(max(centered_start, 0), len(x) - interval_length)
    quiet_start = _find_quiet_interval(
        x, glitch_start, interval_length, report.transients, sample_rate
    )
    starts = {"glitch": glitch_start, "quiet": quiet_start}
    intervals = torch.stack([x[start : start + interval_length] for start in starts.values()])

    coefficients = _whiten_intervals(x, sample_rate, list(starts.values()), interval_length)
    components = torch.view_as_real(coefficients).flatten(1)
    model = SkewedHyperbolic(components)
    method = th.SVI(particles=context.select_size(16, 8))
    posterior = th.fit(model, method, draws=context.select_size(1000, 500), seed=context.seed)
    distribution, median_fit = (
        model.build_distribution(posterior),
        model.build_median_distribution(posterior),
    )
    normal = torch.distributions.Normal(model.center, model.width)
    log_likelihood_ratio = (median_fit.log_prob(components.T) - normal.log_prob(components.T)).sum(
        0
    )

    series_ax, histogram_ax = context.create_figure(rows=2)
    results = {"source": source, "glitch_time": strongest["time"], "glitch_snr": strongest["snr"]}
    for index, (name, start) in enumerate(starts.items()):
        color, sample = ("C3", "C0")[index], components[index].numpy(force=True)
        series_ax.plot(
            (start + np.arange(interval_length)) / sample_rate,
            intervals[index].cpu(),
            color,
            lw=0.5,
        )
        _, edges, _ = histogram_ax.hist(
            sample, 80, density=True, color=color, alpha=0.35, label=name
        )
        grid = torch.linspace(edges[0], edges[-1], 400).to(components)[:, None]
        for density, style in ((median_fit, ":"), (normal, "--")):
            curve = density.log_prob(grid)[:, index].exp()
            histogram_ax.plot(grid.cpu(), curve.cpu(), color=color, linestyle=style)
        results[name] = compute_intervals(distribution, index) | {
            "start": start / sample_rate,
            "log_likelihood_over_gaussian": log_likelihood_ratio[index],
            "converged": posterior.converged[index],
        }
    series_ax.set(title=source, xlabel="time (s)", ylabel=series.unit)
    min_density = 0.3 / (components.shape[-1] * float(model.width.max()))
    histogram_ax.set(yscale="log", ylim=(min_density, 1), xlabel="whitened Fourier coefficient")
    histogram_ax.legend(title="dotted: hyperbolic\ndashed: Gaussian", frameon=False)
    return results | {"coefficients": components.shape[-1]}


def _read_series(context: ExperimentContext) -> th.Series:
    try:
        return th.read(context.data_path)
    except th.InputError:
        return th.read(
            context.data_path, dt=1
        )  # The file may have no times, and no fit depends on them.


def _whiten_intervals(x: Tensor, sample_rate: float, starts: list[int], length: int) -> Tensor:
    """Return the intervals' Fourier coefficients, whitened and without spectral lines.

    The PSD is that of the whole series without its transients. Lines would give any interval heavy
    tails.
    """
    estimate = th.estimate_psd(x, sample_rate)
    white = estimate.whiten_series(x).nan_to_num(0)
    coefficients = torch.fft.rfft(
        torch.stack([white[i : i + length] for i in starts]), norm="ortho"
    )
    frequencies = torch.fft.rfftfreq(length, 1 / sample_rate, dtype=x.dtype, device=x.device)
    excess = (estimate.psd / estimate.noise_floor)[None]
    is_line = max_pool1d(excess, 6 * INTERVAL_COUNT + 1, 1, 3 * INTERVAL_COUNT)[0] > 3
    indices = torch.searchsorted(estimate.frequencies, frequencies[32:-1])
    return math.sqrt(2) * coefficients[:, 32:-1][:, ~is_line[indices.clamp(max=len(is_line) - 1)]]


def _find_quiet_interval(
    x: Tensor, glitch_start: int, interval_length: int, transients: pd.DataFrame, sample_rate: float
) -> int:
    """Return the start of the nearest interval with no gap and the weakest transient."""

    def compute_rank_key(start: int) -> tuple[bool, float, int]:
        overlaps = (transients["end"] * sample_rate > start) & (
            transients["start"] * sample_rate < start + interval_length
        )
        strongest = max(transients["snr"][overlaps], default=0)
        return (
            bool(x[start : start + interval_length].isnan().any()),
            strongest,
            abs(start - glitch_start),
        )

    starts = range(glitch_start % interval_length, len(x) - interval_length + 1, interval_length)
    return min((start for start in starts if start != glitch_start), key=compute_rank_key)


def _simulate_pathfinder(context: ExperimentContext) -> th.Series:
    """Seventeen days of differential acceleration like LISA Pathfinder's, with three impulses."""

    def compute_psd(f: Tensor) -> Tensor:
        return 1.74e-15**2 * (1 + (4e-4 / f) ** 2 + (f / 2e-2) ** 4)

    sample_rate, sample_count = 0.1, 150_000
    x = th.colored_noise(
        compute_psd, sample_count, sample_rate, generator=context.create_generator()
    )
    time = torch.arange(sample_count).to(x) / sample_rate
    for onset, impulse, rise_time in [(2.1e5, 4e-12, 30), (8.3e5, 6e-11, 20), (1.3e6, -6e-12, 60)]:
        scaled_time = (time - onset).clamp(min=0) / rise_time
        x += impulse / rise_time * scaled_time * math.e**-scaled_time
    return th.Series(x.numpy(force=True), sample_rate, unit="Δg (m/s²)")
