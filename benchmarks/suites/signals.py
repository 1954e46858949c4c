"""Signals in unknown noise: the likelihood, and 1,000 effective samples of Paper I's binary.

Every sampler gets the same data, priors, vectorised waveform and hyperbolic likelihood. Our times
include the blind search and the warm-up, and are never scaled down. Eryn's time excludes both:
its walkers start from posterior draws, and its Gaussian move has the posterior's covariance, which
makes it three times as fast as its default stretch move. Its time is extrapolated from a short
run. It has one temperature, since the posterior is unimodal.
"""

import time

import numpy as np
import scipy.special
import torch

import torchhyp as th
from experiments.binary import PRIORS, TRUTH, BinaryBand, compute_waveform

from ..comparison import Comparison, Seconds, register_cases

NOISE_PRIORS = {"log_variance": (-5, 5), "log10_zeta": (-2, 10)}
NAMES = [*PRIORS, *NOISE_PRIORS]
TARGET_ESS = 1000
WALKER_COUNT, ERYN_SECONDS = 64, 25


@register_cases(
    {
        "`SignalLikelihood`, 1 template of 2 × 464": (1, 464),
        "`SignalLikelihood`, 64 templates of 2 × 464": (64, 464),
        "`SignalLikelihood`, 1,500 templates of 2 × 464": (1500, 464),
        "`SignalLikelihood`, 1 template of 2 × 3,921": (1, 3921),
        "`SignalLikelihood`, 64 templates of 2 × 3,921": (64, 3921),
        "`SignalLikelihood`, 16 templates of 2 × 131,071": (16, 131_071),
    }
)
def compare_likelihood(template_count, frequency_count):
    """Two joint channels make d = 4, where the hyperbolic density needs K of order 5/2."""
    rng = np.random.default_rng(0)
    data, *templates = rng.normal(size=(template_count + 1, 2, frequency_count, 2)).view(complex)[
        ..., 0
    ]
    templates, psd = np.stack(templates), rng.uniform(1, 2, frequency_count)
    alpha, delta = rng.uniform(1, 2, (2, template_count))
    likelihood = th.SignalLikelihood(data, np.arange(1, frequency_count + 1) / 4, psd)

    def evaluate_with_numpy():
        residual = data - templates
        r = ((residual.real**2 + residual.imag**2) / psd).sum(-2)
        bessel = np.log(scipy.special.kve(2.5, alpha * delta)) - alpha * delta
        constant = 2.5 * np.log(alpha / delta) - 1.5 * np.log(2 * np.pi) - np.log(2 * alpha)
        return frequency_count * (constant - bessel) - alpha * np.sqrt(delta[:, None] ** 2 + r).sum(
            -1
        )

    np.testing.assert_allclose(
        likelihood(templates, alpha=alpha, delta=delta),
        evaluate_with_numpy() - 2 * np.log(psd).sum(),
    )
    return Comparison(
        lambda: likelihood(templates, alpha=alpha, delta=delta),
        "the formula in NumPy",
        evaluate_with_numpy,
    )


@register_cases(
    {
        "the binary, `fit(model)`": ("auto", 1000),
        "the binary, SVI": ("svi", 2000),
    }
)
def compare_binary_fit(method, draws):
    band = BinaryBand()
    data = band.simulate_data(torch.Generator().manual_seed(0))

    def time_torchhyp():
        start_time = time.perf_counter()
        posterior = th.fit(
            band.build_model(data, band.psd, "hyperbolic"), method, draws=draws, seed=0
        )
        seconds = time.perf_counter() - start_time
        return Seconds(seconds * max(1, TARGET_ESS / compute_min_ess(posterior)))

    return Comparison(time_torchhyp, f"Eryn, {WALKER_COUNT} walkers", lambda: time_eryn(band, data))


def time_eryn(band, data):
    vars(np)["in1d"] = np.isin  # Eryn 1.2.6 needs this name, which NumPy 2.4 removed.
    from eryn.ensemble import EnsembleSampler
    from eryn.moves import GaussianMove
    from eryn.prior import ProbDistContainer, uniform_dist

    model = band.build_model(data, band.psd, "hyperbolic", start=TRUTH, search=0)
    posterior = th.fit(model, "svi", draws=2000, seed=0)
    posterior_draws = torch.stack([posterior[name][0] for name in NAMES], -1).numpy()
    state = posterior_draws[None, :WALKER_COUNT, None]

    def compute_log_likelihood(x):
        template = compute_waveform(**dict(zip(PRIORS, torch.from_numpy(x).T, strict=False)))
        return model.likelihood(template.numpy(), log_variance=x[:, -2], log10_zeta=x[:, -1])

    priors, periods = {}, {}
    for index, prior in enumerate((PRIORS | NOISE_PRIORS).values()):
        if isinstance(prior, th.Periodic):
            prior = 0.0, periods.setdefault(index, prior.high.item())
        priors[index] = uniform_dist(*prior)
    sampler = EnsembleSampler(
        WALKER_COUNT,
        len(NAMES),
        compute_log_likelihood,
        ProbDistContainer(priors),
        periodic={"model_0": periods},
        moves=GaussianMove({"model_0": 0.3 * np.cov(posterior_draws.T)}),
        vectorize=True,
    )
    start_time, chain = time.perf_counter(), []
    for step in sampler.sample(state, iterations=10**7, store=False):
        chain.append(step.branches["model_0"].coords[0, :, 0].copy())
        if (seconds := time.perf_counter() - start_time) > ERYN_SECONDS:
            break
    # Walkers in another copy of the mode would lower Eryn's ESS, so all are folded onto one.
    draws = dict(zip(NAMES, torch.tensor(np.stack(chain, 1)).unbind(-1), strict=True))
    draws |= model.nearest_copy(draws, TRUTH)
    # Independent starts give a nonzero initial ESS, so the ESS is not proportional to time.
    early_ess = compute_min_ess({name: x[:, : len(chain) // 4] for name, x in draws.items()})
    final_ess = compute_min_ess(draws)
    return Seconds(seconds * (1 + 0.75 * (TARGET_ESS - final_ess) / (final_ess - early_ess)))


def compute_min_ess(draws):
    draws = torch.stack([draws[name] for name in NAMES], -1)
    return th.ess(draws).minimum(th.ess(draws, "tail")).min().item()
