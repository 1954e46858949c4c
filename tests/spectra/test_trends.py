import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic_series import generate_white_noise

import torchhyp as th
from torchhyp.spectra.intervals import SampleIntervals
from torchhyp.spectra.trends import remove_trend

TIME = np.linspace(-1, 1, 8192)


@settings(max_examples=8)
@given(st.lists(st.floats(-1e8, 1e8), min_size=4, max_size=4), st.booleans())
def test_polynomial_drift_does_not_change_table(coefficients, has_gaps):
    x = generate_white_noise(8192)
    if has_gaps:
        x[499::500] = np.nan
    expected, actual = (
        th.characterize(x + drift, 1, bins=5).table for drift in (0, np.polyval(coefficients, TIME))
    )
    for name in ("psd", "p_value", "p_time"):
        np.testing.assert_allclose(actual[name], expected[name], rtol=2e-3, err_msg=name)


@pytest.mark.parametrize("outlier", [0, 1e4, 1e37])
def test_trend_matches_least_squares_despite_outlier(outlier):
    noise = generate_white_noise(8192)
    x = noise + 1e6 * TIME**3 + 50 * (TIME > 0.5)
    x[6100:6200] = np.nan
    x[1234] += outlier
    rows = torch.tensor(x)[None]
    residual = torch.empty_like(rows)
    remove_trend(rows, SampleIntervals.from_mask(~rows.isnan()), residual)
    error = np.delete(residual[0].numpy() - np.where(np.isnan(x), 0, noise), 1234)
    assert np.abs(error).max() < 0.15
