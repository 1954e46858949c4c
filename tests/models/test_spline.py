import json
import math

import numpy as np
import pytest
import torch
from brute_force import compute_log_density
from scipy.interpolate import Akima1DInterpolator
from torch import distributions as D

import torchhyp as th


def bump_spectrum(f):
    return 1 + 10 * np.exp(-((np.log(f / 3) / 0.5) ** 2) / 2)


def simulate_noise(n, truth=bump_spectrum, dof=2, batch=(), seed=0):
    f = np.linspace(0.3, 30, n)
    return np.random.default_rng(seed).chisquare(dof, (*batch, n)) * truth(f), f


def build_power(r, f, device="cpu", **settings):
    return th.Power(torch.tensor(r, device=device), f, **settings)


def compute_errors(posterior, truth, f):
    """Of the mean of ln variance: as they are, and in standard deviations."""
    curve = posterior.curve("log_variance", f).flatten(0, 1).cpu().numpy()
    error = curve.mean(0) - np.log(truth(f))
    return error, error / curve.std(0)


@pytest.mark.parametrize(("dof", "xi_knots", "slope"), [(2, 1, 0), (404, 1, -12), (1, 4, 3)])
def test_summary_likelihood_matches_raw_points(dof, xi_knots, slope, device):
    r, f = simulate_noise(20_000, lambda f: 1e-40 * f**slope * bump_spectrum(f), dof)
    r *= np.random.default_rng(1).gamma(2 + dof, 1 / (2 + dof), len(f))
    model = th.Spline(build_power(r, f, device, dof=dof), 16, xi_knots=xi_knots)
    z = th.fit(model, "svi", draws=60, seed=0).coordinates[0]

    def curve(knots, values):
        if len(knots) == 1:
            return values
        spline = Akima1DInterpolator(knots.log().cpu(), values, method="makima", extrapolate=True)
        return spline(np.log(f))

    exact = []
    for draw in z.cpu().numpy():
        xi = curve(model.xi_knots, (1 + np.exp(draw[16:])) ** -0.5)
        exact.append(
            compute_log_density(r, dof, curve(model.knots, draw[:16]), np.log(xi**-2 - 1)).sum()
        )
    difference = model.log_likelihood(z).cpu().numpy() - exact
    # A scatter of s in ln L moves the posterior by about s/√P standard deviations.
    assert difference.std() < 0.06 * math.sqrt(z.shape[-1])
    assert abs(difference.mean()) < 0.5


def test_knot_selection_avoids_spurious_heavy_tails(device):
    data, f = build_power(*simulate_noise(400_000), device), np.geomspace(0.3, 30, 200)
    selected, underfitted = (th.fit(th.Spline(data, knots), "svi", seed=0) for knots in ("auto", 4))
    error, z_score = compute_errors(selected, bump_spectrum, f)
    assert np.abs(error).max() < 0.03 * math.log(10)
    assert np.sqrt(np.mean(z_score**2)) < 2
    assert selected.quantile("xi", 0.5) < 2 * 400_000**-0.25 < underfitted.quantile("xi", 0.05)
    assert selected.log_bayes_factor < 2 < 20 < underfitted.log_bayes_factor
    assert selected.log_evidence > underfitted.log_evidence + 100
    assert len(th.Spline(build_power(*simulate_noise(400_000, np.sqrt), device)).knots) <= 3


@pytest.mark.filterwarnings("ignore::torchhyp.ConvergenceWarning")
def test_hmc_intervals_cover_the_truth_and_svi_agrees(device):
    def truth(f):
        return f**-2.0

    r, f = simulate_noise(1500, truth, batch=(12,))
    model = th.Spline(build_power(r, f, device), 3)
    sampled = th.fit(model, th.HMC(warmup=80), draws=150, seed=0)
    assert sampled["variance"].shape == (4, 150, 12, 3)
    assert sampled["xi"].shape == (4, 150, 12, 1)
    z_score = compute_errors(sampled, truth, model.knots.cpu().numpy())[1]
    assert abs(np.sqrt(np.mean(z_score**2)) - 1) < 4 / math.sqrt(2 * z_score.size)
    fitted = th.fit(model, "svi", seed=0)
    difference = sampled.quantile("log_variance", 0.5) - fitted.quantile("log_variance", 0.5)
    assert (difference / fitted["log_variance"].std((0, 1))).abs().max() < 0.35
    torch.testing.assert_close(sampled.log_evidence, fitted.log_evidence, atol=0.15, rtol=0)


def test_xi_knots_locate_heavy_tails(device):
    r, f = simulate_noise(60_000, np.ones_like)
    r[f < 3] *= np.random.default_rng(1).gamma(2, 0.5, (f < 3).sum())
    posterior = th.fit(
        th.Spline(build_power(r, f, device), xi_knots=[0.3, 2.9, 3.1, 30]), "svi", seed=0
    )
    low, high = posterior.curve("xi", [1.5, 15]).flatten(0, 1).median(0).values
    assert low > 0.5
    assert high < 0.15
    assert len(posterior.parameters.knots) <= 5


def test_masks_repeated_frequencies_and_invalid_series(device):
    r, f = simulate_noise(3000, batch=(4, 3))
    r, f = r.reshape(4, -1), np.tile(f, 3)  # three segments, pooled
    mask = np.ones_like(r, dtype=bool)
    mask[0] = (f < 8) | (f > 20)
    r[0, ~mask[0]] = np.where(f[~mask[0]] < 10, 1e12, np.nan)
    r[1, 5], r[2] = np.inf, 0
    posterior = th.fit(th.Spline(build_power(r, f, device, mask=mask)), "svi", seed=0)
    assert posterior.converged.tolist() == [True, False, False, True]
    error, z_score = compute_errors(posterior, bump_spectrum, np.array([0.5, 1, 2, 3, 5, 25]))
    assert np.isnan(error[1:3]).all()
    assert np.abs(z_score[[0, 3]]).max() < 4.5
    assert (posterior.quantile("xi", 0.5)[[0, 3]] < 0.2).all()


@pytest.mark.parametrize("likelihood", ["whittle", "student-t"])
def test_other_likelihoods(likelihood, device):
    r, f = simulate_noise(20_000, np.sqrt)
    if likelihood == "student-t":
        r *= 3 / np.random.default_rng(1).chisquare(5, len(f))
    fits = [
        th.fit(th.Spline(build_power(r, f, device), 3, likelihood=name), "svi", seed=0)
        for name in (likelihood, "whittle")
    ]
    assert np.abs(compute_errors(fits[0], np.sqrt, np.array([0.5, 3, 20]))[1]).max() < 4
    gain = fits[0].log_evidence - fits[1].log_evidence
    assert fits[0].log_bayes_factor.item() == pytest.approx(gain.item(), abs=0.1)
    if likelihood == "student-t":
        assert abs(fits[0]["nu"].mean() - 5) < 4 * fits[0]["nu"].std()


def test_paper_priors_are_enforced_and_described(device):
    priors = {"log10_level": D.Uniform(-2, 0.5), "log10_zeta": D.Uniform(-1, 20)}
    model = th.Spline(build_power(*simulate_noise(5000), device), 5, priors=priors)
    np.testing.assert_allclose(model.knots.cpu(), np.geomspace(0.3, 30, 5))
    posterior = th.fit(model, "svi", seed=0)
    assert 0.45 < posterior["log10_level"].max() <= 0.5
    assert posterior.curve("level", [0.1, 0.3, 30, 60]).isnan()[0, 0].tolist() == [1, 0, 0, 1]
    description = json.loads(json.dumps(model.describe()))
    assert description["knots"] == model.knots.tolist()
    assert description["priors"]["log10_level"] == {
        "distribution": "Uniform",
        "low": -2,
        "high": 0.5,
    }


def test_uniform_knots_have_minimum_spacing():
    model = th.Spline(th.Power(np.ones(4000), np.arange(4000)), 30)  # from zero frequency
    assert len(model.knots) == 30
    assert model.knots.diff().min() >= 16


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"knots": "many"}, "'auto', a count"),
        ({"knots": 1}, "from 2 to"),
        ({"knots": 500}, "too few different frequencies"),
        ({"knots": [3, 2]}, "increasing"),
        ({"knots": [100, 200]}, "two different frequencies"),
        ({"xi_knots": 0}, "xi_knots"),
        ({"interpolation": "cubic"}, "makima, akima"),
        ({"priors": {"level": D.Uniform(0, 1), "alpha": D.Uniform(0, 1)}}, "separate knots"),
    ],
)
def test_invalid_settings_raise_errors(settings, message):
    with pytest.raises(th.InputError, match=message):
        th.Spline(build_power(*simulate_noise(100)), **settings)


@pytest.mark.slow
def test_three_million_points_with_default_settings(device):
    posterior = th.fit(th.Spline(build_power(*simulate_noise(3_000_000), device)), seed=0)
    assert np.abs(
        compute_errors(posterior, bump_spectrum, np.geomspace(0.3, 30, 300))[0]
    ).max() < 0.03 * math.log(10)
    assert posterior.quantile("xi", 0.5) < 0.03
