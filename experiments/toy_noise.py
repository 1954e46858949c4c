"""The white noise of Paper II's section 3, and the two fits that it compares."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Uniform

import torchhyp as th

from .context import ExperimentContext

DT, SAMPLE_COUNT, TRUE_PSD = 15.0, 1000, 10.0
QUANTILES = [0.05, 0.5, 0.95]


def simulate_white_noise(context: ExperimentContext, *batch_shape: int) -> Tensor:
    return th.colored_noise(
        lambda f: TRUE_PSD,
        SAMPLE_COUNT,
        1 / DT,
        batch_shape=batch_shape,
        periodic=True,
        generator=context.create_generator(),
    )


def compute_periodogram(x: Tensor, dt: float) -> tuple[Tensor, Tensor]:
    """Return the frequencies and the untapered one-sided periodogram, without DC and Nyquist."""
    sample_count = x.shape[-1]
    inner = slice(1, (sample_count + 1) // 2)
    f = torch.fft.rfftfreq(sample_count, dt, dtype=x.dtype, device=x.device)
    return f[inner], torch.fft.rfft(x)[..., inner].abs().square() * (2 * dt / sample_count)


def build_uniform_prior(context: ExperimentContext, low: float, high: float) -> Uniform:
    return Uniform(*torch.tensor([low, high], dtype=torch.float64, device=context.device))


def fit_both_likelihoods(
    context: ExperimentContext, x: Tensor, bins: Any = 1, draws: int = 20_000
) -> dict[str, th.Posterior]:
    """Fit with the paper's priors and no whitening, so that the level is the PSD."""
    f, power = compute_periodogram(x, DT)
    level = {"log10_level": build_uniform_prior(context, -2, 2)}
    priors = {
        "hyperbolic": level | {"log10_zeta": build_uniform_prior(context, 0, 10)},
        "whittle": level,
    }
    return {
        name: th.fit(
            th.Binned(th.Power(2 * power, f), bins, likelihood=name, priors=prior),
            draws=draws,
            seed=context.seed,
        )
        for name, prior in priors.items()
    }


def plot_levels(ax: Any, levels: dict[str, Tensor], title: str) -> None:
    """Plot histograms of the two likelihoods' levels, with common bins."""
    low, high = torch.cat([values.flatten() for values in levels.values()]).aminmax()
    for (name, values), style in zip(levels.items(), ("stepfilled", "step"), strict=True):
        ax.hist(
            values.flatten().cpu(),
            40,
            (low.item(), high.item()),
            density=True,
            histtype=style,
            alpha=0.5 if style == "stepfilled" else 1,
            linewidth=1.5,
            label={"hyperbolic": "hyperbolic δ/α", "whittle": "Whittle"}[name],
        )
    ax.axvline(TRUE_PSD, color="black", linestyle="--", linewidth=1, label="the noise's PSD")
    ax.set(xlabel="level", yticks=[], title=title)
    ax.legend(frameon=False, fontsize="small")


def plot_spectrum(ax: Any, x: Tensor, label: str) -> None:
    """Plot the mean periodogram of four segments."""
    f, power = compute_periodogram(x.view(4, -1), DT)
    ax.loglog(f.cpu(), power.mean(0).cpu(), linewidth=1, label=label)
    ax.set(xlabel="frequency (Hz)", ylabel="PSD (1/Hz)")
