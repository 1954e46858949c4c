"""Paper I, figures 5 and 6: the binary in noise with bursts that the PSD does not model."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

import torchhyp as th

from . import binary
from .binary import BINS, DURATION, PLOTTED_PARAMETERS, TRUTH, BinaryBand
from .context import ExperimentContext

BURST_COUNT = 10  # The paper does not say how many.
CADENCE, DAY = 15, 86_400
SAMPLE_COUNT = round(DURATION / CADENCE)


def run_experiment(context: ExperimentContext) -> dict:
    band, generator = BinaryBand(context.device), context.create_generator()
    frequencies = torch.arange(1, SAMPLE_COUNT // 2 + 1).to(band.psd) / DURATION
    spectrum = pad(binary.simulate_noise(frequencies, generator), (1, 0))
    spectrum[:, BINS.start : BINS.stop] += band.signal
    series = torch.fft.irfft(spectrum, SAMPLE_COUNT) / CADENCE + _simulate_bursts(generator)
    data = CADENCE * torch.fft.rfft(series)[:, BINS.start : BINS.stop]

    posteriors, options = {}, binary.get_search_options(context)
    for stream, likelihood in enumerate(["whittle", "hyperbolic", "gaussian"]):
        model = band.build_model(data, band.psd, likelihood, **options)
        posteriors[likelihood] = binary.sample_posterior(context, model, stream)
        options = {"start": model.best, "search": 0}
    whittle, hyperbolic, gaussian = posteriors.values()

    names = context.select_size(
        (*PLOTTED_PARAMETERS[:3], "sin_latitude", "level"), ("cos_iota", "level")
    )
    context.figures["corner"] = th.corner_plot(posteriors, names, truths=TRUTH)
    axes = context.create_figure()
    low, high = series[0].unfold(0, 1024, 1024).cpu().aminmax(dim=-1)
    axes.fill_between(torch.arange(len(low)) * 1024 * CADENCE / DAY, low, high, linewidth=0)
    axes.set(xlabel="time (days)", ylabel="TDI A")
    return {
        "bursts": BURST_COUNT,
        "realised_level": band.compute_power(data - band.signal).mean() / 2,
        "whittle_level": binary.compute_interval(whittle, "level"),
        "hyperbolic_level": binary.compute_interval(hyperbolic, "level"),
        "xi": binary.compute_interval(hyperbolic, "xi"),
        "hyperbolic_against_whittle": binary.compare_marginals(hyperbolic, whittle),
        "gaussian_against_whittle": binary.compare_marginals(gaussian, whittle),
    }


def _simulate_bursts(generator: torch.Generator) -> Tensor:
    """Return the A and E time series of bursts: instrument noise with two random levels each."""
    series = torch.zeros(2, SAMPLE_COUNT, dtype=torch.float64, device=generator.device)
    uniform_samples = torch.rand(BURST_COUNT, 4, generator=generator, device=generator.device)
    for position, length, acceleration, optical in uniform_samples.tolist():
        sample_count = round((0.01 + 9.99 * length) * DAY / CADENCE)
        psd = partial(
            th.lisa.noise_psd,
            acceleration=10 ** (-16 + 2 * acceleration),
            metrology=10 ** (-11.8 + 2 * optical),
        )
        start = round(position * (SAMPLE_COUNT - sample_count))
        series[:, start : start + sample_count] += th.colored_noise(
            psd, sample_count, 1 / CADENCE, batch_shape=(2,), generator=generator
        )
    return series
