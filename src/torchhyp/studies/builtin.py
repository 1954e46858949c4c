"""The built-in studies of ``torchhyp study``."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.distributions import Normal, Uniform

from .. import lisa
from ..errors import InputError
from ..models.binned import Binned
from ..models.parametric.model import Parametric
from ..models.spline.model import Spline
from ..simulation import colored_noise
from ..spectra.pipeline import whiten
from ..spectra.power import Power
from ..spectra.summary import Summary
from .results import Study
from .runner import Analyse, Simulate, calibrate

_SAMPLE_RATE = 1 / 15
_SAMPLE_COUNT, _WHITE_PSD = 1000, 10.0  # as in section 3.1 of Paper II
_BAND = (1e-4, _SAMPLE_RATE / 2)
_WEEK_COUNT = 202


@dataclass(frozen=True)
class StudyOptions:
    likelihood: str
    years: float | None
    unknown_psd: bool
    on_gpu: bool

    def count_samples(self, default_years: float) -> int:
        return round((self.years or default_years) * lisa.YEAR * _SAMPLE_RATE / 1000) * 1000


@dataclass(frozen=True)
class StudyDesign:
    """The arguments of `calibrate`."""

    simulate: Simulate
    analyse: Analyse
    block: int = 50
    batch: int = 250
    settings: dict[str, Any] = field(default_factory=dict)


def _draw_random(sampler: Callable[..., Tensor], generator: Generator, *shape: int) -> Tensor:
    return sampler(shape, generator=generator, dtype=torch.float64, device=generator.device)


def _draw_white_noise(count: int, samples: int, generator: Generator) -> Tensor:
    scale = (_WHITE_PSD * _SAMPLE_RATE / 2) ** 0.5
    return _draw_random(torch.randn, generator, count, samples).mul_(scale)


def _design_one_bin_study(simulate: Simulate, options: StudyOptions, **labels: str) -> StudyDesign:
    def build_model(x: Tensor) -> Binned:
        power = whiten(x, _SAMPLE_RATE, psd=1.0, taper=False)
        return Binned(power, 1, likelihood=options.likelihood)

    return StudyDesign(simulate, build_model, settings=labels)


def _draw_strengths(choices: list[float], count: int, generator: Generator) -> Tensor:
    """Draw ``count`` of ``choices``, or zero with probability 1/3 to set the thresholds."""
    device = generator.device
    values = torch.tensor([0] * (len(choices) // 2) + choices, dtype=torch.float64, device=device)
    return values[torch.randint(len(values), [count], generator=generator, device=device)]


def design_white_study(options: StudyOptions) -> StudyDesign:
    def simulate_block(count: int, generator: Generator) -> tuple[Tensor, dict[str, Any]]:
        return _draw_white_noise(count, _SAMPLE_COUNT, generator), {"variance": _WHITE_PSD}

    return _design_one_bin_study(simulate_block, options)


def design_lines_study(options: StudyOptions) -> StudyDesign:
    def simulate_block(count: int, generator: Generator) -> tuple[Tensor, dict[str, Any]]:
        strength = _draw_strengths([2, 4, 6, 8, 12, 18], count, generator)
        frequency, phase = _draw_random(torch.rand, generator, 2, count, 5, 1)
        time = torch.arange(_SAMPLE_COUNT, device=generator.device)
        sinusoids = torch.cos(2 * math.pi * ((0.01 + 0.48 * frequency) * time + phase)).sum(1)
        amplitude = (2 * strength * _WHITE_PSD * _SAMPLE_RATE / _SAMPLE_COUNT).sqrt()
        x = _draw_white_noise(count, _SAMPLE_COUNT, generator) + amplitude[:, None] * sinusoids
        return x, {"variance": _WHITE_PSD, "strength": strength}

    return _design_one_bin_study(
        simulate_block, options, strength="Power of each of 5 lines / noise"
    )


def design_scatter_study(options: StudyOptions) -> StudyDesign:
    def simulate_block(count: int, generator: Generator) -> tuple[Tensor, dict[str, Any]]:
        strength = _draw_strengths([0.03, 0.06, 0.1, 0.15, 0.2, 0.3], count, generator)
        coefficients = torch.fft.rfft(_draw_white_noise(count, _SAMPLE_COUNT, generator))
        log_sd = strength.log1p().sqrt()[:, None]
        normal = _draw_random(torch.randn, generator, *coefficients.shape)
        x = torch.fft.irfft(coefficients * ((log_sd * normal - log_sd**2 / 2) / 2).exp())
        return x, {"variance": _WHITE_PSD, "strength": strength}

    return _design_one_bin_study(simulate_block, options, strength="Relative variance of the level")


def design_prior_study(options: StudyOptions) -> StudyDesign:
    from ..distributions import Hyperbolic  # Pyro is slow to import

    point_count, (low, high) = _SAMPLE_COUNT // 2, (-1.0, 2.0)
    priors = {"log_variance": Normal(0.0, 1.0), "log10_zeta": Uniform(low, high)}
    if options.likelihood != "hyperbolic":  # then the ranks should not be uniform
        priors = {"log_level": priors["log_variance"]}

    def simulate_block(count: int, generator: Generator) -> tuple[Tensor, dict[str, Any]]:
        variance = _draw_random(torch.randn, generator, count).exp()
        xi = (1 + 10 ** (low + (high - low) * _draw_random(torch.rand, generator, count))).rsqrt()
        noise = Hyperbolic(variance.new_zeros(2), variance.sqrt()[:, None], xi)
        # A distribution takes no generator, so the global state is seeded and then restored.
        with torch.random.fork_rng(range(torch.cuda.device_count() if options.on_gpu else 0)):
            seed = int(torch.randint(2**32, [], generator=generator, device=generator.device))
            if options.on_gpu:
                torch.cuda.manual_seed_all(seed)
            else:
                torch.default_generator.manual_seed(seed)
            r = noise.sample([point_count]).square().sum(-1).T
        return r, {"variance": variance, "xi": xi}

    def build_model(r: Tensor) -> Binned:
        power = Power(r, torch.arange(1, point_count + 1, device=r.device))
        return Binned(power, 1, likelihood=options.likelihood, priors=priors)

    return StudyDesign(simulate_block, build_model)


def design_background_study(options: StudyOptions) -> StudyDesign:
    spectrum = lisa.SpectrumModel(["instrument", "power-law"])
    priors = {
        "log10_acceleration": (-14.7, -14.3),
        "log10_metrology": (-11.0, -10.6),
        "log10_omega": (-13.0, -10.0),  # from far below the noise to ten times above it
        "slope": (-2.0, 2.0),
    }

    def simulate_block(count: int, generator: Generator) -> tuple[Tensor, dict[str, Any]]:
        truths = {
            name: low + (high - low) * _draw_random(torch.rand, generator, count)
            for name, (low, high) in priors.items()
        }
        psd = functools.partial(spectrum, **{name: x[:, None] for name, x in truths.items()})
        x = colored_noise(psd, 8192, _SAMPLE_RATE, batch_shape=[count], generator=generator)
        return x, truths

    def build_model(x: Tensor) -> Parametric:
        power = whiten(x, _SAMPLE_RATE, band=(3e-4, 2.5e-2))
        return Parametric(power, spectrum, priors, likelihood=options.likelihood)

    return StudyDesign(simulate_block, build_model, batch=250 if options.on_gpu else 50)


def design_phase_transition_study(options: StudyOptions) -> StudyDesign:
    step = _SAMPLE_RATE / options.count_samples(3)
    frequencies = torch.arange(1e-3, 1e-2, step, dtype=torch.float64)
    knots = torch.tensor(np.geomspace(float(frequencies[0]), float(frequencies[-1]), 16))

    def compute_relative_psd(f: Tensor) -> Tensor:
        return 1 + lisa.phase_transition(f) / lisa.omega_sensitivity(f)

    @functools.cache
    def move_to_device(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        f = frequencies.to(device)
        return f, compute_relative_psd(f), compute_relative_psd(knots.to(device))

    def simulate_block(count: int, generator: Generator) -> tuple[Tensor, dict[str, Any]]:
        r = _draw_random(torch.rand, generator, count, len(frequencies)).neg_().log1p_()
        _, relative_psd, at_knots = move_to_device(generator.device)
        return r.mul_(relative_psd).mul_(-2), {"variance": at_knots.expand(count, -1)}

    def build_model(r: Tensor) -> Spline:
        return Spline(Power(r, move_to_device(r.device)[0]), knots, likelihood=options.likelihood)

    return StudyDesign(simulate_block, build_model, block=10, batch=250 if options.on_gpu else 20)


def design_lisa_study(options: StudyOptions) -> StudyDesign:
    samples = options.count_samples(4)

    def simulate_known_psd(count: int, generator: Generator) -> tuple[Summary, dict[str, Any]]:
        # Periodic noise divided by its own PSD is white noise, so that is drawn directly.
        x = _draw_white_noise(count, samples, generator)
        power = whiten(x, _SAMPLE_RATE, psd=_WHITE_PSD, band=_BAND, taper=False)
        return Summary.of(power, 20), {"variance": 1.0}

    def simulate_unknown_psd(count: int, generator: Generator) -> tuple[Summary, dict[str, Any]]:
        x = colored_noise(
            lisa.noise_psd, samples, _SAMPLE_RATE, batch_shape=[count], generator=generator
        )
        power = whiten(x, _SAMPLE_RATE, band=_BAND)
        bins, psd_ratio = power.build_bins(20), lisa.noise_psd(power.frequencies) / power.baseline
        return Summary.of(power, bins), {"variance": bins.reduce(psd_ratio.log_(), "mean").exp()}

    simulate = simulate_unknown_psd if options.unknown_psd else simulate_known_psd
    return _design_summary_study(simulate, options)


def design_weekly_study(options: StudyOptions) -> StudyDesign:
    segment_length = options.count_samples(4) // _WEEK_COUNT // 20 * 20
    samples = _WEEK_COUNT * segment_length

    def simulate_block(count: int, generator: Generator) -> tuple[Summary, dict[str, Any]]:
        instrument, foreground = (
            colored_noise(psd, samples, _SAMPLE_RATE, batch_shape=[count], generator=generator)
            for psd in (lisa.noise_psd, lisa.confusion_psd)
        )
        years = torch.arange(samples, device=generator.device) / (_SAMPLE_RATE * lisa.YEAR)
        x = instrument.addcmul_(foreground, (1 + 0.6 * torch.cos(4 * math.pi * years)).sqrt())
        settings: dict[str, Any] = {"segments": "joint", "transients": "ignore"}
        power = whiten(
            x, _SAMPLE_RATE, band=_BAND, segment_duration=segment_length / _SAMPLE_RATE, **settings
        )
        return Summary.of(power, 20), {}

    return _design_summary_study(simulate_block, options)


def _design_summary_study(simulate_block: Simulate, options: StudyOptions) -> StudyDesign:
    def build_model(summary: Summary) -> Binned:
        return Binned(summary, likelihood=options.likelihood)

    block, batch = (8, 250) if options.on_gpu else (1, 10)
    return StudyDesign(simulate_block, build_model, block, batch)


_SHORT_STUDIES = {
    "white": design_white_study,
    "lines": design_lines_study,
    "scatter": design_scatter_study,
    "prior": design_prior_study,
    "background": design_background_study,
}
_MISSION_STUDIES = {
    "phase-transition": design_phase_transition_study,
    "lisa": design_lisa_study,
    "weekly": design_weekly_study,
}


def run_builtin_study(
    name: str,
    *,
    likelihood: str,
    years: float | None,
    unknown_psd: bool,
    device: str,
    **calibrate_options: Any,
) -> Study:
    """Run the study ``name``, passing ``calibrate_options`` to `calibrate`."""
    designs = _SHORT_STUDIES | _MISSION_STUDIES
    if name not in designs:
        raise InputError(f"the study must be one of {', '.join(designs)}, not {name!r}")
    if years is not None and not (name in _MISSION_STUDIES and 0.01 <= years <= 50):
        raise InputError(
            f"{years=} must be from 0.01 to 50, and applies only to {', '.join(_MISSION_STUDIES)}",
            parameters=("years",),
        )
    if unknown_psd and name != "lisa":
        raise InputError("unknown_psd= applies only to the lisa study", parameters=("unknown_psd",))
    design = designs[name](StudyOptions(likelihood, years, unknown_psd, device.startswith("cuda")))
    settings = {"study": name, "likelihood": likelihood, "years": years, "unknown_psd": unknown_psd}
    return calibrate(
        design.simulate,
        design.analyse,
        block=design.block,
        batch=design.batch,
        settings=settings | design.settings,
        device=device,
        **calibrate_options,
    )
