import numpy as np
import pytest
import scipy.signal
import torch
from synthetic_series import generate_white_noise

import torchhyp as th
from torchhyp.spectra.prewhitening import (
    apply_filter,
    compute_filter_gain,
    damp_filter_zeros,
    fit_filter,
)


def test_filter_output_and_gain_match_numpy():
    x = torch.tensor(scipy.signal.lfilter([1], [1, -1.2, 0.7], generate_white_noise(3, 5000)))
    taps, filtered = fit_filter(x), torch.empty(3, 5000 - 16, dtype=x.dtype)
    assert taps[:, :4].numpy() == pytest.approx(np.tile([1, -1.2, 0.7, 0], (3, 1)), abs=0.1)
    apply_filter(taps, x, out=filtered)
    assert filtered[2].numpy() == pytest.approx(np.convolve(x[2], taps[2], "valid"))
    expected_gain = np.abs(np.fft.rfft(taps, 300)) ** 2
    assert compute_filter_gain(taps, 300).numpy() == pytest.approx(expected_gain)


@pytest.mark.parametrize("amplitude", [1, 1e3, 1e6])
def test_line_power_is_preserved_at_any_amplitude(amplitude):
    x = generate_white_noise(16384) + amplitude * np.sin(0.7 * np.arange(16384))
    table = th.characterize(x, 1, bins=[0.02, 0.08, 0.14, 0.5]).table
    assert table["verdict"].values.tolist() == ["gaussian", "non-gaussian", "gaussian"]
    assert table["mean_psd"][1] * 0.06 == pytest.approx(amplitude**2 / 2 + 0.12, rel=0.05)


@pytest.mark.parametrize("order", [1, 2, 7, 16])
def test_every_order_fits_filters_and_damps(order):
    x = torch.tensor(scipy.signal.lfilter([1], [1, -0.8], generate_white_noise(2, 3000)))
    taps, filtered = fit_filter(x, max_order=order), torch.empty(2, 3000 - order, dtype=x.dtype)
    assert taps.numpy() == pytest.approx(np.tile([1, -0.8] + [0] * (order - 1), (2, 1)), abs=0.15)
    apply_filter(damp_filter_zeros(taps, 3000), x, out=filtered)
    assert filtered[1].numpy() == pytest.approx(np.convolve(x[1], taps[1], "valid"))


@pytest.mark.parametrize("glitch", [0, 1e-4, 1e37])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_steep_spectrum_is_flattened_despite_glitch_and_gaps(glitch, has_gaps):
    """The spectrum spans 1e21, and the small glitch is far below the samples themselves."""
    denominator = np.poly([0.9] * 8)
    x = scipy.signal.lfilter([1], denominator, generate_white_noise(1, 2000))[:, 1000:]
    x = torch.tensor(x / x.std())
    x[0, 500] += glitch
    valid = (torch.arange(1000) % 100 > 2)[None] if has_gaps else None
    taps = fit_filter(x if valid is None else x.where(valid, np.nan), valid)
    residual_psd = (
        compute_filter_gain(taps, 64)[0].numpy() / np.abs(np.fft.rfft(denominator, 64)) ** 2
    )
    assert residual_psd[1:].max() / residual_psd[1:].min() < 10


def test_filter_of_degenerate_rows_is_finite():
    x = torch.stack([torch.zeros(512), torch.ones(512), torch.arange(512.0).sin()]).double()
    for valid in (None, torch.zeros_like(x, dtype=torch.bool)):
        assert fit_filter(x, valid).abs().max() < 100


@pytest.mark.parametrize("radius", [0.9, 0.979, 0.981, 1.0, 1.01])
def test_damping_moves_only_sharp_zeros(radius):
    def build_taps(radius):
        return np.poly([radius * np.exp(1j), radius * np.exp(-1j), 0.9999, -0.5])

    taps = torch.tensor(np.stack([build_taps(radius), np.poly([0.5, 0.2, 0, -0.7])]))
    expected = np.stack([build_taps(min(radius, np.exp(-0.02))), taps[1]])
    np.testing.assert_allclose(damp_filter_zeros(taps, 8192), expected, atol=1e-12)
