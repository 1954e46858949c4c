"""Densities, tails, moments and draws, against SciPy, mpmath and brute force."""

import math

import mpmath as mp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tensor_helpers import as_double, assert_allclose

import torchhyp as th

GH, GIG = th.GeneralizedHyperbolic, th.GeneralizedInverseGaussian
MGH = th.MultivariateGeneralizedHyperbolic

# Each KS test fails by chance once in 1e5 runs.
KS_LEVEL = 1e-5


@given(st.floats(-8, 8), st.floats(-2, 2), st.floats(-0.99, 0.99), st.floats(-3, 3))
def test_generalized_matches_scipy(p, log_a, skew, log_scale):
    p = round(p, 6)  # SciPy's K is NaN at subnormal orders.
    keywords = {"p": p, "a": 10**log_a, "b": skew * 10**log_a, "loc": 0.3, "scale": 10**log_scale}
    reference = stats.genhyperbolic(**keywords)
    distribution = GH.from_scipy(**{name: as_double(value) for name, value in keywords.items()})
    x = reference.mean() + reference.std() * np.array([-1.0, -0.1, 0.0, 0.5, 2.0])
    assert_allclose(distribution.log_prob(as_double(x)), reference.logpdf(x), rtol=0, atol=1e-10)
    assert_allclose(distribution.mean, reference.mean())
    assert_allclose(distribution.variance, reference.var())
    assert_allclose(distribution.cdf(as_double(x)), reference.cdf(x), rtol=0, atol=1e-7)
    assert distribution.to_scipy() == pytest.approx(keywords)


def test_far_tail_matches_known_values(device):
    skewed, x = GH(*as_double([1, 3, 2, 1, 0], device)), as_double(85, device)
    assert skewed.cdf(x) == 1
    assert_allclose(skewed.sf(x), 4.3227252450511905e-37, rtol=1e-12)
    assert_allclose(skewed.log_prob(x), -83.73196528494705, rtol=1e-14)
    # Far out the density falls as exp(−x), and to the left as exp(5x).
    assert_allclose(skewed.log_sf(1e3 * x) - skewed.log_prob(1e3 * x), 0, atol=1e-8)
    assert_allclose(skewed.log_cdf(-1e3 * x) - skewed.log_prob(-1e3 * x), -math.log(5), atol=1e-8)


@pytest.mark.parametrize("delta", [1e-12, 1e-200, 0])
def test_laplace_limit(delta):
    assert_allclose(GH(*as_double([1, 2, 0, delta])).log_prob(0.5), -1, rtol=1e-11)
    assert_allclose(
        th.Hyperbolic.from_alpha_delta(as_double([0]), 2, delta).log_prob(as_double([0.5])), -1
    )


SIGNED = np.array([-1e12, -300, -7, -0.3, -1e-9, 0, 1e-9, 1, 30, 500, 1e12])
POSITIVE = np.array([1e-30, 1e-3, 0.3, 1, 7, 100, 1e12])
LIMITS = {
    "student": (lambda: GH.student_t(as_double(5), 1, 2), stats.t(5, 1, 2), SIGNED),
    "cauchy": (lambda: GH.student_t(as_double(1)), stats.cauchy(), SIGNED),
    "student, df 0.2": (lambda: GH.student_t(as_double(0.2)), stats.t(0.2), SIGNED),
    "skew laplace": (
        lambda: GH.variance_gamma(as_double(1), 1.25, -0.75),
        stats.laplace_asymmetric(2),
        SIGNED[1:-2],
    ),
    "laplace": (lambda: th.Hyperbolic(0, 2**0.5, as_double(1)), stats.laplace(), SIGNED[1:-1]),
    "normal": (lambda: th.Hyperbolic(1, 2, as_double(0)), stats.norm(1, 2), SIGNED),
    "gamma": (lambda: GIG(as_double(2.5), 0, 2), stats.gamma(2.5), POSITIVE),
    "gamma, shape 0.03": (lambda: GIG(as_double(0.03), 0, 2), stats.gamma(0.03), POSITIVE),
    "inverse gamma": (lambda: GIG(as_double(-3), 2, 0), stats.invgamma(3), POSITIVE),
    "inverse gaussian": (lambda: GIG(as_double(-0.5), 1, 4), stats.invgauss(0.5), POSITIVE[1:-1]),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits_of_the_family(name):
    constructor, reference, x = LIMITS[name]
    distribution = constructor()
    assert_allclose(
        distribution.log_prob(as_double(x)), reference.logpdf(x), rtol=1e-12, atol=1e-12
    )
    assert_allclose(distribution.cdf(as_double(x)), reference.cdf(x), rtol=1e-10)
    assert_allclose(distribution.sf(as_double(x)), reference.sf(x), rtol=1e-10)
    p = np.array([0, 1e-6, 0.2, 0.5, 0.7, 1 - 1e-6, 1])
    assert_allclose(
        distribution.icdf(as_double(p)), reference.ppf(p), rtol=1e-8, atol=1e-12 * (x[0] < 0)
    )
    assert stats.kstest(distribution.sample((20_000,)), reference.cdf).pvalue > KS_LEVEL
    if np.isfinite(reference.var()):
        assert_allclose(distribution.mean, reference.mean())
        assert_allclose(distribution.variance, reference.var())


def test_named_cases_and_the_shape_triangle():
    x = np.linspace(-4, 9, 7)
    assert_allclose(
        GH.nig(as_double(2), 1, 1.5, 0.2).log_prob(as_double(x)),
        stats.norminvgauss.logpdf(x, 3, 1.5, 0.2, 1.5),
    )
    mamquam = GH.hyperbolic(5.618163, -3.907775, 2.33961)
    assert_allclose(mamquam.xi, 0.30944, atol=1e-5)
    assert_allclose(mamquam.chi, -0.30944 * 3.907775 / 5.618163, atol=1e-5)
    from_shape = GH.from_shape(as_double(-0.2), 0.6, lam=-1.5, mean=3, stddev=2)
    assert_allclose(
        torch.stack([from_shape.chi, from_shape.xi, from_shape.mean, from_shape.stddev]),
        [-0.2, 0.6, 3, 2],
    )


def test_moments_that_diverge():
    student = GH.student_t(as_double([0.5, 1.5, 3, 3, 5]), beta=as_double([0, 0, 0, 1, 1]))
    assert_allclose(student.mean, [math.nan, 0, 0, 3, 5 / 3])
    assert_allclose(student.variance, [math.inf, math.inf, 3, math.inf, 5 / 3 + 50 / 9])


@pytest.mark.parametrize("zeta", [1e3, 1e4, 1e8, 1e16])
def test_nearly_gaussian_shapes_retain_precision(zeta):
    inverse_gaussian = GIG(as_double(-0.5), zeta, zeta)
    assert_allclose(inverse_gaussian.variance, 1 / zeta, rtol=1e-7)
    root = zeta**0.5
    with mp.workdps(60):
        a, d, x = mp.mpf(root), mp.mpf(root), mp.mpf(1.3)
        expected = -a * mp.hypot(d, x) - mp.log(2 * d * mp.besselk(1, a * d))
    assert_allclose(
        GH.hyperbolic(as_double(root), 0, root).log_prob(1.3), float(expected), rtol=1e-13
    )


EXTREME_PARAMETERS = [
    (1, 3, 2, 1),
    (0.05, 1, 0.5, 0),
    (0, 1e-6, 0, 1e-6),
    (-0.5, 1e4, 9999.9, 1e-2),
    (-2, 1, 1, 2),
    (200, 1, -0.9, 1),
    (-300, 2, 1, 5),
    (1, 1e5, 5e4, 1e5),
    (3, 1, 0.999999, 1e-3),
]


@pytest.mark.parametrize("parameters", EXTREME_PARAMETERS)
def test_draws_tails_and_density_agree_for_extreme_parameters(parameters, device):
    distribution = GH(*as_double(parameters, device))
    x = distribution.sample((3000,))
    assert stats.kstest(distribution.cdf(x).cpu(), "uniform").pvalue > KS_LEVEL
    p = as_double([1e-40, 1e-3, 0.3, 0.6, 0.999], device)
    assert_allclose(distribution.cdf(distribution.icdf(p)), p.cpu(), rtol=1e-7)
    x = x[:200].requires_grad_()
    (slope,) = torch.autograd.grad(distribution.cdf(x).sum(), x)
    assert_allclose(slope, distribution.log_prob(x).exp().numpy(force=True), rtol=1e-6)


def test_small_samples_pass_ks_test(device):
    distribution = GH.nig(*as_double([3, 2, 1], device))
    draws = torch.cat([distribution.sample((count,)) for count in range(200)]).cpu()
    assert len(draws.unique()) == 199 * 100
    assert stats.kstest(distribution.cdf(draws[::4].to(device)).cpu(), "uniform").pvalue > KS_LEVEL


def test_lists_and_arrays_retain_float64_precision():
    x, shape = [0.1, -2.3], np.array([[1.1, 0.3], [0.3, 0.7]])
    expected = stats.norminvgauss.logpdf(x, [2.1, 3.3], 0.7)
    assert_allclose(GH.nig([2.1, 3.3], as_double(0.7), 1).log_prob(x), expected, rtol=1e-13)
    gaussian = th.Hyperbolic(np.array(x), 1.3, 0)
    assert_allclose(gaussian.log_prob([0, 0]), stats.norm.logpdf(x, scale=1.3).sum(), rtol=1e-13)
    student = MGH(-2, 0, 0, 2, x, shape)
    assert_allclose(
        student.log_prob([0, 0]), stats.multivariate_t(x, shape, df=4).logpdf([0, 0]), rtol=1e-13
    )


def test_elementwise_matches_scipy_broadcasting():
    loc, scale, x = as_double([[0.0], [2.0]]), as_double([1, 2, 3]), np.array([0.5, -1, 4])
    distribution = th.Hyperbolic(loc, scale, 1.0, elementwise=True)
    reference = stats.laplace(loc, scale / 2**0.5)
    assert_allclose(distribution.log_prob(x), reference.logpdf(x))
    assert_allclose(distribution.cdf(x), reference.cdf(x))
    assert_allclose(distribution.icdf(0.3), reference.ppf(0.3))


def test_float32_at_the_scale_of_strain():
    x = torch.tensor([-3.0, 0.5, 8.0])
    unit, tiny = GH.nig(2.0, 1.0, 1.0), GH.nig(*torch.tensor([2e23, 1e23, 1e-23]))
    assert_allclose(tiny.log_prob(1e-23 * x), unit.log_prob(x) + 23 * math.log(10), rtol=1e-6)
    assert_allclose(tiny.sf(1e-23 * x), unit.sf(x), rtol=1e-5)
    assert_allclose(tiny.stddev, 1e-23 * unit.stddev, rtol=1e-6)


def test_nan_parameter_affects_one_element():
    distribution = GH(1.0, as_double([2, math.nan]), 1.0, 1.0, validate_args=False)
    for result in (
        distribution.sample(),
        distribution.log_prob(0.3),
        distribution.cdf(0.3),
        distribution.variance,
    ):
        assert result.isnan().tolist() == [False, True]


def test_infinite_values():
    distribution, x = GH(*as_double([1, 3, 2, 1])), as_double([-math.inf, math.inf])
    assert distribution.log_prob(x).tolist() == [-math.inf] * 2
    assert distribution.cdf(x).tolist() == [0, 1]
    assert GIG(1, 1, 1, validate_args=False).cdf(as_double([-1, 0, math.inf])).tolist() == [0, 0, 1]
