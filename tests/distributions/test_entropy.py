"""Entropies, against closed forms, SciPy's quadrature and Monte Carlo."""

import math

import pytest
import torch
from scipy import integrate, stats
from tensor_helpers import as_double
from torch.testing import assert_close

import torchhyp as th

GH, GIG = th.GeneralizedHyperbolic, th.GeneralizedInverseGaussian
MGH = th.MultivariateGeneralizedHyperbolic
ONE, ZEROS = as_double(1.0), torch.zeros(3, dtype=torch.float64)


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (th.Hyperbolic(0.0, 2 * ONE, 0.0), stats.norm(scale=2)),
        (th.Hyperbolic(0.0, 2 * ONE, 1e-3), stats.norm(scale=2)),
        (th.Hyperbolic(0.0, 2 * ONE, 1.0), stats.laplace(scale=2**0.5)),
        (th.Hyperbolic(ZEROS, 2.0, 0.0), stats.multivariate_normal(ZEROS, 4)),
        (GH.student_t(ONE, scale=1e-20), stats.cauchy(scale=1e-20)),
        (GH.student_t(0.3 * ONE), stats.t(0.3)),
        (GH.variance_gamma(ONE, 5.0, 3.0), stats.laplace_asymmetric(0.5, scale=0.25)),
        (GH.nig(1e8 * ONE, 0.0, 1e8), stats.norm()),
        (MGH(-2.0, 0.0, ZEROS, 2.0, ZEROS), stats.multivariate_t(ZEROS, df=4)),
        (GIG(0.2 * ONE, 0.0, 4.0), stats.gamma(0.2, scale=0.5)),
        (GIG(-0.7 * ONE, 4.0, 0.0), stats.invgamma(0.7, scale=2)),
        (GIG(-0.5 * ONE, 4.0, 1.0), stats.invgauss(0.5, scale=4)),
    ],
)
def test_limits_match_scipy(distribution, expected):
    assert distribution.entropy().item() == pytest.approx(expected.entropy(), abs=2e-8)


@pytest.mark.parametrize(
    "parameters", [(1, 3, 2), (-0.5, 0.1, -0.09), (0.1, 1e-3, 0), (4, 300, 250)], ids=str
)
def test_generalized_entropy_matches_quadrature(parameters):
    reference = stats.genhyperbolic(*parameters)

    def compute_integrand(t):
        log_density = reference.logpdf(math.sinh(t))
        return -log_density * math.exp(log_density) * math.cosh(t) if log_density > -200 else 0

    expected = integrate.quad(compute_integrand, -14, 14, points=[0, 1, 1.2, 1.4], limit=200)[0]
    assert GH.from_scipy(*as_double(parameters)).entropy().item() == pytest.approx(
        expected, abs=1e-7
    )


@pytest.mark.parametrize("dof", [1, 2, 3, 40])
def test_closed_form_matches_the_radial_integral(dof):
    zeros, delta = torch.zeros(dof, dtype=torch.float64), as_double([0, 0.01, 1, 1e3, 1e5, 1e7])
    expected = MGH((dof + 1) / 2, 1.5, zeros, delta, zeros).entropy()
    assert_close(
        th.Hyperbolic.from_alpha_delta(zeros, 1.5, delta).entropy(), expected, rtol=0, atol=2e-7
    )
    assert th.Hyperbolic(0.0, 1.0, 0.5).entropy().item() == pytest.approx(1.4095815)


@pytest.mark.parametrize(
    "distribution",
    [
        GH.student_t(1.5 * ONE, beta=2.0),
        GH.variance_gamma(0.2 * ONE, 2.0, 1.0),
        MGH(-1.0, 5.0, as_double([3, 4]), 1.0, ZEROS[:2]),
        MGH(0.3, 2.0, as_double([1, 0.5, -1]), 0.0, ZEROS, torch.eye(3) + 0.5),
        MGH(2.0, 50.0, torch.full((20,), 10.0).double(), 30.0, torch.zeros(20)),
    ],
)
def test_skewed_entropy_matches_monte_carlo(distribution):
    surprisal = -distribution.log_prob(distribution.sample((100_000,)))
    assert (distribution.entropy() - surprisal.mean()).abs() < 4 * surprisal.std() / 100_000**0.5


def test_gradients_are_finite_at_the_limits_and_nan_affects_one_element():
    values = [[1.0, -1, -1, 0.3], [2.0, 0, 1, 2], [0.0, 0, 1, 1], [0.0, 1, 1, 0]]
    lam, alpha, beta, delta = parameters = [as_double(v).requires_grad_() for v in values]
    xi = as_double([0, 1]).requires_grad_()
    total = GH(*parameters).entropy().sum() + th.Hyperbolic(ZEROS, 1.0, xi).entropy().sum()
    total += MGH(lam, alpha, beta[:, None] * as_double([1, 0]), delta, ZEROS[:2]).entropy().sum()
    total += GIG(lam, delta, alpha).entropy().sum()
    assert all(
        gradient.isfinite().all() for gradient in torch.autograd.grad(total, [*parameters, xi])
    )
    entropy = GH(as_double([1, math.nan]), 2.0, 1.0, 1.0, validate_args=False).entropy()
    assert entropy.isnan().tolist() == [False, True]
