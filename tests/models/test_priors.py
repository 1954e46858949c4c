import json
import math

import numpy as np
import pytest
import torch
from brute_force import BruteForce, BruteForceStudent, simulate_power
from hypothesis import given
from hypothesis import strategies as st
from one_bin import KINDS, LEVELS, build_one_bin_model, simulate_all_kinds
from prior_cases import CASES, LN10
from scipy import stats
from torch import distributions as D

import torchhyp as th


@pytest.mark.parametrize("kind", ["gaussian", "faint", "heavy"])
@pytest.mark.parametrize("case", CASES)
def test_quadrature_applies_priors(case, kind, device):
    priors, log_prior, log10_range = CASES[case]
    r = simulate_power(kind, 400, 2, np.random.default_rng(len(case)))
    truth = BruteForce(r, 2, log_prior, np.add(np.multiply(log10_range, LN10), [1e-9, -1e-9]), 701)
    posterior = th.fit(build_one_bin_model(r, device=device, priors=priors))
    for name in ("variance", "level", "zeta"):
        expected, sd = truth.quantiles(name, LEVELS)
        actual = posterior.quantile(f"log_{name}", LEVELS)[:, 0].cpu().numpy()
        assert np.abs(actual - expected).max() < 0.06 * sd, name
    assert posterior.log_evidence.item() == pytest.approx(truth.log_integral(), abs=0.06)


@pytest.mark.parametrize(
    ("kind", "n", "dof"),
    [*((kind, 1000, 2) for kind in KINDS), ("wild", 40, 1), ("heavy", 300, 404)],
)
def test_student_t_agrees_with_brute_force(kind, n, dof, device):
    r = simulate_power(kind, n, dof, np.random.default_rng(n)) * 1e-40
    truth = BruteForceStudent(r, dof, None, np.multiply([-0.5, 10], LN10), 701)
    posterior = th.fit(build_one_bin_model(r, dof, device, likelihood="student-t"))
    for name, reference_name in (("log_level", "variance"), ("log_nu", "zeta")):
        expected, sd = truth.quantiles(reference_name, LEVELS)
        actual = posterior.quantile(name, LEVELS)[:, 0].cpu().numpy()
        assert np.abs(actual - expected).max() < 0.05 * sd, name
    expected = truth.log_integral() - math.log(200 * 10.5 * LN10)
    assert posterior.log_evidence.item() == pytest.approx(expected, abs=0.02)
    ratio = posterior["variance"] / posterior["level"]
    nu = posterior["nu"]
    torch.testing.assert_close(ratio, (nu / (nu - 2)).where(nu > 2, math.inf))


@pytest.mark.parametrize("prior", [None, (3.0, 5.0)])
def test_whittle_has_the_inverse_gamma_posterior(prior, device):
    r = np.random.default_rng(0).chisquare(4, 50)
    priors = prior and {"variance": D.InverseGamma(*prior)}
    posterior = th.fit(
        build_one_bin_model(r, 4, device, likelihood="whittle", priors=priors), seed=0
    )
    shape, rate = np.add(prior or (0, 0), (100, r.sum() / 2))
    exact = stats.invgamma(shape, scale=rate)
    actual = posterior.quantile("variance", LEVELS)[:, 0].cpu()
    np.testing.assert_allclose(actual, exact.ppf(LEVELS), atol=0.02 * exact.std())
    assert stats.kstest(posterior["level"].flatten().cpu(), exact.cdf).pvalue > 1e-3
    constant = 3 * math.log(5) - math.lgamma(3) if prior else -math.log(200)
    evidence = constant + math.lgamma(shape) - shape * math.log(rate) - 100 * math.log(2 * math.pi)
    assert posterior.log_evidence.item() == pytest.approx(evidence, abs=0.005)
    assert posterior.log_bayes_factor.item() == posterior.quantile("xi", 0.95).item() == 0


def test_evidence_selects_generating_likelihood(device):
    rng = np.random.default_rng(1)
    mixing = [np.ones(20_000), rng.gamma(1.5, size=20_000), 4 / rng.chisquare(4, 20_000)]
    r = rng.chisquare(2, (3, 20_000)) * mixing
    names = ("whittle", "hyperbolic", "student-t")
    fits = [th.fit(build_one_bin_model(r, device=device, likelihood=name)) for name in names]
    evidence = torch.cat([fit.log_evidence for fit in fits], -1)
    assert evidence[1:].argmax(-1).tolist() == [1, 2]
    assert evidence[0, 0] > evidence[0].max() - 2
    for fit, column in zip(fits, evidence.T, strict=True):
        gain = column - evidence[:, 0]
        torch.testing.assert_close(fit.log_bayes_factor[:, 0], gain, atol=0.005, rtol=0)
        torch.testing.assert_close(fit.likelihood_ratio, fits[1].likelihood_ratio)


def test_priors_broadcast_over_bins(device):
    r = torch.tensor(np.random.default_rng(2).chisquare(2, (30, 300)), device=device)
    r[5, 0] = math.nan
    centers = torch.tensor([-1.0, 0, 1])
    power = th.Power(r, np.arange(300))
    priors = {"log_variance": D.Normal(centers, 1e-3)}
    model = th.Binned(power, [0, 100, 200, 300], priors=priors)
    posterior = th.fit(model)  # more bins than one chunk holds
    expected = centers.to(r).repeat(30, 1)
    expected[5, 0] = math.nan
    actual = posterior.quantile("log_variance", 0.5)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0, equal_nan=True)
    assert posterior.diagnosis == "1 of 90 fits had no usable data"
    assert json.loads(json.dumps(model.describe()))["priors"] == {
        "log_variance": {"distribution": "Normal", "loc": [-1, 0, 1], "scale": pytest.approx(1e-3)},
        "log10_zeta": {"distribution": "Uniform", "low": -2, "high": 10},
    }


@given(st.sampled_from(list(CASES)), st.integers(0, 2**31))
def test_reparameterization_inverse_and_jacobian(case, seed):
    model = build_one_bin_model(simulate_all_kinds(1, n=100)[2], priors=CASES[case][0])
    reparameterization = model.build_reparameterization(model.guess())
    u = reparameterization.unconstrain(model.guess())
    u = u + 0.05 * torch.randn(u.shape, generator=torch.Generator().manual_seed(seed)).double()
    z, log_jacobian = reparameterization.constrain(u)
    assert model.log_prob(z).isfinite().all()
    torch.testing.assert_close(
        reparameterization.constrain(reparameterization.unconstrain(z))[0], z, atol=1e-3, rtol=0
    )
    jacobian = torch.autograd.functional.jacobian(
        lambda u: reparameterization.constrain(u)[0], u
    ).view(2, 2)
    torch.testing.assert_close(jacobian.det().log(), log_jacobian[0])
    torch.testing.assert_close(model.join_sites(model.sites(z)), z)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"sigma": D.Uniform(0, 1)}, "takes priors on variance, level"),
        ({"zeta": D.Normal(0, 1)}, "zeta is positive"),
        ({"xi": D.Exponential(1.0)}, "between 0 and 1"),
        ({"xi": D.Uniform(0, 1), "zeta": D.Exponential(1.0)}, "overlap"),
        ({"level": D.Uniform(0, 1), "log_variance": D.Normal(0, 1)}, "overlap"),
        ({"alpha": D.Uniform(0, 1)}, "needs a second"),
        ({"zeta": (0, 1)}, "must be a torch distribution"),
        ({"zeta": D.Poisson(1.0)}, "continuous"),
        ({"zeta": D.Exponential(torch.ones(7))}, "does not fit"),
        (D.Uniform(0, 1), "must map names"),
    ],
)
def test_invalid_priors_raise_input_error(priors, message):
    with pytest.raises(th.InputError, match=message):
        build_one_bin_model(np.ones(50), priors=priors)
