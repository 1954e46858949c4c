"""GW150914 in the two LIGO detectors, as recorded and with a glitch added to L1.

``--strain H1 L1`` takes the two GWOSC files. The waveform needs the ``bilby`` extra.
"""

import math

import numpy as np
import torch
from torch import Tensor

import torchhyp as th

from .aligned_spin import compute_waveform
from .context import ExperimentContext

MERGER_TIME = 1126259462.42  # GPS
BAND = (20.0, 320.0)
GLITCH_SNR, GLITCH_LEAD = 100.0, 0.1  # seconds before the merger
LIKELIHOODS = {"gaussian": {"likelihood": "gaussian"}, "default": {}}
INTRINSIC_PARAMETERS = ("chirp_mass", "mass_ratio", "chi_eff")


def run_experiment(context: ExperimentContext) -> dict:
    x, sample_rate, merger = _read_strain(context)
    half_duration = context.select_size(2.0, 1.0)
    interval = merger - half_duration, merger + half_duration
    priors = {
        "chirp_mass": (20, 45),  # in the detector frame, in solar masses
        "mass_ratio": (0.25, 1),
        "chi_eff": (-0.8, 0.8),
        "time": (half_duration - 0.05, half_duration + 0.05),
        "delay": (-0.0101, 0.0101),  # of H1 after L1; light takes 10 ms
        **{f"amplitude_{name}": (0, 10) for name in ("h1", "l1")},
        **{f"phase_{name}": th.Periodic(0, 2 * math.pi) for name in ("h1", "l1")},
    }
    glitched = x.clone()
    glitched[1] += _build_glitch(x[1], sample_rate, merger - GLITCH_LEAD)

    results: dict = {"glitch_snr": GLITCH_SNR, "glitch_lead": GLITCH_LEAD}
    axes = context.create_figure(rows=2, columns=2, sharex="col")
    for (case, strain), (series_ax, mass_ax) in zip(
        {"clean": x, "glitch": glitched}.items(), axes, strict=True
    ):
        _plot_whitened(series_ax, strain, sample_rate, merger, case)
        results[case] = {}
        for name, options in LIKELIHOODS.items():
            model = th.SignalInNoise.from_series(
                strain, sample_rate, compute_waveform, priors, band=BAND, interval=interval,
                search=context.select_size(4096, 2048), **options,
            )  # fmt: skip
            method, draws = (
                th.SVI(particles=context.select_size(16, 4)),
                context.select_size(2000, 500),
            )
            posterior = th.fit(model, method, draws=draws, seed=context.seed)
            results[case][name] = _summarize_fit(model, posterior)
            masses = posterior["chirp_mass"].flatten().cpu()
            mass_ax.hist(
                masses, np.linspace(20, 45, 101), density=True, histtype="step", label=name
            )
        mass_ax.legend(frameon=False)
    axes[1, 0].set(xlabel="time from the merger (s)")
    axes[1, 1].set(xlabel="detector-frame chirp mass (solar masses)")
    return results


def _read_strain(context: ExperimentContext) -> tuple[Tensor, float, float]:
    """Return the strain ``[detector, time]`` within 15 s of the merger, and the merger's time."""
    rows, rates = [], set()
    for path in context.strain_paths:
        series = th.read(path)
        offset = MERGER_TIME - (series.start_time or 0)
        start, count = (round(time * series.sample_rate) for time in (offset - 15, 30))
        if not 0 <= start <= series.values.shape[-1] - count:
            raise th.InputError(f"{path} must hold 15 s on each side of GPS {MERGER_TIME}")
        rows.append(np.asarray(series.values[start : start + count]))
        rates.add(series.sample_rate)
    if len(rates) > 1:
        raise th.InputError("the two files of --strain must have the same sample rate")
    return torch.tensor(np.stack(rows), device=context.device).double(), rates.pop(), 15.0


def _build_glitch(x: Tensor, sample_rate: float, time: float) -> Tensor:
    """Return a blip with a log-normal spectrum about 60 Hz, and `GLITCH_SNR` in the noise ``x``."""
    f = torch.fft.rfftfreq(len(x), 1 / sample_rate, dtype=x.dtype, device=x.device)
    envelope = torch.exp(-(f / 60).log().square() / (2 * 0.45**2))
    power = (
        4
        * sample_rate
        / len(x)
        * envelope.square()
        / th.estimate_psd(x, sample_rate).evaluate_psd(f)
    )
    spectrum = GLITCH_SNR / power.sum().sqrt() * envelope * torch.exp(-2j * math.pi * f * time)
    return torch.fft.irfft(sample_rate * spectrum, len(x))


def _summarize_fit(model: th.SignalInNoise, posterior: th.Posterior) -> dict:
    medians = {name: posterior.quantile(name, 0.5)[None] for name in model.best}
    likelihood = model.likelihood
    template = compute_waveform(likelihood.frequencies, **medians)[0]
    snr = (4 / likelihood.duration * template.abs().square() / likelihood.psd).sum().sqrt()
    names = (*INTRINSIC_PARAMETERS, "delay")
    intervals = {name: posterior.quantile(name, [0.05, 0.5, 0.95]) for name in names}
    return intervals | {"snr": snr, "converged": posterior.converged}


def _plot_whitened(ax, strain: Tensor, sample_rate: float, merger: float, title: str) -> None:
    white = th.estimate_psd(strain, sample_rate, band=BAND).whiten_series(strain).cpu()
    time = np.arange(white.shape[-1]) / sample_rate - merger
    is_shown = (time > -0.25) & (time < 0.1)
    for name, row, color in zip(("H1", "L1"), white, ("C2", "C4"), strict=True):
        ax.plot(time[is_shown], row[is_shown], color, lw=0.8, label=name)
    ax.set(title=title, ylabel="whitened strain")
    ax.legend(frameon=False)
