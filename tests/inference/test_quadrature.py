import math

import numpy as np
import pytest
import torch
from brute_force import LOG_ZETA_RANGE, BruteForce, simulate_power
from one_bin import build_one_bin_model, simulate_all_kinds
from scipy import integrate, stats

import torchhyp as th

LEVELS = [0.05, 0.5, 0.95]
SIZES = [40, 3000, pytest.param(10**6, marks=pytest.mark.slow)]


def fit_one_bin(r, dof=2, device="cpu", **settings):
    r = torch.as_tensor(r, device=device)
    power = th.Power(r, np.arange(1, r.shape[-1] + 1), dof=dof)
    return th.fit(th.Binned(power, 1), **settings)


@pytest.mark.parametrize("kind", ["gaussian", "faint", "heavy", "wild", "line"])
@pytest.mark.parametrize("dof", [1, 2, 4, 404])
@pytest.mark.parametrize("n", SIZES)
def test_agrees_with_brute_force(kind, dof, n, device):
    rng = np.random.default_rng([n, dof])
    r = simulate_power(kind, n, dof, rng) * 10 ** rng.uniform(-50, 30)
    posterior, truth = fit_one_bin(r, dof, device), BruteForce(r, dof)
    for name in ("variance", "zeta", "level"):
        expected, sd = truth.quantiles(name, LEVELS)
        actual = posterior.quantile(name, LEVELS)[:, 0].log().cpu().numpy()
        assert np.abs(actual - expected).max() < 0.05 * sd, name
    whittle = -n * dof / 2 * (math.log(2 * math.pi * r.mean() / dof) + 1)
    ratio = max(0, 2 * (truth.log_likelihood.max() - whittle))
    assert posterior.likelihood_ratio.item() == pytest.approx(ratio, rel=2e-3, abs=0.02)


@pytest.mark.parametrize("kind", ["gaussian", "faint", "heavy"])
def test_bayes_factor_is_the_ratio_of_two_integrals(kind):
    r = simulate_power(kind, 300, 2, np.random.default_rng(1))
    log_variance = np.linspace(-3, 3, 4001)
    whittle = stats.expon.logpdf(r[:, None], scale=2 * np.exp(log_variance)).sum(0)
    whittle -= len(r) * math.log(math.pi)  # the density of the point, not of its squared norm
    area = integrate.trapezoid(np.exp(whittle - whittle.max()), log_variance)
    hyperbolic = BruteForce(r, 2).log_integral() - math.log(np.ptp(LOG_ZETA_RANGE))
    expected = hyperbolic - whittle.max() - math.log(area)
    assert fit_one_bin(r).log_bayes_factor.item() == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("kind", ["gaussian", "faint", "heavy", "wild"])
def test_draws_follow_the_exact_quantiles(kind, device):
    draws, levels = 40_000, torch.tensor([0.01, 0.2, 0.5, 0.8, 0.99], device=device)
    r = simulate_power(kind, 5000, 2, np.random.default_rng(2))
    posterior = fit_one_bin(r, device=device, draws=draws, seed=0)
    for name in posterior:
        below = (posterior[name][0] < posterior.quantile(name, levels).T).double().mean(0)
        error = (levels * (1 - levels) / draws).sqrt()
        assert ((below - levels).abs() < 4.5 * error + 0.002).all(), name


@pytest.mark.parametrize("n", [20, 2000])
def test_student_variance_quantiles_do_not_depend_on_draws(n, device):
    r = simulate_all_kinds(2, n)
    model = build_one_bin_model(r, device=device, likelihood="student-t")
    posterior, levels = th.fit(model, draws=40_000, seed=0), torch.tensor(LEVELS, device=device)
    quantiles = posterior.quantile("variance", LEVELS)
    assert torch.equal(quantiles, th.fit(model, draws=10, seed=1).quantile("variance", LEVELS))
    below = (posterior["variance"][0, :, None] < quantiles).double().mean(0)
    error = below - levels[:, None, None]
    assert error.where(quantiles.isfinite(), error.clamp(min=0)).abs().max() < 0.015


def test_draws_of_different_bins_are_independent(device):
    r = simulate_power("heavy", 100, 2, np.random.default_rng(0))
    draws = fit_one_bin(np.stack([r] * 20), device=device, draws=4000, seed=0)["log_zeta"]
    correlation = draws[0, :, :, 0].T.corrcoef().triu(1)
    assert correlation.abs().max() < 4.5 / math.sqrt(4000)


def test_element_is_independent_of_batch(device):
    rng = np.random.default_rng(3)
    r = np.stack(
        [simulate_power(kind, 800, 2, rng) for kind in ("gaussian", "heavy", "line", "gaussian")]
    )
    r[1] *= 1e-42
    r[3, 7] = np.nan
    batched = fit_one_bin(r, device=device)
    for name in ("variance", "level", "xi"):
        unbatched = [fit_one_bin(row, device=device).quantile(name, 0.9) for row in r]
        actual = batched.quantile(name, 0.9)
        torch.testing.assert_close(
            actual, torch.stack(unbatched), rtol=1e-7, atol=0, equal_nan=True
        )
        assert actual.isnan().flatten().tolist() == [False, False, False, True]
        assert batched[name][:, :, 3].isnan().all()


def test_shapes_curves_and_seeds(device):
    r = torch.tensor(np.random.default_rng(4).chisquare(2, (2, 1, 900)), device=device)
    model = th.Binned(th.Power(r, torch.linspace(1, 10, 900)), [1, 2, 5, 10])
    state = torch.get_rng_state()
    posterior = th.fit(model, draws=7, seed=5)
    assert posterior["xi"].shape == (1, 7, 2, 1, 3)
    assert posterior["xi"].device == r.device
    assert posterior.quantile("level", 0.5).shape == (2, 1, 3)
    assert torch.equal(posterior["zeta"], th.fit(model, draws=7, seed=5)["zeta"])
    assert not torch.equal(posterior["zeta"], th.fit(model, draws=7)["zeta"])
    assert torch.equal(state, torch.get_rng_state())

    curve = posterior.curve("variance", [0.5, 1, 2, 4.9, 10, 11])
    assert torch.equal(curve[..., 1:5], posterior["variance"][..., [0, 1, 1, 2]])
    assert curve[..., [0, 5]].isnan().all()


def test_invalid_settings_raise_errors():
    model = th.Binned(th.Power(np.ones(50), np.arange(50)), 1)
    with pytest.raises(th.InputError, match="method='magic' must be one of"):
        th.fit(model, "magic")
    with pytest.raises(th.InputError, match="between 0 and 1"):
        th.fit(model).quantile("xi", 95)
    with pytest.raises(KeyError, match="variance, level, zeta, xi"):
        th.fit(model)["sigma"]
