import math

import numpy as np
import pyro
import pytest
import torch
from one_bin import LEVELS, build_one_bin_model, simulate_all_kinds
from prior_cases import CASES
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from torch import distributions as D

import torchhyp as th


@pytest.fixture(autouse=True)
def isolate_global_state():
    with torch.random.fork_rng(), pyro.get_param_store().scope():
        torch.manual_seed(0)
        yield


def build_model(case, device):
    r = torch.tensor(simulate_all_kinds(1, n=300)[1:3], device=device)
    power = th.Power(r, np.arange(1, 301))
    if case in CASES:
        return th.Binned(power, [1, 100, 200, 300], priors=CASES[case][0])
    kind, likelihood = case.split()
    if kind == "binned":
        return th.Binned(power, [1, 100, 200, 300], likelihood=likelihood)
    if likelihood == "paper":
        priors = {"log10_level": D.Uniform(-2, 4), "log10_zeta": D.Uniform(-1, 20)}
        return th.Spline(power, 5, xi_knots=2, priors=priors, interpolation="akima")
    return th.Spline(power, 4, xi_knots=3, likelihood=likelihood)


LIKELIHOODS = ["hyperbolic", "whittle", "student-t"]
MODELS = [f"{kind} {name}" for kind in ("binned", "spline") for name in LIKELIHOODS]


@pytest.mark.parametrize("case", [*MODELS, "spline paper", *CASES])
def test_pyro_model_has_the_same_density(case, device):
    model = build_model(case, device)
    reparameterization = model.build_reparameterization(model.guess())
    z = reparameterization.constrain(reparameterization.unconstrain(model.guess()) + 0.05)[0]
    sites = model.sites(z)
    trace = pyro.poutine.trace(pyro.condition(model.pyro_model, sites)).get_trace()
    assert set(model.parameters.names) < set(trace.nodes)
    assert len(trace.nodes["likelihood"]["cond_indep_stack"]) == len(model.batch_shape)

    def flatten_sites(z):
        return torch.cat([value.flatten() for value in model.sites(z).values()])

    jacobian = torch.autograd.functional.jacobian(flatten_sites, z).flatten(1)
    actual = trace.log_prob_sum() + jacobian.slogdet().logabsdet
    torch.testing.assert_close(actual, model.log_prob(z).sum(), rtol=1e-8, atol=0)

    for parallel in (False, True):
        names = model.parameters.names
        draws = Predictive(model.pyro_model, num_samples=3, parallel=parallel, return_sites=names)()
        assert draws["level"].numel() == 3 * model.parameters.compute_value("level", z).numel()
        assert draws["level"].dtype == torch.float64
        assert (draws["level"] > 0).all()


def test_log_prob_has_first_and_second_derivatives():
    model = build_one_bin_model(simulate_all_kinds(1, n=50)[2])
    z = torch.tensor([[0.1, 0.7]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(model.log_prob, z)
    assert torch.autograd.gradgradcheck(model.log_prob, z)


def assert_agrees(model, sites, sample_size):
    """A quantile's error is judged by how much of the exact posterior lies below it."""
    exact = th.fit(model, draws=20_000, seed=0)
    for name in ("log_variance", "log10_zeta"):
        draws = sites[name].reshape(-1, *model.batch_shape)
        for level in LEVELS:
            below = (exact[name][0] < draws.quantile(level, 0)).double().mean(0)
            assert (below - level).abs().max() < 4.5 * math.sqrt(level * (1 - level) / sample_size)


@pytest.mark.parametrize(
    ("row", "draws"), [(2, 80), *(pytest.param(i, 500, marks=pytest.mark.slow) for i in range(4))]
)
def test_pyro_nuts_matches_quadrature(row, draws, device):
    model = build_one_bin_model(simulate_all_kinds(1, seed=4)[row] * 1e-42, device=device)
    sampler = MCMC(NUTS(model.pyro_model), draws, max(draws // 2, 100), disable_progbar=True)
    sampler.run()
    sites = sampler.get_samples()
    sample_size = min(
        th.ess(x[None], kind).item() for x in sites.values() for kind in ("bulk", "tail")
    )
    assert_agrees(model, sites, sample_size)
    xi = Predictive(model.pyro_model, sites, parallel=True)()["xi"]
    torch.testing.assert_close(xi.flatten(), (1 + 10 ** sites["log10_zeta"].flatten()) ** -0.5)


def test_pyro_svi_recovers_variance_despite_invalid_element(device):
    r = simulate_all_kinds(1)[:3] * 1e20
    r[0, 0] = math.nan
    model = build_one_bin_model(r, device=device)
    guide = autoguide.AutoNormal(model.pyro_model)
    elbo = Trace_ELBO(4, max_plate_nesting=2, vectorize_particles=True)
    svi = SVI(model.pyro_model, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.97}), elbo)
    assert all(math.isfinite(svi.step()) for _ in range(100))
    expected = th.fit(model).quantile("log_variance", 0.5)
    torch.testing.assert_close(guide.median()["log_variance"][1:], expected[1:], atol=0.05, rtol=0)


def test_batched_kernel_runs_in_pyro_mcmc(device):
    model = build_one_bin_model(simulate_all_kinds(1), device=device)
    kernel = th.BatchedHMC(model, th.HMC(chains=16), seed=0)
    start = model.sites(model.guess())
    sampler = MCMC(kernel, 60, 60, initial_params=start, disable_progbar=True)
    sampler.run()
    sites = sampler.get_samples()
    assert sites["log10_zeta"].shape == (60, 16, 5, 1)
    assert_agrees(model, sites, sample_size=300)
    assert sampler.diagnostics()["acceptance"]["chain 0"].shape == (5, 1)
