import numpy as np
import pytest
import torch
from scipy import stats

from torchhyp.special.gamma_tail import compute_gamma_tail


@pytest.mark.parametrize("shape", [1, 2.5, 30, 1e6])
def test_tail_matches_scipy(shape):
    expected = np.r_[0.999, 0.5, stats.gamma.sf(shape, shape), np.geomspace(0.1, 1e-12, 12)]
    ratio = torch.tensor(stats.gamma.isf(expected, shape) / shape)
    np.testing.assert_allclose(compute_gamma_tail(ratio, ratio.new_tensor(shape)), expected, 0.07)
