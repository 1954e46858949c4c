"""Paper II, section 4.1 and figure 4: a Gaussian background, as a spline over the noise model.

Five knots cannot fit the peak across the whole band, and the residual mimics heavy tails. The
paper gives neither its band nor its signal, so a band that five knots can fit is fitted too.
"""

import torch

import torchhyp as th

from .context import ExperimentContext
from .toy_noise import DT, QUANTILES, build_uniform_prior

BAND, NARROW_BAND = (1e-4, 0.5 / DT), (1e-3, 1e-2)
TWO_SIGMA = [0.02275, 0.5, 0.97725]


def compute_total_spectrum(f: torch.Tensor) -> torch.Tensor:
    return th.lisa.omega_sensitivity(f) + th.lisa.phase_transition(f)


def run_experiment(context: ExperimentContext) -> dict:
    duration = DT * int(context.select_size(3, 0.25) * th.lisa.YEAR / DT)
    start, stop = (int(edge * duration) for edge in BAND)
    f = torch.arange(start + 1, stop, dtype=torch.float64, device=context.device) / duration
    power = (
        2
        / duration
        * th.fourier_noise(
            compute_total_spectrum, f, duration, generator=context.create_generator()
        ).abs()
        ** 2
    )
    r = 2 * power / th.lisa.omega_sensitivity(f)
    in_narrow_band = (f >= NARROW_BAND[0]) & (f <= NARROW_BAND[1])

    paper_options = {
        "knots": 5,
        "interpolation": "akima",
        "priors": {
            "log10_level": build_uniform_prior(context, -2, 4),
            "log10_zeta": build_uniform_prior(context, -1, 20),
        },
    }
    models = {
        "five_knots": th.Spline(th.Power(r, f), **paper_options),
        "five_knots_1_to_10_mHz": th.Spline(
            th.Power(r[in_narrow_band], f[in_narrow_band]), **paper_options
        ),
        "automatic": th.Spline(th.Power(r, f)),
    }

    data_ax, excess_ax = context.create_figure(columns=2, size=(11, 3.8))
    plot_data(data_ax, excess_ax, f, power)
    results = {"years": duration / th.lisa.YEAR, "frequencies": len(f), "quantiles": QUANTILES}
    method = context.select_size(th.HMC(chains=16), th.SVI())
    for name, model in models.items():
        posterior = th.fit(model, method, draws=context.select_size(400, 300), seed=context.seed)
        grid = build_log_grid(model.knots)
        curves = posterior.curve("log10_level", grid).flatten(0, 1)
        low, median, high = curves.quantile(grid.new_tensor(TWO_SIGMA), 0)
        truth, xi = compute_true_excess(grid), posterior.quantile("xi", QUANTILES).flatten()
        label = f"{name.replace('_', ' ')}: ξ = {xi[1]:.3f}"
        (line,) = excess_ax.semilogx(grid.cpu(), median.cpu(), linewidth=1.2, label=label)
        excess_ax.fill_between(grid.cpu(), low.cpu(), high.cpu(), color=line.get_color(), alpha=0.3)
        results[name] = {
            "knots": model.knots,
            "xi": xi,
            "log_bayes_factor": posterior.log_bayes_factor,
            "worst_error_dex": (median - truth).abs().max(),
            "rms_error_dex": (median - truth).square().mean().sqrt(),
            "share_within_2_sigma": ((low < truth) & (truth < high)).double().mean(),
            "converged": posterior.converged,
        }
    excess_ax.legend(frameon=False, fontsize="small", loc="upper left")
    return results


def build_log_grid(frequencies: torch.Tensor) -> torch.Tensor:
    low, high = frequencies[[0, -1]].log10().tolist()
    return torch.logspace(low, high, 200, dtype=torch.float64, device=frequencies.device)


def compute_true_excess(f: torch.Tensor) -> torch.Tensor:
    return (compute_total_spectrum(f) / th.lisa.omega_sensitivity(f)).log10()


def plot_data(data_ax, excess_ax, f: torch.Tensor, power: torch.Tensor) -> None:
    grid = build_log_grid(f).cpu()
    plotted_indices = torch.logspace(0, 1, 4000, base=len(f), device=f.device).long().unique()[:-1]
    data_ax.loglog(
        f[plotted_indices].cpu(),
        power[plotted_indices].cpu(),
        color="0.8",
        linewidth=0.5,
        label="data, thinned",
    )
    data_ax.loglog(grid, th.lisa.omega_sensitivity(grid), "k--", linewidth=1, label="noise")
    data_ax.loglog(grid, th.lisa.phase_transition(grid), "C3--", linewidth=1, label="signal")
    data_ax.set(xlabel="frequency (Hz)", ylabel="h²Ω", ylim=(1e-13, 1e-7))
    data_ax.legend(frameon=False, fontsize="small")
    excess_ax.semilogx(grid, compute_true_excess(grid), "k--", linewidth=1, label="truth", zorder=3)
    excess_ax.set(xlabel="frequency (Hz)", ylabel="log₁₀ δ/α, over the noise", ylim=(-0.8, 1.8))
