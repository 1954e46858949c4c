"""Paper II, figure 2: the posterior medians of 1000 realisations, fitted as one batch."""

from .context import ExperimentContext
from .toy_noise import QUANTILES, TRUE_PSD, fit_both_likelihoods, plot_levels, simulate_white_noise


def run_experiment(context: ExperimentContext) -> dict:
    realization_count = context.select_size(1000, 300)
    fits = fit_both_likelihoods(context, simulate_white_noise(context, realization_count))
    results = {"true_psd": TRUE_PSD, "realizations": realization_count}
    medians = {}
    for name, fit in fits.items():
        low, medians[name], high = fit.quantile("level", QUANTILES)[..., 0]
        results[name] = {
            "mean_of_medians": medians[name].mean(),
            "sd_of_medians": medians[name].std(),
            "coverage_of_90": ((low < TRUE_PSD) & (high > TRUE_PSD)).double().mean(),
        }
    plot_levels(
        context.create_figure(), medians, f"posterior medians of {realization_count} realisations"
    )
    return results | {
        "median_gap": (medians["hyperbolic"] - medians["whittle"]).abs().median(),
        "median_xi": fits["hyperbolic"].quantile("xi", 0.5).median(),
    }
