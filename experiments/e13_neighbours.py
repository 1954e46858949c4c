"""Beyond the papers: error and coverage with unmodelled binaries in the band, and without them."""

import math

import torch
from torch import Tensor

import torchhyp as th

from .binary import (
    BINS,
    DURATION,
    LINEAR_FDOT_TRUTH,
    QUICK_METHOD,
    TRUTH,
    WELL_CONSTRAINED,
    BinaryBand,
)
from .context import ExperimentContext

NEIGHBOUR_COUNT, SNR_RANGE = 8, (10, 100)
LIKELIHOODS = ("gaussian", "whittle", "hyperbolic", "student-t")


def run_experiment(context: ExperimentContext) -> dict:
    band, realization_count = BinaryBand(context.device), context.select_size(100, 4)
    isolated_data = band.simulate_data(context.create_generator(), realization_count)
    confused_data = isolated_data + _simulate_neighbours(
        band, context.create_generator(1), realization_count
    )
    cases = {
        "alone": {
            name: _measure_accuracy(context, band, isolated_data, name)
            for name in context.select_size(["hyperbolic"], [])
        },
        "crowded": {
            name: _measure_accuracy(context, band, confused_data, name)
            for name in context.select_size(LIKELIHOODS, LIKELIHOODS[:3])
        },
    }

    example_ax, error_ax, coverage_ax = context.create_figure(columns=3, size=(11, 3.4))
    offset = (band.frequencies.cpu() - TRUTH["f0"]) * 1e6
    for label, values in [("data", confused_data[0]), ("target", band.signal)]:
        example_ax.semilogy(
            offset, band.compute_power(values).sum(0).cpu(), linewidth=0.8, label=label
        )
    example_ax.set(ylim=(0.3, None), xlabel="f − f₀ (µHz)", ylabel="whitened power")
    example_ax.legend(frameon=False)
    levels = torch.linspace(0, 1, 51)
    for case, fits in cases.items():
        for likelihood, metrics in fits.items():
            error, rank = metrics.pop("errors").cpu(), metrics.pop("ranks").cpu().flatten()
            label, style = f"{likelihood}, {case}", "--" if case == "alone" else "-"
            error_ax.ecdf(error.abs().flatten(), complementary=True, linestyle=style, label=label)
            covered = ((2 * rank - 1).abs() <= levels[:, None]).double().mean(-1)
            coverage_ax.plot(levels[:-1], covered[:-1], linestyle=style)
    error_ax.set(
        yscale="log", xlabel="error, in widths without neighbours", ylabel="fraction above"
    )
    error_ax.legend(frameon=False, fontsize="small")
    coverage_ax.plot([0, 1], [0, 1], color="0.3", linewidth=0.6)
    coverage_ax.set(xlabel="credible level", ylabel="coverage")
    return {"realisations": realization_count, "neighbours": NEIGHBOUR_COUNT} | cases


def _measure_accuracy(
    context: ExperimentContext, band: BinaryBand, data: Tensor, likelihood: str
) -> dict:
    """Fit all realisations as one batch, from the truth so that no fit selects a neighbour."""
    model = band.build_model(data, band.psd, likelihood, start=TRUTH, search=0)
    method = context.select_size(th.HMC(chains=2, warmup=50, max_steps=5), QUICK_METHOD)
    posterior = th.fit(model, method, draws=200, seed=context.seed)
    draws = model.nearest_copy(posterior, TRUTH)
    offsets = {name: (draws[name] - TRUTH[name]).flatten(0, 1) for name in TRUTH}
    ranks = {name: (offset < 0).double().mean(0) for name, offset in offsets.items()}
    coverage = {name: ((rank - 0.5).abs() < 0.45).double().mean() for name, rank in ranks.items()}
    fisher_widths = band.compute_fisher_widths(LINEAR_FDOT_TRUTH)
    scaled = torch.stack([offsets[name] / fisher_widths[name] for name in WELL_CONSTRAINED], -1)
    errors = scaled.median(0).values
    return {
        "coverage": coverage,
        "mean_coverage": sum(coverage[name] for name in WELL_CONSTRAINED) / len(WELL_CONSTRAINED),
        "rms_error": errors.square().mean().sqrt(),
        "median_error": errors.abs().median(),
        "median_width": scaled.std(0).median(),
        "r_hat": posterior.r_hat.quantile(band.psd.new_tensor([0.5, 1]))
        if not context.quick
        else None,
        "errors": errors,
        "ranks": torch.stack([ranks[name] for name in WELL_CONSTRAINED]),
    }


def _simulate_neighbours(
    band: BinaryBand, generator: torch.Generator, realization_count: int
) -> Tensor:
    """Return sums of binaries that are uniform in frequency, direction, orientation and ln SNR."""
    shape, device = (7, realization_count, NEIGHBOUR_COUNT), generator.device
    position, snr_quantile, phase, inclination, psi, longitude, latitude = torch.rand(
        shape, dtype=torch.float64, device=device, generator=generator
    )
    f0 = (BINS.start + 16 + (len(BINS) - 32) * position) / DURATION
    aet, _ = th.lisa.galactic_binary(
        1e-22, f0, 0, 2 * math.pi * phase, 2 * inclination - 1, math.pi * psi,
        2 * math.pi * longitude, (2 * latitude - 1).asin(),
        duration=DURATION, n=len(BINS), k_start=BINS.start,
    )  # fmt: skip
    signals, (min_snr, max_snr) = aet[..., :2, :], SNR_RANGE
    snr = min_snr * (max_snr / min_snr) ** snr_quantile
    return (signals * (snr / band.compute_snr(signals))[..., None, None]).sum(1)
