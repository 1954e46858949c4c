import numpy as np
import pytest
import torch
from scipy import stats

import torchhyp as th


@pytest.mark.parametrize(("low", "high"), [(1e-48, 1e-44), (2, 3), (1e-100, 1e100)])
def test_matches_scipy(low, high):
    prior, expected = th.LogUniform(low, high), stats.loguniform(low, high)
    levels = np.array([0.001, 0.3, 0.999])
    values = expected.ppf(levels)
    np.testing.assert_allclose(prior.icdf(levels), values, rtol=1e-12)
    np.testing.assert_allclose(prior.cdf(values), levels, rtol=1e-10)
    np.testing.assert_allclose(prior.log_prob(values), expected.logpdf(values), rtol=1e-12)
    np.testing.assert_allclose([prior.mean, prior.variance], expected.stats("mv"), rtol=1e-10)
    assert prior.entropy().item() == pytest.approx(expected.entropy())
    assert prior.log_prob([-1.0, low / 2, 2 * high]).isneginf().all()
    torch.manual_seed(0)
    assert stats.kstest(prior.expand([2]).sample([2000])[:, 1], expected.cdf).pvalue > 1e-3


@pytest.mark.parametrize("bounds", [(0, 1), (2, 1), (1, np.inf), (np.nan, 1), ([1, 3], 2)])
def test_invalid_bounds_are_rejected(bounds):
    with pytest.raises(th.InputError, match="0 < low < high"):
        th.LogUniform(*bounds)
