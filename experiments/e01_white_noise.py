"""Paper II, section 3.1 and figure 1: on white noise the hyperbolic likelihood is Whittle's."""

from .context import ExperimentContext
from .toy_noise import (
    QUANTILES,
    TRUE_PSD,
    fit_both_likelihoods,
    plot_levels,
    plot_spectrum,
    simulate_white_noise,
)


def run_experiment(context: ExperimentContext) -> dict:
    x = simulate_white_noise(context)
    fits = fit_both_likelihoods(context, x)
    hyperbolic = fits["hyperbolic"]

    spectrum_ax, level_ax, shape_ax = context.create_figure(columns=3, size=(11, 3.2))
    plot_spectrum(spectrum_ax, x, "white noise")
    spectrum_ax.axhline(TRUE_PSD, color="black", linestyle="--", linewidth=1)
    spectrum_ax.set_title("the data")
    plot_levels(
        level_ax, {name: fit["level"] for name, fit in fits.items()}, "posterior of the level"
    )
    shape_ax.hist(hyperbolic["log10_zeta"].flatten().cpu(), 40, (0, 10), density=True, alpha=0.5)
    shape_ax.axhline(0.1, color="black", linestyle=":", label="prior")
    shape_ax.set(xlabel="log₁₀ αδ", ylim=(0, 0.16), yticks=[], title="posterior of the shape")
    shape_ax.legend(frameon=False, fontsize="small", loc="upper left")

    return {
        "true_psd": TRUE_PSD,
        "quantiles": QUANTILES,
        **{f"{name}_level": fit.quantile("level", QUANTILES)[:, 0] for name, fit in fits.items()},
        "hyperbolic_variance": hyperbolic.quantile("variance", QUANTILES)[:, 0],
        "xi": hyperbolic.quantile("xi", QUANTILES)[:, 0],
        "prior_median_xi": (1 + 10**5) ** -0.5,
        "log_bayes_factor": hyperbolic.log_bayes_factor[0],
    }
