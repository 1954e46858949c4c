"""Multivariate densities, against SciPy and numerical integration."""

import numpy as np
import pytest
import torch
from scipy import stats
from tensor_helpers import as_double, assert_allclose

import torchhyp as th

GH, MGH = th.GeneralizedHyperbolic, th.MultivariateGeneralizedHyperbolic
KS_LEVEL = 1e-5  # The false-alarm rate of the KS test.


def build_bivariate(device="cpu"):
    dispersion = as_double([[2.0, 0.6], [0.6, 1.0]], device)
    return MGH(
        -0.7, 2.0, as_double([0.5, -0.8], device), 1.3, as_double([1, -1], device), dispersion
    )


@pytest.mark.parametrize(
    "constructor",
    [
        build_bivariate,
        lambda device: th.Hyperbolic(as_double([1, -1], device), as_double([1, 2], device), 0.7),
        lambda device: th.Hyperbolic.from_alpha_delta(as_double([0, 0], device), 1.5, 2.0),
    ],
)
def test_planar_densities_integrate_to_one_and_match_moments_and_draws(constructor, device):
    distribution, axis = (
        constructor(device),
        torch.arange(-45, 45, 0.15, dtype=torch.float64, device=device),
    )
    grid = torch.cartesian_prod(axis, axis)
    mass = distribution.log_prob(grid).exp() * 0.15**2
    centered = grid - distribution.mean
    covariance = centered.T * mass @ centered
    assert_allclose(mass.sum(), 1)
    assert_allclose(mass @ centered, 0, atol=1e-9)
    assert_allclose(distribution.variance, covariance.diagonal().cpu())
    if isinstance(distribution, MGH):
        assert_allclose(distribution.covariance_matrix, covariance.cpu())
    draws = distribution.sample((100_000,)) - distribution.mean
    products = torch.cat([draws, (draws[:, None] * draws[..., None] - covariance).flatten(1)], 1)
    assert (products.mean(0).abs() < 5 * products.std(0) / len(draws) ** 0.5).all()


def test_multivariate_marginal_passes_ks_test():
    distribution = build_bivariate()
    drift = distribution.dispersion @ distribution.beta
    gamma_squared, dispersion = (
        distribution.alpha**2 - drift @ distribution.beta,
        distribution.dispersion[0, 0],
    )
    beta = drift[0] / dispersion
    marginal = GH(
        -0.7, (gamma_squared / dispersion + beta**2).sqrt(), beta, 1.3 * dispersion.sqrt(), 1
    )
    assert (
        stats.kstest(marginal.cdf(distribution.sample((10_000,))[:, 0]), "uniform").pvalue
        > KS_LEVEL
    )


def test_multivariate_special_cases():
    x, shape = torch.randn(9, 3, dtype=torch.float64), np.eye(3) + 0.4
    student = MGH(-2.5, 0, 0, 5**0.5, as_double([0, 1, 2]), as_double(shape))
    assert_allclose(student.log_prob(x), stats.multivariate_t([0, 1, 2], shape, df=5).logpdf(x))
    univariate = MGH(0.3, 2, as_double([1]), 0.5, as_double([0.2]))
    assert_allclose(
        univariate.log_prob(x[:, :1]), stats.genhyperbolic.logpdf(x[:, 0], 0.3, 1, 0.5, 0.2, 0.5)
    )
    symmetric = th.Hyperbolic.from_alpha_delta(as_double([0, 1, 2]), 1.5, 2.0)
    assert_allclose(symmetric.log_prob(x), MGH(2, 1.5, 0, 2, as_double([0, 1, 2])).log_prob(x))
