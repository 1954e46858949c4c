import math

import numpy as np
import pyro
import pytest
import torch
from one_bin import build_one_bin_model, compute_quantile_errors, compute_rms, simulate_all_kinds
from prior_cases import CASES
from scipy import special, stats
from torch import distributions as D

import torchhyp as th

# Runs this short are judged against the truth, not by R-hat.
pytestmark = pytest.mark.filterwarnings("ignore::torchhyp.ConvergenceWarning")

# Many short chains cost a fraction of a few long ones.
FAST_HMC = th.HMC(chains=16, warmup=80)
METHODS = {"hmc": (FAST_HMC, 120), "svi": (th.SVI(), 2000)}
parametrize_methods = pytest.mark.parametrize("method", METHODS)


def fit_fast(model, method, seed=0):
    settings, draws = METHODS[method]
    return th.fit(model, settings, draws=draws, seed=seed)


@parametrize_methods
def test_samplers_match_quadrature_despite_invalid_elements(method, device):
    r = simulate_all_kinds(6) * np.logspace(-44, 30, 30)[:, None]
    r = np.vstack([r, np.full(500, np.nan), np.zeros(500)])
    model = build_one_bin_model(r, device=device)
    posterior, exact = fit_fast(model, method), th.fit(model, seed=0)
    assert compute_rms(compute_quantile_errors(posterior, exact)[:, :, :30]).max() < 0.15
    for name in ("log_evidence", "log_bayes_factor"):
        actual, expected = (getattr(fit, name) for fit in (posterior, exact))
        torch.testing.assert_close(actual, expected, atol=0.08, rtol=0, equal_nan=True)
    torch.testing.assert_close(posterior.likelihood_ratio, exact.likelihood_ratio, equal_nan=True)
    assert posterior["xi"][:, :, 30:].isnan().all()
    assert not posterior.converged[30:].any()
    assert "2 of 32 fits had no usable data" in posterior.diagnosis


@pytest.mark.slow
@pytest.mark.parametrize(("method", "limit"), [("hmc", 0.15), ("svi", 0.3)])
@pytest.mark.parametrize(("n", "dof"), [(500, 2), (40, 1), (100_000, 2), (2000, 404)])
def test_default_settings_meet_their_accuracy(method, limit, n, dof, device):
    model = build_one_bin_model(simulate_all_kinds(20, n, dof), dof, device)
    posterior = th.fit(model, method, seed=0)
    assert compute_rms(compute_quantile_errors(posterior, th.fit(model, seed=0))).max() < limit
    assert posterior.converged.double().mean() > 0.95


@pytest.mark.parametrize("method", ["svi", pytest.param("hmc", marks=pytest.mark.slow, id="hmc")])
@pytest.mark.parametrize("case", [*CASES, "student-t", "whittle"])
def test_samplers_match_quadrature_for_custom_priors_and_likelihoods(case, method, device):
    settings = {"priors": CASES[case][0]} if case in CASES else {"likelihood": case}
    model = build_one_bin_model(
        simulate_all_kinds(3)[[0, 1, 2, 5, 6, 7, 10, 11, 12]], device=device, **settings
    )
    # A tail quantile that lies where a peak meets its plateau needs many draws.
    settings, draws = (th.HMC(chains=64, warmup=150), 250) if method == "hmc" else METHODS[method]
    posterior, exact = th.fit(model, settings, draws=draws, seed=0), th.fit(model, seed=0)
    names = model.parameters.sampled_names
    assert compute_rms(compute_quantile_errors(posterior, exact, names)).max() < 0.2
    torch.testing.assert_close(posterior.log_evidence, exact.log_evidence, atol=0.15, rtol=0)


class CorrelatedModel(th.Model):
    """Ten parameters: eight correlated ones on scales from 1e-9 to 1e3, and two angles."""

    def __init__(self, device):
        rng = np.random.default_rng(0)
        self.sd, self.mean = np.logspace(-9, 3, 8), np.logspace(-9, 3, 8) * 40
        mixing = rng.normal(size=(8, 8)) + 3
        self.root = mixing / np.linalg.norm(mixing, axis=1, keepdims=True) * self.sd[:, None]
        self.whitening = torch.tensor(np.linalg.inv(self.root), device=device)
        self.concentration = torch.tensor([[50.0, 0.0], [2.0, 0.5]], device=device)
        box = torch.tensor(self.sd * 100)
        priors = {
            "x": D.Independent(D.Uniform(-box, box), 1),
            "phase": th.Periodic(0, 2 * math.pi),
            "tilt": th.Periodic(0, 2 * math.pi),
        }
        super().__init__(priors, (2,), device)

    def log_likelihood(self, z):
        residual = (z[..., :8] - z.new_tensor(self.mean)) @ self.whitening.T
        return (self.concentration * (z[..., 8:] - 0.1).cos()).sum(-1) - residual.square().sum(
            -1
        ) / 2


@parametrize_methods
def test_custom_model_requires_only_priors_and_likelihood(method, device):
    model = CorrelatedModel(device)
    posterior = fit_fast(model, method)
    error = 4.5 / math.sqrt(posterior.ess.min() if method == "hmc" else 1000)
    assert error < 0.25
    x = (posterior["x"].flatten(0, 1) - torch.tensor(model.mean, device=device)) @ model.whitening.T
    assert x.mean(0).abs().max() < error
    assert (x.std(0) - 1).abs().max() < error

    kappa = model.concentration.cpu().double().numpy()
    angles = torch.stack([posterior["phase"], posterior["tilt"]], -1).flatten(0, 1).cpu().numpy()
    assert 0 <= angles.min() < 0.05 < 6.2 < angles.max() < 2 * math.pi
    ranks = stats.vonmises.cdf((angles - 0.1 + math.pi) % (2 * math.pi) - math.pi, kappa + 1e-9)
    assert np.abs((ranks < 0.2).mean(0) - 0.2).max() < 0.4 * error
    volume = np.linalg.slogdet(model.root)[1] + 4 * math.log(2 * math.pi)
    evidence = volume - np.log(200 * model.sd).sum() + np.log(special.i0(kappa)).sum(-1)
    np.testing.assert_allclose(posterior.log_evidence.cpu(), evidence, atol=0.15)


class FunctionModel(th.Model):
    def __init__(self, log_likelihood, device, batch_shape=()):
        super().__init__({"x": D.Normal(0, 3), "y": D.Normal(0, 3)}, batch_shape, device)
        self.function = log_likelihood

    def log_likelihood(self, z):
        return self.function(*z.unbind(-1))


def test_trajectory_length_adapts_per_element(device):
    curvature = torch.tensor([0, 0.7], device=device)
    model = FunctionModel(
        lambda x, y: -(x**2) / 2 - ((y - curvature * x**2) / 0.3) ** 2 / 2, device, (2,)
    )
    kernel = th.BatchedHMC(model, th.HMC(chains=16), seed=0)
    kernel.setup(120)
    for _ in range(121):
        kernel.step()
    actual = kernel.diagnostics()
    isotropic_duration, curved_duration = actual["step_size"] * actual["leapfrog_steps"]
    assert actual["step_size"][1] < actual["step_size"][0] / 1.5
    assert curved_duration > 1.2 * isotropic_duration


def test_svi_refits_a_custom_model_by_hmc(device):
    radius = torch.tensor([0.0, 2.5], device=device)  # a guide cannot represent the ring
    model = FunctionModel(lambda x, y: -(((x.hypot(y) - radius) / 0.4) ** 2) / 2, device, (2,))
    posterior = th.fit(model, "svi", seed=0)
    assert posterior.statistics["refitted"].tolist() == [False, True]
    assert posterior.converged.all()
    r = np.linspace(0, 6, 2001)
    density = r * np.exp(-(((r - 2.5) / 0.4) ** 2) / 2 - r**2 / 18) / 9
    assert posterior.log_evidence[1].item() == pytest.approx(
        math.log(density.sum() * r[1]), abs=0.1
    )
    x, y = (posterior[name][0, :, 1].cpu().numpy() for name in "xy")
    assert (
        stats.kstest(
            np.hypot(x, y), lambda v: np.interp(v, r, density.cumsum() / density.sum())
        ).pvalue
        > 1e-3
    )
    assert stats.kstest(np.arctan2(x, y), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "seed", [2, *(pytest.param(s, marks=pytest.mark.slow) for s in (0, 1, 3, 5))]
)
def test_svi_returns_no_collapsed_element(seed, device):
    rng = np.random.default_rng(seed)
    r = rng.chisquare(2, (200, 500)) * np.exp(0.4 * rng.normal(size=(200, 500)))
    model = build_one_bin_model(r, device=device)
    posterior, exact = th.fit(model, "svi", seed=0), th.fit(model, seed=0)
    assert posterior.converged.all()
    draws = posterior["log_zeta"][0].sort(0).values
    assert (draws[12:] > draws[:-12]).all()
    # Where a mode meets a flat tail, only the probability of a quantile is well determined.
    below = (draws < exact.quantile("log_zeta", 0.95)).double().mean(0)
    assert (below - 0.95).abs().max() < 0.045


def test_svi_refits_when_its_steps_run_out(device):
    model = build_one_bin_model(simulate_all_kinds(2), device=device)
    posterior = th.fit(model, th.SVI(max_steps=1), draws=2000, seed=0)
    assert posterior.statistics["refitted"].any()
    assert posterior.converged.all()
    assert compute_rms(compute_quantile_errors(posterior, th.fit(model, seed=0))).max() < 0.15


def test_failed_refit_is_reported(device):
    statistics = {
        "log_evidence": torch.zeros(3, device=device),
        "efficiency": torch.tensor([0.9, 0.01, 0.01], device=device),
        "refitted": torch.tensor([False, True, True], device=device),
        "refit_r_hat": torch.tensor([math.nan, 1.0, 1.5], device=device),
    }
    posterior = th.Posterior(None, None, statistics)
    assert posterior.converged.tolist() == [True, True, False]
    assert posterior.diagnosis.startswith("1 of 3 fits did not converge (R-hat up to 1.500)")


def test_default_hmc_on_a_cheap_model_matches_quadrature(device):
    model = build_one_bin_model(simulate_all_kinds(1), device=device)
    posterior = th.fit(model, "hmc", draws=999, seed=0)
    assert posterior["xi"].shape == posterior.transitions["energy"].shape == (4, 999, 5, 1)
    assert posterior.converged.all()
    assert compute_rms(compute_quantile_errors(posterior, th.fit(model, seed=0))).max() < 0.15


def test_energy_of_a_normal_posterior_is_gamma_distributed(device):
    posterior = th.fit(FunctionModel(lambda x, y: 0 * x, device), seed=0)
    # With two coordinates and two momenta, the energy above its minimum is Gamma(2).
    excess = posterior.transitions["energy"] - math.log(18 * math.pi)
    assert excess.min() > 0
    assert [excess.mean().item(), excess.var().item()] == pytest.approx([2, 2], abs=0.35)


def test_hmc_reports_short_runs_and_divergences(device):
    def truncated_log_likelihood(x, y):
        return (0 * x).where(x < 1, -1e6)

    with pytest.warns(th.ConvergenceWarning, match="effective draws.*divergent"):
        posterior = th.fit(
            FunctionModel(truncated_log_likelihood, device),
            th.HMC(warmup=5, max_steps=4),
            draws=20,
            seed=0,
        )
    assert not posterior.converged
    assert posterior.diagnosis.startswith("the fit did not converge")
    assert posterior.transitions["diverging"].shape == (4, 20)
    assert posterior["x"].max() < 1


@pytest.mark.parametrize("method", [th.HMC(warmup=25), th.SVI(max_steps=25)], ids=METHODS)
def test_seed_determines_draws_without_global_state(method, device):
    r = simulate_all_kinds(1)
    state, stored = torch.get_rng_state(), set(pyro.get_param_store().keys())
    first = th.fit(build_one_bin_model(r, device=device), method, draws=10, seed=3)["xi"]
    assert torch.equal(state, torch.get_rng_state())
    assert stored == set(pyro.get_param_store().keys())
    assert first.shape[1:] == (10, 5, 1)

    r[2, 0] = math.nan
    with torch.inference_mode():
        second = th.fit(build_one_bin_model(r, device=device), method, draws=10, seed=3)["xi"]
    others = [0, 1, 3, 4]
    torch.testing.assert_close(first[:, :, others], second[:, :, others], rtol=1e-6, atol=0)


def test_invalid_settings_raise_errors(device):
    for construct in (
        lambda: th.HMC(chains=0),
        lambda: th.HMC(target_acceptance=1),
        lambda: th.SVI(1),
    ):
        with pytest.raises(th.InputError):
            construct()
    with pytest.raises(th.InputError, match="only binned"):
        th.fit(FunctionModel(torch.mul, device), "quadrature")
    with pytest.raises(th.InputError, match="log_prob must turn"):
        th.fit(FunctionModel(lambda x, y: (x * y)[..., None], device))
    with pytest.raises(th.InputError, match="needs a model"):
        th.fit(th.Power([1.0], [1.0]))


@pytest.mark.parametrize("method", ["hmc", "svi"])
def test_periodic_mode_opposite_prior_mean_is_found(method):
    class Phase(th.Model):
        def log_likelihood(self, z):
            return -(8 - torch.polar(z[..., 0], z[..., 1])).abs().square() / 2

    priors = {"amplitude": torch.distributions.HalfNormal(10), "phase": th.Periodic(0, 2 * np.pi)}
    posterior = th.fit(Phase(priors), method, draws=500, seed=0)
    amplitude = np.linspace(0, 20, 2001)
    density = np.exp(-((amplitude - 8) ** 2) / 2 - amplitude**2 / 200) * special.i0e(8 * amplitude)
    assert posterior.converged
    assert posterior["amplitude"].mean().item() == pytest.approx(
        np.average(amplitude, weights=density), abs=0.15
    )
