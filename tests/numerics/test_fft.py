import numpy as np
import pytest
import torch

from torchhyp.numerics import fft


@pytest.mark.parametrize("length", [64 * 64, 65 * 67, 65 * 70, 96 * 97, 128 * 131, 4099])
def test_four_step_transform_matches_numpy(length, monkeypatch):
    """The lengths cover even and odd factors, partial blocks and a prime."""
    monkeypatch.setattr(fft, "_MIN_LENGTH", 1)
    series = np.random.default_rng(length).normal(size=(2, length))
    actual = fft.rfft_(torch.tensor(series))
    np.testing.assert_allclose(actual, np.fft.rfft(series), rtol=0, atol=1e-13 * length**0.5)
