import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from synthetic_series import generate_white_noise

from torchhyp.numerics.fft import rfft_
from torchhyp.spectra.fourier import choose_fft_length


@given(st.integers(128, 10**7))
def test_fft_length_has_small_factors_and_little_padding(sample_count):
    length = cofactor = choose_fft_length(sample_count)
    for prime in (2, 3, 5, 7, 11, 13):
        while cofactor % prime == 0:
            cofactor //= prime
    assert (cofactor, length % 2) == (1, 0)
    assert sample_count <= length <= 1.08 * sample_count


@pytest.mark.parametrize(
    "length", [2**21, 1472 * 1473, 1500 * 1401, 1451 * 1453, 1450 * 1453, 2 * 1_048_583]
)
def test_long_fft_matches_numpy(length):
    x = generate_white_noise(2, length, seed=length)
    assert np.abs(rfft_(torch.tensor(x)).numpy() - np.fft.rfft(x)).max() < 1e-13 * length**0.5
