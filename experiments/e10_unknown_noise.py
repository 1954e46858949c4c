"""Paper I, figure 3: the binary at raw strain scale, with no PSD at all."""

from torch import Tensor

import torchhyp as th

from . import binary
from .binary import LINEAR_FDOT_TRUTH, PRIORS, TRUTH, BinaryBand
from .context import ExperimentContext


def run_experiment(context: ExperimentContext) -> dict:
    band = BinaryBand(context.device)
    data = band.simulate_data(context.create_generator())
    method = context.select_size(th.HMC(chains=32, warmup=150), binary.QUICK_METHOD)
    model = band.build_model(data, None, "hyperbolic", **binary.get_search_options(context))
    posterior = th.fit(model, method, draws=context.select_size(600, 1000), seed=context.seed)
    baseline = binary.sample_posterior(
        context,
        band.build_model(data, band.psd, "gaussian", **binary.get_search_options(context)),
        1,
    )

    level = th.lisa.noise_psd(TRUTH["f0"]).item()
    spectrum_ax, scatter_ax = context.create_figure(columns=2)
    offset = (band.frequencies.cpu() - TRUTH["f0"]) * 1e6
    for label, values in [("data", data), ("signal", band.signal)]:
        spectrum_ax.semilogy(
            offset, (band.compute_power(values) * band.psd / 2)[0].cpu(), lw=0.8, label=label
        )
    spectrum_ax.axhline(level, color="C3", linestyle="--", label="true PSD")
    spectrum_ax.set(
        ylim=(level / 300, None), xlabel="f − f₀ (µHz)", ylabel="periodogram of A (1/Hz)"
    )
    spectrum_ax.legend(frameon=False)
    alpha, delta = (
        posterior[f"log10_{name}"].flatten()[:2000].cpu() for name in ("alpha", "delta")
    )
    ratio = 10 ** (delta - alpha) / level
    scatter_ax.scatter(alpha, ratio, s=3)
    scatter_ax.axhline(1, color="C3", linestyle="--")
    scatter_ax.set(xlabel="log₁₀ α", ylabel="δ/α over the true PSD")

    return binary.compare_marginals(posterior, baseline) | {
        "snr": band.compute_snr(band.signal),
        "r_hat": posterior.statistics.get("r_hat"),
        "ess": posterior.statistics.get("ess"),
        "level_over_psd": binary.compute_interval(posterior, "level") / level,
        "variance_over_psd": binary.compute_interval(posterior, "variance") / level,
        "xi": binary.compute_interval(posterior, "xi"),
        "width": binary.compute_widths(posterior),
        "fdot_free": _compare_with_fisher(context, band, data, (-1e-14, 1e-14)),
        "fdot_fixed": _compare_with_fisher(context, band, data, LINEAR_FDOT_TRUTH["fdot"]),
    }


def _compare_with_fisher(
    context: ExperimentContext, band: BinaryBand, data: Tensor, fdot: tuple[float, float] | float
) -> dict:
    """Return posterior and Fisher widths, with the true PSD and a uniform or fixed ``fdot``."""
    priors = {name: PRIORS.get(name, fdot) for name in LINEAR_FDOT_TRUTH}
    model = th.SignalInNoise(
        data,
        band.frequencies,
        band.psd,
        binary.compute_linear_fdot_waveform,
        priors,
        start=LINEAR_FDOT_TRUTH,
        search=0,
    )
    method = context.select_size(th.HMC(chains=32, warmup=100), binary.QUICK_METHOD)
    posterior = th.fit(model, method, draws=context.select_size(300, 500), seed=context.seed)
    return {
        "width": binary.compute_widths(posterior, model.best),
        "fisher": band.compute_fisher_widths(model.best),
        "r_hat": posterior.statistics.get("r_hat"),
        "level": binary.compute_interval(posterior, "level"),
    }
