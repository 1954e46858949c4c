import numpy as np
import pytest
import torch
from synthetic_series import BIN_EDGES, generate_white_noise

import torchhyp as th
from benchmarks.noises import SAMPLE_RATE, SHAPES, simulate_noise


def test_tabulated_reference_limits_band_and_is_interpolated_in_log_log():
    power = th.whiten(generate_white_noise(4096), 100, psd=([0, 10, 40], [0, 1e-2, 16e-2]))
    assert power.band == (10, 40)
    assert power.baseline.numpy() == pytest.approx((power.frequencies.numpy() / 100) ** 2)


def test_leakage_dominated_bins_are_unresolved_or_outside_default_band():
    psd = SHAPES["LIGO with Butterworth"]
    x = simulate_noise(psd, 8192, 1, torch.Generator().manual_seed(0))[0]
    assert 0.9 < th.characterize(x, SAMPLE_RATE).table["f_high"][-1] < 0.99
    last = th.characterize(x, SAMPLE_RATE, band=(0.1, 1)).table.isel(bin=-1)
    assert last["verdict"] == "unresolved"
    assert "leakage" in last["reason"].item()


def generate_correlated_channels(sample_count):
    """Return three channels mixed from independent ones with a delay, and their CSD function."""
    a, b, c = generate_white_noise(3, sample_count + 1)
    x = np.stack([a[1:], 0.9 * a[:-1] + 0.3 * b[1:], 5 * b[1:] - 5 * b[:-1] + c[1:]])

    def compute_csd(f):
        delay, mixing = np.exp(-2j * np.pi * np.asarray(f)), np.zeros((len(f), 3, 3), complex)
        mixing[:, 0, 0], mixing[:, 1, 0], mixing[:, 1, 1] = 1, 0.9 * delay, 0.3
        mixing[:, 2, 1], mixing[:, 2, 2] = 5 - 5 * delay, 1
        return 2 * mixing @ mixing.conj().swapaxes(1, 2)

    return x, compute_csd


@pytest.mark.parametrize("options", [{}, {"segment_duration": 4096}])
@pytest.mark.parametrize("tabulated", [False, True])
def test_csd_whitens_correlated_channels(tabulated, options):
    x, csd = generate_correlated_channels(32768)
    nodes = np.linspace(0, 0.5, 2001)
    report = th.characterize(
        x, 1, csd=(nodes, csd(nodes)) if tabulated else csd, bins=BIN_EDGES, **options
    )
    assert report.settings["dof"] == 6
    assert (report.table["verdict"] == "gaussian").all()
    assert report.posterior.quantile("variance", 0.5).numpy() == pytest.approx(1, rel=0.035)


@pytest.mark.parametrize("options", [{}, {"segment_duration": 4096}])
def test_joint_mode_estimates_cross_spectra(options):
    x, csd = generate_correlated_channels(32768)
    report = th.characterize(x, 1, channels="joint", bins=BIN_EDGES, **options)
    expected = th.characterize(x, 1, csd=csd, bins=BIN_EDGES, **options).table
    assert "cross-spectra were estimated" in str(report)
    assert (report.table["verdict"] == "gaussian").all()
    np.testing.assert_allclose(report.table["psd"], expected["psd"], rtol=0.04)


def test_nearly_degenerate_tdi_channels_stay_gaussian():
    """At low frequencies the power of X + Y + Z is 1e-10 times that of X."""
    generator = torch.Generator().manual_seed(0)
    aet = [
        th.colored_noise(lambda f, c=c: th.lisa.noise_psd(f, c), 65536, 1 / 15, generator=generator)
        for c in "AET"
    ]
    rotation = np.array([[-1, 0, 1], [1, -2, 1], [1, 1, 1]]) / np.sqrt([[2], [6], [3]])
    report = th.characterize(rotation.T @ np.stack(aet), 1 / 15, csd=th.lisa.noise_csd, bins=10)
    assert (report.table["verdict"] == "gaussian").all()
    assert report.posterior.quantile("variance", 0.5).numpy() == pytest.approx(1, rel=0.3)
