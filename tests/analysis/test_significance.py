import numpy as np
import pytest
from binomial_bounds import assert_rate_close
from scipy import stats

import torchhyp as th
from torchhyp.analysis.significance import compute_gaussian_p_value


@pytest.mark.parametrize(("dof", "count"), [(1, 50), (2, 32), (2, 300), (4, 64), (404, 64)])
def test_p_values_of_gaussian_points_are_uniform(dof, count):
    power = np.random.default_rng(0).chisquare(dof, (4000, count))
    model = th.Binned(th.Power(power, np.arange(count), dof=dof), 1)
    p_values = compute_gaussian_p_value(th.fit(model).likelihood_ratio, model.summary).flatten()
    assert stats.kstest(p_values, "uniform").pvalue > 1e-3
    assert_rate_close(100 * (p_values < 0.01).double().mean(), 1, len(p_values))
