import numpy as np
import pytest
from scipy.signal.windows import tukey

from torchhyp.numerics.windows import build_tukey_window


@pytest.mark.parametrize("length", [1, 16, 101])
@pytest.mark.parametrize("taper", [0, 0.01, 0.1, 0.5, 1])
def test_tukey_window_matches_scipy_at_sample_midpoints(length, taper, device):
    expected = tukey(2 * length + 1, taper)[1::2]
    np.testing.assert_allclose(build_tukey_window(length, taper, device).cpu(), expected)
