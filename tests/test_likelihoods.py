import math

import mpmath as mp
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tensor_helpers import as_double

from torchhyp import likelihoods

DOFS = [1, 2, 3, 4, 7, 16, 18, 404]
ZETAS = [10.0**k for k in (-30, -12, -8, -7, -3, -1, 0, 1, 2, 4, 5, 6, 7, 8, 10, 16, 30)]


@pytest.mark.parametrize(
    ("dof", "level", "zeta", "r", "expected"),
    [
        (2, 1.5, 6, 1, -2.7220481746815268),
        (2, 1, 1e16, 2, -2.8378770664093455),
        (1, 2, 0.01, 9, -3.5544123767510945),
        (3, 1e-42, 5, 4e-42, 140.25727611070721),
        (404, 0.5, 100, 420, -606.16579292782465),
        (404, 1e-5, 0.004, 420, -581.48553220502635),
    ],
)
def test_known_densities_by_variance_and_by_level(dof, level, zeta, r, expected, device):
    level, zeta, r = as_double([level, zeta, r], device)
    variance = level * likelihoods.log_variance_ratio(zeta, dof).exp()
    by_variance = likelihoods.hyperbolic_log_prob(r, variance, zeta, dof)
    by_level = (
        -dof / 2 * torch.log(2 * math.pi * level)
        - likelihoods.hyperbolic_log_normalizer(zeta, dof)
        - zeta * likelihoods.hyperbolic_kernel(r / (level * zeta))
    )
    assert by_variance.item() == pytest.approx(expected, rel=1e-12)
    assert by_level.item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("dof", DOFS)
def test_shape_functions_match_mpmath(dof, device):
    zeta = as_double(ZETAS, device)
    actual = zip(
        likelihoods.hyperbolic_log_normalizer(zeta, dof).tolist(),
        likelihoods.log_variance_ratio(zeta, dof).tolist(),
        likelihoods.excess_variance(zeta, dof).tolist(),
        strict=True,
    )
    with mp.workdps(70):
        for z, (normalizer, ratio, excess) in zip(map(mp.mpf, ZETAS), actual, strict=True):
            k0, k1, k2 = (mp.besselk(mp.mpf(dof + 1) / 2 + step, z) for step in range(3))
            expected = mp.log(k0 * mp.exp(z) * mp.sqrt(2 * z / mp.pi))
            assert normalizer == pytest.approx(float(expected), rel=1e-13, abs=1e-13)
            assert ratio == pytest.approx(float(mp.log(k1 / k0)), rel=1e-12, abs=1e-13)
            assert excess == pytest.approx(float(k2 * k0 / k1**2 - 1), rel=1e-6, abs=0)


@pytest.mark.parametrize("dof", DOFS)
def test_zeta_limits_are_whittle_and_laplace(dof):
    r, variance = as_double([0, 0.3, 50]), as_double(1.7)
    gaussian = likelihoods.hyperbolic_log_prob(r, variance, as_double(math.inf), dof)
    torch.testing.assert_close(
        gaussian, likelihoods.whittle_log_prob(r, variance, dof), rtol=1e-15, atol=0
    )
    alpha = math.sqrt((dof + 1) / 1.7)
    sphere = math.log(2) + dof / 2 * math.log(math.pi) - math.lgamma(dof / 2)
    laplace = dof * math.log(alpha) - math.lgamma(dof) - sphere - alpha * r.sqrt()
    actual = likelihoods.hyperbolic_log_prob(r, variance, as_double(0), dof)
    torch.testing.assert_close(actual, laplace, rtol=1e-13, atol=1e-11)


@pytest.mark.parametrize("dof", [1, 2, 4, 404])
def test_hyperbolic_gradients(dof):
    def compute_log_prob(r, variance, log_zeta):
        return likelihoods.hyperbolic_log_prob(r, variance, log_zeta.exp(), dof)

    inputs = [as_double(v).requires_grad_() for v in (3.0, 1.3, [-20, -4, 0.5, 5, 25])]
    assert torch.autograd.gradcheck(compute_log_prob, inputs)
    assert torch.autograd.gradgradcheck(compute_log_prob, inputs)


@given(st.integers(1, 9), st.floats(0.3, 200), st.floats(0.1, 10), st.floats(0, 30))
def test_student_t_matches_scipy(dof, nu, level, norm):
    expected = stats.multivariate_t([0] * dof, level, df=nu).logpdf([norm] + [0] * (dof - 1))
    actual = likelihoods.student_t_log_prob(
        as_double(norm**2), as_double(level), as_double(nu), dof
    )
    assert actual.item() == pytest.approx(expected, rel=1e-11, abs=1e-11)


@pytest.mark.parametrize("dof", DOFS)
@pytest.mark.parametrize("nu", [0.01, 5, 31.9, 32, 1e3, 1e8, 1e12])
def test_student_t_normalizer_matches_mpmath(dof, nu):
    with mp.workdps(50):
        a = mp.mpf(nu) / 2
        expected = float(mp.loggamma(a) + dof / 2 * mp.log(a) - mp.loggamma(a + dof / 2))
    actual = likelihoods.student_t_log_normalizer(as_double(nu), dof).item()
    assert actual == pytest.approx(expected, rel=1e-13, abs=1e-13)


@given(st.floats(1e-8, 1))
def test_xi_and_zeta_are_inverses(xi):
    assert likelihoods.xi_from_zeta(
        likelihoods.zeta_from_xi(as_double(xi))
    ).item() == pytest.approx(xi, rel=1e-14)
