"""Priors and likelihoods that users write, against posteriors known in closed form or on a grid."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as D

import torchhyp as th

pytestmark = pytest.mark.filterwarnings("error")


def build_model(prior, log_likelihood, batch_shape=()):
    class UserModel(th.Model):
        def log_likelihood(self, z):
            return log_likelihood(self.sites(z)["x"])

    return UserModel({"x": prior}, batch_shape)


def build_normal_likelihood(mean, sd):
    return lambda x: -(((x - mean) / sd) ** 2) / 2


def assert_moments(posterior, mean, sd):
    """Allow five standard errors for 500 independent draws."""
    assert posterior.converged.all()
    standardized = (posterior["x"].flatten(0, 1).numpy() - mean) / sd
    assert np.abs(standardized.mean(0)).max() < 5 / math.sqrt(500)
    assert np.abs(standardized.std(0) - 1).max() < 5 / math.sqrt(1000)


@pytest.mark.parametrize("batch_shape", [(), (2,)])
def test_prior_axis_beyond_the_batch_is_a_vector(batch_shape):
    data = torch.tensor([1.0, 2, 3])
    model = build_model(
        D.Normal(torch.zeros(3), 1.0), lambda x: -(x - data).square().sum(-1) / 2, batch_shape
    )
    posterior = th.fit(model, "svi", seed=0)
    assert posterior["x"].shape == (1, 1000, *batch_shape, 3)
    assert_moments(posterior, data.numpy() / 2, math.sqrt(0.5))


@pytest.mark.parametrize(
    ("prior_shape", "batch_shape"), [((3,), (3,)), ((2, 3), ()), ((4, 3), (2,))]
)
def test_ambiguous_prior_shape_names_independent(prior_shape, batch_shape):
    prior = D.Normal(torch.zeros(prior_shape), 1.0)
    with pytest.raises(th.InputError, match="Independent"):
        th.fit(build_model(prior, lambda x: -x.square().sum(-1), batch_shape))


@pytest.mark.parametrize("method", ["svi", "hmc"])
def test_dirichlet_prior(method):
    counts = torch.tensor([5.0, 10, 2])
    model = build_model(D.Dirichlet(torch.ones(3)), lambda x: (counts * x.log()).sum(-1))
    posterior, exact = th.fit(model, method, seed=0), stats.dirichlet(counts + 1)
    assert_moments(posterior, exact.mean(), np.sqrt(exact.var()))
    log_evidence = math.log(2) + (counts + 1).lgamma().sum().item() - math.lgamma(20)
    assert posterior.log_evidence.item() == pytest.approx(log_evidence, abs=0.05)


LOG_UNIFORM = D.TransformedDistribution(D.Uniform(math.log(10), math.log(1e3)), D.ExpTransform())
SHIFTED = D.TransformedDistribution(D.Gamma(2.0, 1.0), D.AffineTransform(-5.0, -2.0))
SCALED = D.TransformedDistribution(D.Beta(2.0, 2.0), D.AffineTransform(100.0, 10.0))
MIXTURE = D.MixtureSameFamily(
    D.Categorical(torch.ones(2)), D.LogNormal(torch.tensor([0.0, 1]), 1.0)
)
GRID_CASES = {
    "exp of a uniform": (LOG_UNIFORM, build_normal_likelihood(50, 5), (10.001, 100)),
    "at the bound of a transformed prior": (LOG_UNIFORM, lambda x: -x / 2, (10.001, 60)),
    "shifted gamma": (SHIFTED, build_normal_likelihood(-5, 1), (-15, -5.0001)),
    "scaled beta": (SCALED, build_normal_likelihood(100, 2), (100.0001, 109.999)),
    "mixture": (MIXTURE, build_normal_likelihood(1, 0.5), (1e-4, 5)),
    "log-uniform": (
        th.LogUniform(1e-48, 1e-44),
        build_normal_likelihood(3e-46, 3e-47),
        (1e-46, 5e-46),
    ),
    "distant mode": (D.LogNormal(-96.0, 3.0), build_normal_likelihood(1.03, 0.01), (0.9, 1.1)),
    "distant mode, far from 1": (
        D.LogNormal(-20.0, 2.0),
        build_normal_likelihood(3e9, 1e7),
        (2.9e9, 3.1e9),
    ),
    "tiny value": (D.HalfNormal(1.0), build_normal_likelihood(1e-21, 1e-23), (9e-22, 1.1e-21)),
    "huge value": (D.HalfCauchy(1.0), build_normal_likelihood(1e15, 1e13), (9e14, 1.1e15)),
    "overflow": (D.Normal(-97.0, 100.0), lambda x: -100 * x - 100 * (-x).exp(), (-1, 1)),
    "tiny prior": (D.Normal(0.0, 1e-21), build_normal_likelihood(2e-21, 1e-22), (1e-21, 3e-21)),
}


@pytest.mark.parametrize("method", ["svi", pytest.param("hmc", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", GRID_CASES)
def test_posterior_matches_grid(case, method):
    prior, log_likelihood, limits = GRID_CASES[case]
    x = torch.linspace(*limits, 20_001, dtype=torch.float64)
    weights = (prior.log_prob(x) + log_likelihood(x)).softmax(0).numpy()
    mean = weights @ x.numpy()
    posterior = th.fit(build_model(prior, log_likelihood), method, seed=0)
    assert_moments(posterior, mean, math.sqrt(weights @ (x.numpy() - mean) ** 2))
    assert prior.log_prob(posterior["x"]).isfinite().all()
    assert posterior["x"].unique(return_counts=True)[1].max() < 0.02 * posterior["x"].numel()


def test_likelihood_that_validates_its_arguments():
    data = torch.tensor(np.random.default_rng(0).normal(size=400))
    model = build_model(
        D.Normal(0.0, 3.0), lambda x: D.Normal(0, x.exp()[..., None]).log_prob(data).sum(-1)
    )
    assert_moments(th.fit(model, "svi", seed=0), math.log(data.square().mean()) / 2, 800**-0.5)
    assert model.elements_per_evaluation == len(data)


@pytest.mark.parametrize(
    ("log_likelihood", "message"),
    [
        (lambda x: -(x - 1).square().sum() / 2, r"into shape \(2,\).*returned shape \(\)"),
        (lambda x: -(x - torch.ones(2)).square(), "raised RuntimeError"),
        (lambda x: 0 * x - x.square().sum(), "must not reduce over the leading axes"),
        (lambda x: 1j * x, "real tensor"),
        (lambda x: 0.0, "real tensor"),
    ],
)
@pytest.mark.parametrize("method", ["svi", "hmc"])
def test_invalid_likelihood_is_rejected_before_sampling(log_likelihood, message, method):
    with pytest.raises(th.InputError, match=message):
        th.fit(build_model(D.Normal(0.0, 10.0), log_likelihood), method)


def test_float32_prior_that_is_too_narrow_is_reported():
    gps_time = 1126259462.4
    for prior in (
        D.Normal(gps_time, 0.1),
        D.Uniform(gps_time - 100, gps_time + 100),
        D.Independent(D.Cauchy(torch.tensor([0, gps_time]), 1.0), 1),
        D.MultivariateNormal(torch.tensor([0, gps_time]), torch.eye(2)),
    ):
        with pytest.raises((th.InputError, Warning), match="float64"):
            build_model(prior, torch.zeros_like)
    with pytest.warns(RuntimeWarning, match="float64"):
        build_model(D.Normal(1.0, 1e-6), torch.zeros_like)
    for prior in (D.Normal(100.0, 0.01), D.LogNormal(-96.0, 3.0), D.Uniform(0.0, 1e-21)):
        build_model(prior, torch.zeros_like)
    exact = D.Normal(torch.tensor(gps_time, dtype=torch.float64), 0.1)
    assert_moments(th.fit(build_model(exact, lambda x: 0 * x), "svi", seed=0), gps_time, 0.1)
