"""Beyond the papers: train a denoiser on noisy targets under MSE, Whittle's loss and ours.

Two detectors see the same chirps in independent coloured noise with lines and glitches. A network
predicts the second detector's data from the first's, so it never sees a clean signal.
"""

import itertools
import math

import torch
from torch import Tensor, nn

import torchhyp as th

from .context import ExperimentContext

SAMPLE_RATE, SEGMENT_LENGTH = 256.0, 256
LINE_FREQUENCIES, BAND_EDGES = (35.3, 60.0), (1, 20, 45, 80, 128)
SIGNAL_SNR, GLITCH_FRACTION, GLITCH_SNR_RANGE = 20, 0.2, (10, 300)
LOSS_NAMES = ("MSE", "Whittle", "hyperbolic")
CHANNEL_COUNT, KERNEL_SIZE, BATCH_SIZE, LEARNING_RATE = 8, 17, 16, 0.01


def run_experiment(context: ExperimentContext) -> dict:
    run_count, step_count = context.select_size((8, 600), (3, 150))
    segment_count, generator = 256, context.create_generator()
    # Each run has its own data, of which the first half trains and the second half tests.
    signals = _simulate_chirps((run_count, 2 * segment_count), generator)
    first, second = (signals + _simulate_noise(signals.shape[:-1], generator) for _ in range(2))
    estimate = th.estimate_psd(second[0, :segment_count].flatten(), SAMPLE_RATE)
    inputs = estimate.whiten_series(first.flatten(1)).view_as(first).float()

    xi = torch.full((run_count, 1, len(BAND_EDGES) - 1), 0.5)
    hyperbolic = th.HyperbolicSpectralLoss(
        SAMPLE_RATE, estimate, xi, edges=BAND_EDGES, learn_xi=True
    )
    whittle = th.HyperbolicSpectralLoss(SAMPLE_RATE, estimate, 0.0, edges=BAND_EDGES)
    criteria = nn.ModuleList([nn.MSELoss(), whittle, hyperbolic]).to(context.device)
    training_data = inputs[:, :segment_count], second[:, :segment_count].float()
    predictions = torch.stack(
        [
            _predict(
                _train(context, criterion, *training_data, step_count), inputs[:, segment_count:]
            )
            for criterion in criteria
        ]
    ).detach()

    truth = signals[:, segment_count:]
    errors = {
        "noise_weighted": _compute_snr(predictions - truth).square().mean(-1) / SIGNAL_SNR**2,
        "unweighted": (predictions - truth).square().mean((-1, -2)) / truth.square().mean((-1, -2)),
    }
    _plot_results(context, second[0, segment_count], truth[0, 0], predictions[:, 0, 0], errors)
    return {
        "runs": run_count,
        "learned_xi": torch.as_tensor(hyperbolic.xi).detach().mean((0, 1)),
        **{name: _summarize_errors(values) for name, values in errors.items()},
    }


def _compute_psd(frequencies: Tensor) -> Tensor:
    floor = 1 + (25 / frequencies.clamp(min=5)) ** 4 + (frequencies / 80) ** 2
    lines = sum(300 / (1 + ((frequencies - f) / 0.1).square()) for f in LINE_FREQUENCIES)
    return (floor + lines) / SAMPLE_RATE


def _compute_snr(segments: Tensor) -> Tensor:
    """Return each segment's matched-filter SNR under the true PSD."""
    frequencies = torch.fft.rfftfreq(SEGMENT_LENGTH, 1 / SAMPLE_RATE, device=segments.device)
    power = torch.fft.rfft(segments).abs().square() / _compute_psd(frequencies)
    return (4 * power.sum(-1) / (SAMPLE_RATE * SEGMENT_LENGTH)).sqrt()


def _draw_uniform(low: float, high: float, shape: tuple, generator: torch.Generator) -> Tensor:
    options = {"generator": generator, "device": generator.device, "dtype": torch.float64}
    return low + (high - low) * torch.rand(*shape, 1, **options)


def _simulate_wavelets(
    shape: tuple, width: float, chirp_rate: float, generator: torch.Generator
) -> Tensor:
    """Return Gaussian wavelets of SNR 1, with a ``width`` in s and a ``chirp_rate`` in Hz/s."""
    time = torch.arange(SEGMENT_LENGTH, device=generator.device) / SAMPLE_RATE
    time = time - _draw_uniform(0.3, 0.7, shape, generator)
    frequency = _draw_uniform(35, 70, shape, generator) + chirp_rate / 2 * time
    phase = 2 * math.pi * (frequency * time + _draw_uniform(0, 1, shape, generator))
    wavelets = (-0.5 * (time / width).square()).exp() * phase.cos()
    return wavelets / _compute_snr(wavelets)[..., None]


def _simulate_chirps(shape: tuple, generator: torch.Generator) -> Tensor:
    return SIGNAL_SNR * _simulate_wavelets(shape, 0.08, 120, generator)


def _simulate_noise(shape: tuple, generator: torch.Generator) -> Tensor:
    noise = th.colored_noise(
        _compute_psd,
        shape[1] * SEGMENT_LENGTH,
        SAMPLE_RATE,
        batch_shape=shape[:1],
        generator=generator,
    )
    snr = _draw_uniform(*map(math.log, GLITCH_SNR_RANGE), shape, generator).exp()
    has_glitch = _draw_uniform(0, 1, shape, generator) < GLITCH_FRACTION
    return noise.view(*shape, -1) + has_glitch * snr * _simulate_wavelets(
        shape, 0.008, 0, generator
    )


def _train(
    context: ExperimentContext,
    criterion: nn.Module,
    inputs: Tensor,
    targets: Tensor,
    step_count: int,
) -> nn.Module:
    """Train a network for each run, as the groups of one. All losses share the random numbers."""
    run_count, generator = len(inputs), context.create_generator(1)
    layers: list[nn.Module] = []
    for sizes in itertools.pairwise([1, CHANNEL_COUNT, CHANNEL_COUNT, 1]):
        channel_counts = (run_count * size for size in sizes)
        layer = nn.Conv1d(*channel_counts, KERNEL_SIZE, padding="same", groups=run_count)
        bound = (sizes[0] * KERNEL_SIZE) ** -0.5
        for parameter in layer.to(context.device).parameters():
            nn.init.uniform_(parameter, -bound, bound, generator=generator)
        layers += [layer, nn.Tanh()]
    network = nn.Sequential(*layers[:-1])

    optimizer = torch.optim.Adam([*network.parameters(), *criterion.parameters()], LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    batches = torch.randint(
        inputs.shape[1], (step_count, BATCH_SIZE), generator=generator, device=context.device
    )
    for batch in batches:
        optimizer.zero_grad()
        criterion(_predict(network, inputs[:, batch]), targets[:, batch]).backward()
        optimizer.step()
        schedule.step()
    return network


def _predict(network: nn.Module, inputs: Tensor) -> Tensor:
    """Apply ``network`` to ``[run, segment, time]``. The spectral losses leave the mean free."""
    outputs = network(inputs.transpose(0, 1)).transpose(0, 1)
    return outputs - outputs.mean(-1, keepdim=True)


def _summarize_errors(errors: Tensor) -> dict:
    """Summarise ``errors[loss, run]``, the squared error as a fraction of the signal's power."""
    standard_errors = errors.std(-1) / errors.shape[-1] ** 0.5
    return {
        "winner": LOSS_NAMES[int(errors.mean(-1).argmin())],
        "mean": dict(zip(LOSS_NAMES, errors.mean(-1), strict=True)),
        "standard_error": dict(zip(LOSS_NAMES, standard_errors, strict=True)),
        "runs_won": dict(zip(LOSS_NAMES, errors.argmin(0).bincount(minlength=3), strict=True)),
    }


def _plot_results(
    context: ExperimentContext, data: Tensor, truth: Tensor, predictions: Tensor, errors: dict
) -> None:
    example, *panels = context.create_figure(columns=3, size=(12, 3.4), width_ratios=[3, 1, 1])
    time = torch.arange(SEGMENT_LENGTH, device="cpu") / SAMPLE_RATE
    example.plot(time, data.cpu(), color="0.85", label="data")
    example.plot(time, truth.cpu(), color="black", label="signal")
    for name, prediction in zip(LOSS_NAMES, predictions.cpu(), strict=True):
        example.plot(time, prediction, linewidth=0.9, label=name)
    limit = 2 * truth.abs().max().item()
    example.set(xlabel="time (s)", ylabel="amplitude", ylim=(-limit, limit), xlim=(0.1, 0.9))
    example.legend(ncols=5, loc="upper center")
    for axes, (name, values) in zip(panels, errors.items(), strict=True):
        axes.plot(LOSS_NAMES, values.cpu(), "o-", color="0.3", linewidth=0.5, markersize=3)
        axes.set(ylabel=f"{name.replace('_', '-')} error", ylim=(0, None))
