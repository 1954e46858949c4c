"""The generalised inverse Gaussian, against SciPy and numerical integration."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tensor_helpers import as_double, assert_allclose

import torchhyp as th

GIG = th.GeneralizedInverseGaussian
KS_LEVEL = 1e-5  # The false-alarm rate of each KS test.


@given(st.floats(-8, 8), st.floats(-2, 2), st.floats(-3, 3))
def test_inverse_gaussian_matches_scipy(p, log_b, log_scale):
    keywords = {"p": round(p, 6), "b": 10**log_b, "scale": 10**log_scale}
    reference = stats.geninvgauss(**keywords)
    distribution = GIG.from_scipy(**{name: as_double(value) for name, value in keywords.items()})
    x = reference.mean() * np.array([0.3, 0.9, 1.0, 2.0])
    assert_allclose(
        distribution.log_prob(as_double(x)), reference.logpdf(x), rtol=1e-12, atol=1e-10
    )
    assert_allclose(distribution.mean, reference.mean())
    assert_allclose(distribution.variance, reference.var())
    assert_allclose(distribution.cdf(as_double(x)), reference.cdf(x), rtol=0, atol=1e-7)
    assert distribution.log_prob(distribution.mode * as_double([0.999, 1, 1.001])).argmax() == 1
    assert distribution.to_scipy() == pytest.approx(keywords)


@pytest.mark.parametrize("count", [10_000, 100_000])
def test_heterogeneous_batch_passes_ks_test(count, device):
    p, b = [-40, -1, 0, 0.3, 2, 500], [0.5, 1e-3, 0.05, 2, 1e3, 300]
    draws = GIG.from_scipy(as_double(p, device), as_double(b, device)).sample((count,)).cpu()
    for column, order, shape in zip(draws.T, p, b, strict=True):
        u = np.linspace(math.log(column.min()) - 1, math.log(column.max()) + 1, 20_001)
        log_density = order * u - shape * np.cosh(u)
        cdf = np.exp(log_density - log_density.max()).cumsum()
        uniform = np.interp(column.log(), u + (u[1] - u[0]) / 2, cdf / cdf[-1])
        assert stats.kstest(uniform, "uniform").pvalue > KS_LEVEL
