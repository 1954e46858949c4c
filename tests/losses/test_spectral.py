"""The spectral loss, against SciPy's periodogram."""

import math

import numpy as np
import pytest
import torch
from scipy import signal
from tensor_helpers import sample_normal
from torch.testing import assert_close

import torchhyp as th

spectral = th.hyperbolic_spectral_loss


@pytest.mark.parametrize("n", [64, 65])
def test_spectral_loss_at_xi_zero_is_whittle(n, device):
    x = sample_normal(3, n, device=device)
    frequencies, power = signal.periodogram(x.cpu(), 10.0)
    band_slice = slice(1, (n + 1) // 2)
    psd = np.exp(-frequencies)
    expected = np.log(psd[band_slice]) + power[:, band_slice] / psd[band_slice]
    for form in (torch.tensor(psd), lambda f: (-f).exp(), ([0, 5], np.exp([0, -5]))):
        actual = spectral(x, 0 * x, 10.0, form, 0.0, taper=0, reduction="none")
        np.testing.assert_allclose(actual.cpu(), expected, rtol=1e-10)


@pytest.mark.parametrize("taper", [0, 0.1, 1])
def test_window_preserves_power_of_small_float32_noise(taper):
    x = 1e-23 * torch.randn(100, 1000)
    psd = 2e-46 / 50
    half_r = spectral(x, 0 * x, 50.0, psd, 0.0, taper=taper, reduction="none") - math.log(psd)
    means = half_r.mean(1)
    assert (means.mean() - 1).abs() < 5 * means.std() / 10


def test_each_band_has_its_own_shape():
    x = sample_normal(2, 100)
    criterion = th.HyperbolicSpectralLoss(
        10.0, 0.2, [0.9, 0.2], edges=[1.1, 2, 4], reduction="none"
    )
    single_band = [spectral(x, 0 * x, 10.0, 0.2, xi, reduction="none") for xi in (0.9, 0.2)]
    assert_close(
        criterion(x, 0 * x), torch.cat([single_band[0][:, 10:19], single_band[1][:, 19:39]], 1)
    )


@pytest.mark.parametrize("taper", [0.1, 1])
def test_loss_does_not_depend_on_each_series_offset(taper):
    x, offset = sample_normal(3, 1024), torch.tensor([[100.0], [0], [-1e6]])
    expected = spectral(x, 0 * x, 2.0, 1.0, 0.0, taper=taper, reduction="none")
    assert_close(
        spectral(x + offset, 0 * x, 2.0, 1.0, 0.0, taper=taper, reduction="none"), expected
    )
    assert expected.mean().item() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("convert_row", [list, torch.tensor])
def test_list_of_frequencies_and_values_is_a_table(convert_row):
    x, table = torch.eye(8)[2:4], [convert_row([0, 0.25, 0.5, 0.75, 1]), convert_row([1.0] * 5)]
    expected = spectral(x, 0 * x, 2.0, 1.0, 0.0)
    assert_close(spectral(x, 0 * x, 2.0, table, 0.0), expected)
    assert_close(th.HyperbolicSpectralLoss(2.0, table, 0.0)(x, 0 * x), expected)
    assert spectral(x, 0 * x, 2.0, table, 0.0, taper=0).item() == pytest.approx(0.125)
    with pytest.raises(th.InputError, match="tuple"):
        th.HyperbolicSpectralLoss(2.0, [convert_row([1.0, 2, 3, 4, 5]), table[1]])


def test_table_is_interpolated_in_log_log():
    zeros, table = torch.zeros(200), ([1.0, 100.0], [1.0, 1e-4])
    assert spectral(zeros, zeros, 200.0, table, 0.0, edges=[10, 11]).exp().item() == pytest.approx(
        0.01
    )


def test_estimate_gives_the_expected_periodogram_under_the_window():
    """A strong line leaks through a short segment's window, and the estimate must predict that."""

    def compute_psd(frequencies):
        return 1 + 1e5 / (1 + ((frequencies - 20.3) / 0.05).square())

    noise = th.colored_noise(compute_psd, 2**16, 128.0)
    estimate, segments = th.estimate_psd(noise, 128.0), noise.view(-1, 128)
    criterion = th.HyperbolicSpectralLoss(1.0, 1.0, reduction="none")
    criterion.load_state_dict(th.HyperbolicSpectralLoss(128.0, estimate, 0.0).state_dict())
    losses = spectral(segments, 0 * segments, 128.0, estimate, 0.0, reduction="none")
    assert_close(criterion.half()(segments, 0 * segments), losses)
    half_r = losses - criterion(0 * segments, 0 * segments)
    assert (half_r.mean(0).log().abs() < 0.5).all()
    with pytest.raises(th.InputError, match="estimated at 128 Hz"):
        spectral(segments, segments, 64.0, estimate, 0.0)


@pytest.mark.parametrize("n", [8, 9])
def test_gradcheck(n):
    def compute_loss(x, psd, xi):
        return spectral(x, torch.ones_like(x), 2.0, psd, xi, edges=[0.3, 0.6, 1], taper=0.5)

    inputs = [sample_normal(2, n), sample_normal(5).exp(), sample_normal(2).sigmoid()]
    inputs = [value.requires_grad_() for value in inputs]
    assert torch.autograd.gradcheck(compute_loss, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(compute_loss, inputs, fast_mode=True)
