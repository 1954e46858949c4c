"""A power-law background under the unresolved Galaxy: bias and coverage of three likelihoods.

Each realisation has its own Galaxy, noise and background, in channel A above 1 mHz. The
acceleration noise is fixed at its true value, since lower frequencies would measure it.
"""

import math

import torch
from torch import Tensor

import torchhyp as th

from .context import ExperimentContext

SAMPLE_RATE = 1 / 25
BAND_EDGES = [1.01e-3, 3.2e-3, 1.5e-2]  # each band has its own xi
TRUTH = {"log10_omega": math.log10(2e-12), "slope": 2 / 3}
CASES = {
    "whittle": ("flexible-confusion", "whittle"),
    "hyperbolic": ("flexible-confusion", "hyperbolic"),
    "student-t": ("flexible-confusion", "student-t"),
    "whittle, published form": ("confusion", "whittle"),
}


def run_experiment(context: ExperimentContext) -> dict:
    count, years = context.select_size((12, 1.0), (2, 0.25))
    sample_count = round(years * th.lisa.YEAR * SAMPLE_RATE / 10_000) * 10_000
    fits: dict[str, list[th.Posterior]] = {case: [] for case in CASES}
    for index in range(count):
        power = simulate_power(sample_count, context.create_generator(index))
        for case, (foreground, likelihood) in CASES.items():
            spectrum = th.lisa.SpectrumModel(["instrument", foreground, "power-law"])
            priors = spectrum.priors | {"log10_acceleration": math.log10(3e-15)}
            model = th.Parametric(power, spectrum, priors, likelihood=likelihood, bands=BAND_EDGES)
            fits[case].append(th.fit(model, draws=500, seed=index))

    results = {case: score_fits(posteriors) for case, posteriors in fits.items()}
    plot_intervals(context, results)
    return {"realizations": count, "years": years, "truth": TRUTH, "cases": results}


def simulate_power(sample_count: int, generator: torch.Generator) -> th.Power:
    def compute_gaussian_psd(f: Tensor) -> Tensor:
        omega = th.lisa.power_law(f, amplitude=10 ** TRUTH["log10_omega"], slope=TRUTH["slope"])
        return th.lisa.noise_psd(f) + th.lisa.convert_omega_to_psd(f, omega)

    catalog = th.lisa.draw_galaxy(band=(9.5e-4, 2e-2), generator=generator)
    resolved = th.lisa.subtract_resolvable(catalog, sample_count / SAMPLE_RATE).resolved
    galaxy = th.lisa.synthesize(catalog, sample_count, SAMPLE_RATE, keep=~resolved)[0]
    noise = th.colored_noise(compute_gaussian_psd, sample_count, SAMPLE_RATE, generator=generator)
    band = (BAND_EDGES[0], BAND_EDGES[-1])
    return th.whiten(noise + galaxy, SAMPLE_RATE, band=band, transients="ignore")


def score_fits(posteriors: list[th.Posterior]) -> dict:
    """Return each parameter's bias, posterior sd and 90% coverage, with standard errors."""
    count = len(posteriors)
    results: dict = {
        "converged": sum(bool(posterior.converged) for posterior in posteriors),
        "xi": torch.stack([posterior.quantile("xi", 0.5) for posterior in posteriors]).mean(0),
        "log_evidence": [posterior.log_evidence for posterior in posteriors],
    }
    for name, truth in TRUTH.items():
        quantiles = torch.stack([p.quantile(name, [0.05, 0.5, 0.95]) for p in posteriors]).cpu()
        low, median, high = quantiles.T
        coverage = ((low < truth) & (truth < high)).double().mean()
        results[name] = {
            "bias": median.mean() - truth,
            "bias_error": median.std() / math.sqrt(count),
            "scatter": median.std(),
            "posterior_sd": torch.stack([posterior[name].std() for posterior in posteriors]).mean(),
            "coverage": coverage,
            "coverage_error": (coverage * (1 - coverage) / count).sqrt(),
            "quantiles": quantiles,
        }
    return results


def plot_intervals(context: ExperimentContext, results: dict) -> None:
    panels = context.create_figure("", len(TRUTH), len(CASES), (12, 5), sharex=True, sharey="row")
    for row, (name, truth) in zip(panels, TRUTH.items(), strict=True):
        for index, (axes, (case, result)) in enumerate(zip(row, results.items(), strict=True)):
            low, median, high = result[name]["quantiles"].T.numpy()
            errors = (median - low, high - median)
            axes.errorbar(range(len(median)), median, errors, fmt=".", color=f"C{index}", lw=0.8)
            axes.axhline(truth, color="k", linewidth=0.8, linestyle="--")
            axes.set_title(f"{case}: {result[name]['coverage']:.0%} covered", fontsize="medium")
        row[0].set_ylabel(f"{name}, 90% interval")
    for axes in panels[-1]:
        axes.set_xlabel("realisation")
