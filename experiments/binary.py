"""Paper I's galactic binary: its waveform, its priors and a year of simulated data."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

import torchhyp as th

from .context import ExperimentContext

DURATION = 31_558_140.0  # a year of samples 15 s apart
BINS = range(82_230, 82_694)  # f0 ± 1 µHz, and 200 bins more on each side
TEMPLATE_START, TEMPLATE_BINS = 82_398, 128

TRUTH = {
    "log10_amplitude": -21.37729133,
    "f0": 2.61301e-3,
    "log10_fdot": -16.53675992,
    "phi0": 3.12184095,
    "cos_iota": 0.05407993,
    "psi": 0.80372815,
    "longitude": 1.76872,
    "sin_latitude": 0.1012303,
}
LINEAR_FDOT_TRUTH = {name: x for name, x in TRUTH.items() if name != "log10_fdot"}
LINEAR_FDOT_TRUTH["fdot"] = 10 ** TRUTH["log10_fdot"]
_FINITE_DIFFERENCE_STEPS = {"f0": 1e-12, "fdot": 1e-19}
PRIORS = {
    "log10_amplitude": (-24, -20),
    "f0": (TRUTH["f0"] - 1e-6, TRUTH["f0"] + 1e-6),
    "log10_fdot": (-19, -14),
    "phi0": th.Periodic(0, 2 * math.pi),
    "cos_iota": (-1, 1),
    "psi": th.Periodic(0, math.pi),
    "longitude": th.Periodic(0, 2 * math.pi),
    "sin_latitude": (-1, 1),
}
# The data do not constrain fdot, so the intervals of f0, phi0 and longitude depend on its prior.
WELL_CONSTRAINED = ("log10_amplitude", "cos_iota", "psi", "sin_latitude")
QUICK_METHOD = th.SVI(particles=8, learning_rate=0.03)
PLOTTED_PARAMETERS = ("log10_amplitude", "phi0", "cos_iota", "psi", "longitude", "sin_latitude")


def compute_linear_fdot_waveform(
    log10_amplitude, f0, fdot, phi0, cos_iota, psi, longitude, sin_latitude
):
    """Return channels A and E on the band, ``[..., 2, frequency]``."""
    aet, _ = th.lisa.galactic_binary(
        10**log10_amplitude, f0, fdot, phi0, cos_iota, psi, longitude, sin_latitude.asin(),
        duration=DURATION, n=TEMPLATE_BINS, k_start=TEMPLATE_START,
    )  # fmt: skip
    left_padding = TEMPLATE_START - BINS.start
    return torch.nn.functional.pad(
        aet[..., :2, :], (left_padding, len(BINS) - TEMPLATE_BINS - left_padding)
    )


def compute_waveform(log10_fdot, **parameters):
    return compute_linear_fdot_waveform(fdot=10**log10_fdot, **parameters)


class BinaryBand:
    """The frequencies around the binary, with the instrument's PSD and the true signal."""

    def __init__(self, device: Any = "cpu") -> None:
        self.frequencies = torch.tensor(BINS, dtype=torch.float64, device=device) / DURATION
        self.psd = th.lisa.noise_psd(self.frequencies)
        self.signal = compute_waveform(
            **{name: self.psd.new_tensor(x) for name, x in TRUTH.items()}
        )

    def compute_power(self, spectrum: Tensor) -> Tensor:
        """Return the whitened power, whose sum over channels and frequencies is the squared SNR."""
        return 4 / DURATION * spectrum.abs().square() / self.psd

    def compute_snr(self, signal: Tensor) -> Tensor:
        return self.compute_power(signal).sum((-2, -1)).sqrt()

    def compute_fisher_widths(self, names: Iterable[str]) -> dict[str, Tensor]:
        """Return the standard deviations of ``names``, with the others fixed at the truth."""
        names = list(names)
        steps = self.psd.new_tensor([_FINITE_DIFFERENCE_STEPS.get(name, 1e-5) for name in names])
        offsets = dict(
            zip(names, torch.stack([steps.diag(), -steps.diag()]).unbind(-1), strict=True)
        )
        forward, backward = compute_linear_fdot_waveform(
            **{name: x + offsets.get(name, 0) for name, x in LINEAR_FDOT_TRUTH.items()}
        )
        jacobian = torch.view_as_real((forward - backward) * (DURATION * self.psd).rsqrt()).flatten(
            1
        )
        return dict(
            zip(names, (jacobian @ jacobian.T).inverse().diag().sqrt() * steps, strict=True)
        )

    def simulate_data(self, generator: torch.Generator, *batch_shape: int) -> Tensor:
        """Return the signal plus stationary Gaussian noise, ``[*batch, 2, frequency]``."""
        return self.signal + simulate_noise(self.frequencies, generator, *batch_shape)

    def build_model(
        self, data: Tensor, psd: Any, likelihood: str, **options: Any
    ) -> th.SignalInNoise:
        return th.SignalInNoise(
            data, self.frequencies, psd, compute_waveform, PRIORS, likelihood=likelihood, **options
        )


def simulate_noise(frequencies: Tensor, generator: torch.Generator, *batch_shape: int) -> Tensor:
    """Return the instrument noise in channels A and E."""
    options = {"batch_shape": (*batch_shape, 2), "generator": generator}
    return th.fourier_noise(th.lisa.noise_psd, frequencies, DURATION, **options)


def get_search_options(context: ExperimentContext) -> dict[str, Any]:
    """A full run searches the priors; a quick run only optimizes from the injected values."""
    return context.select_size({}, {"start": TRUTH, "search": 0})


def sample_posterior(
    context: ExperimentContext, build_model: th.SignalInNoise, stream: int
) -> th.Posterior:
    """Return enough nearly independent draws to resolve a small divergence."""
    method = context.select_size(th.SVI(), QUICK_METHOD)
    return th.fit(
        build_model,
        method,
        draws=context.select_size(30_000, 1000),
        seed=1000 * context.seed + stream,
    )


def compute_widths(posterior: Mapping[str, Tensor], names: Any = TRUTH) -> dict[str, Tensor]:
    return {name: posterior[name].std((0, 1)) for name in names}


def compare_marginals(posterior: th.Posterior, baseline: th.Posterior) -> dict[str, Any]:
    """Return each marginal's width ratio and Jensen–Shannon divergence from ``baseline``."""
    divergences, baseline_widths = (
        th.js_divergences(posterior, baseline, list(TRUTH)),
        compute_widths(baseline),
    )
    return {
        "width_ratio": {
            name: width / baseline_widths[name] for name, width in compute_widths(posterior).items()
        },
        "js": {name: divergence.value for name, divergence in divergences.items()},
        "js_floor": {name: divergence.floor for name, divergence in divergences.items()},
        "converged": posterior.converged,
    }


def compute_interval(posterior: th.Posterior, name: str) -> Tensor:
    """Return the 5%, 50% and 95% quantiles."""
    return posterior.quantile(name, [0.05, 0.5, 0.95])
