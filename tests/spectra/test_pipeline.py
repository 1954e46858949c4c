import numpy as np
import pytest
import scipy.signal
import torch
from synthetic_series import generate_white_noise

import torchhyp as th
from benchmarks.noises import SAMPLE_RATE, SHAPES, simulate_noise


def test_untapered_power_equals_periodogram_over_reference(device):
    x = generate_white_noise(2, 1001)
    f, expected = scipy.signal.periodogram(x, 10)
    power = th.whiten(x, 10, psd=lambda f: 1 + f, taper=False, device=device)
    assert power.frequencies.cpu().numpy() == pytest.approx(f[1:])
    assert power.values.cpu().numpy() == pytest.approx(2 * expected[:, 1:] / (1 + f[1:]))


@pytest.mark.parametrize(
    "settings", [{}, {"taper": False}, {"psd": 3.0}, {"segment_duration": 6e4}]
)
def test_white_noise_psd_is_correctly_scaled(settings, device):
    x = generate_white_noise(100_003) * np.sqrt(10 / (2 * 15))
    table = th.characterize(x, 1 / 15, bins=1, device=device, **settings).table
    assert [table["psd"].item(), table["mean_psd"].item()] == pytest.approx([10, 10], rel=0.02)


def test_band_edges_are_inclusive_despite_rounding():
    power = th.whiten(generate_white_noise(1000), 100, band=(5.1, 20.3))
    assert (power.frequencies[[0, -1]] / 0.1).tolist() == pytest.approx([51, 203])


@pytest.mark.parametrize("name", ["red", "LISA", "LIGO with roll-off"])
def test_power_is_chi_squared_with_true_psd(name):
    x = simulate_noise(SHAPES[name], 8192, 40, torch.Generator().manual_seed(0))
    power = th.whiten(x, SAMPLE_RATE, psd=SHAPES[name])
    for band in (slice(20, 200), slice(200, None)):
        r = power.values[:, band][power.mask[:, band]]
        assert abs(r.mean() / 2 - 1) < 4.5 / len(r) ** 0.5
        assert r.max() < 40
    assert power.mask.double().mean() > 0.98


def test_excluded_bands_are_omitted_from_every_column():
    x = generate_white_noise(16384) + 3 * np.sin(2 * np.pi * 0.2 * np.arange(16384))
    table = th.characterize(x, 1, bins=[0.1, 0.3, 0.31], exclude=[(0.195, 0.205), (0.3, 0.4)]).table
    assert table["verdict"].values.tolist() == ["gaussian", "unresolved"]
    assert "request" in table["reason"][1].item()
    assert table["n"][0] == pytest.approx(0.19 * 16384, abs=5)
    assert table["mean_psd"][0] == pytest.approx(2, rel=0.08)
