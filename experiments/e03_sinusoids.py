"""Paper II, section 3.2 and figure 3: twenty sinusoids above 10 mHz, and a fit to each side.

The paper's ξ = 0.80 lies outside the prior of its section 3.1, which ends at 0.707, and its lines
are too weak to give it. The fit is repeated on many draws, with stronger lines and a wider prior.
"""

import math

import torch

import torchhyp as th

from .context import ExperimentContext
from .toy_noise import (
    DT,
    QUANTILES,
    SAMPLE_COUNT,
    TRUE_PSD,
    compute_periodogram,
    fit_both_likelihoods,
    plot_levels,
    plot_spectrum,
    simulate_white_noise,
)

EDGES = [0.5 / (SAMPLE_COUNT * DT), 0.01, 0.5 / DT]
AMPLITUDE_FACTORS = {"stated_amplitudes": 1, "ten_times_louder": 10}


def simulate_sinusoids(context: ExperimentContext, realization_count: int) -> torch.Tensor:
    """Return sums of 20 sinusoids. Those above the Nyquist frequency alias into the upper band."""
    options = {"dtype": torch.float64, "device": context.device}
    log_amplitude, frequency, phase = torch.rand(
        realization_count, 3, 20, 1, generator=context.create_generator(1), **options
    ).unbind(1)
    time = DT * torch.arange(SAMPLE_COUNT, **options)
    waves = (2 * math.pi * ((0.01 + 0.04 * frequency) * time + phase)).sin_()
    return (10 ** (log_amplitude - 2) * waves).sum(1)


def run_experiment(context: ExperimentContext) -> dict:
    realization_count = context.select_size(500, 100)
    noise, lines = simulate_white_noise(context), simulate_sinusoids(context, realization_count)
    results = {"true_psd": TRUE_PSD, "quantiles": QUANTILES, "draws": realization_count}
    axes_rows = context.create_figure(rows=2, columns=3, size=(11, 6))
    for (name, factor), (spectrum_ax, *band_axes) in zip(
        AMPLITUDE_FACTORS.items(), axes_rows, strict=True
    ):
        x = noise + factor * lines[0]
        fits = fit_both_likelihoods(context, x, EDGES)
        xi = fits["hyperbolic"].quantile("xi", 0.5)
        plot_spectrum(spectrum_ax, noise, "noise")
        plot_spectrum(spectrum_ax, x, "with sinusoids")
        spectrum_ax.set_title(name.replace("_", " "))
        spectrum_ax.legend(frameon=False, fontsize="small")
        for band, (ax, side) in enumerate(zip(band_axes, ("below", "above"), strict=True)):
            levels = {likelihood: fit["level"][..., band] for likelihood, fit in fits.items()}
            plot_levels(ax, levels, f"{side} 10 mHz: ξ = {xi[band]:.2g}")

        f, power = compute_periodogram(
            simulate_white_noise(context, realization_count) + factor * lines, DT
        )
        xi_medians = th.fit(th.Binned(th.Power(2 * power, f), EDGES), seed=context.seed).quantile(
            "xi", 0.5
        )
        results[name] = {
            "xi_low": xi[0],
            "xi_high": xi[1],
            **{
                f"{likelihood}_level_high": fit.quantile("level", QUANTILES)[:, 1]
                for likelihood, fit in fits.items()
            },
            "default_prior_over_draws": {
                "xi_low": xi_medians[:, 0].quantile(xi_medians.new_tensor(QUANTILES)),
                "xi_high": xi_medians[:, 1].quantile(xi_medians.new_tensor(QUANTILES)),
                "share_reaching_0.8": (xi_medians[:, 1] >= 0.8).double().mean(),
            },
        }
    return results
