import math

import numpy as np
import pytest
import torch
from scipy import signal

from torchhyp.numerics.inpainting import HoleProjection
from torchhyp.numerics.time_frequency import TimeBasis, TimeWindow, WaveletBasis
from torchhyp.numerics.transient_rotation import build_transient_rotation

CPU = torch.device("cpu")


def draw_band(*shape):
    return torch.randn(shape, dtype=torch.cdouble, generator=torch.Generator().manual_seed(0))


def build_impulse(count, fraction, first_index=0):
    return torch.exp(-2j * math.pi * fraction * (first_index + torch.arange(count).double()))


def assert_orthogonal(linear_map, count):
    identity = torch.eye(count, dtype=torch.cdouble)
    matrix = torch.view_as_real(linear_map(torch.cat([identity, 1j * identity]))).flatten(1)
    torch.testing.assert_close(matrix @ matrix.T, torch.eye(2 * count).double())


@pytest.mark.parametrize(
    ("first_index", "band_sizes"),
    [(1, [1]), (1, [33]), (1, [301]), (80, [211]), (82_230, [464]), (8, [2, 97, 1, 150])],
)
def test_bases_are_orthogonal(first_index, band_sizes):
    assert_orthogonal(WaveletBasis.from_bands(first_index, band_sizes, CPU), sum(band_sizes))
    assert_orthogonal(TimeBasis(tuple(band_sizes)), sum(band_sizes))


def test_wavelets_localize_an_impulse_in_every_inner_subband():
    basis = WaveletBasis.from_bands(80, [4000], CPU)
    power = basis(build_impulse(4000, 0.3137, 80)).abs().square()
    for subband in power.split(basis.time_basis.sizes)[2:-2]:
        distance = (torch.arange(len(subband)) + 0.5 - 0.3137 * len(subband)).abs()
        assert subband[distance > 5].sum() < 1e-3 * subband.sum()


def test_window_matches_multiplication_in_time():
    window, band = signal.windows.tukey(1000, 0.3), draw_band(200)
    series = np.fft.irfft(np.pad(band, (100, 0)), 1000)
    actual = TimeWindow.from_samples(torch.tensor(window), 200)(band)
    np.testing.assert_allclose(actual, np.fft.rfft(series * window)[100:300], atol=1e-3)


def test_inpainting_matches_least_squares_with_different_holes_in_each_row():
    band, whitening = draw_band(3, 2, 60), 0.1 + draw_band(2, 60).abs() * (1 + 1j)
    is_hole = torch.zeros(2, 90, dtype=torch.bool)
    is_hole[0, 10:15] = is_hole[0, 50:53] = is_hole[1, 70:72] = True
    actual = HoleProjection.from_mask(whitening, is_hole)(band)
    for row in range(2):
        impulses = torch.stack(
            [build_impulse(60, i / 90) for i in is_hole[row].nonzero().flatten().tolist()]
        )
        design = (whitening[row] * impulses).T
        expected = band[:, row] - (design @ torch.linalg.lstsq(design, band[:, row].T).solution).T
        torch.testing.assert_close(actual[:, row], expected, atol=1e-5, rtol=0)


def test_rotation_is_orthogonal_and_removes_ringing_of_loud_transient():
    count, index = 400, torch.arange(400).double()
    whitening = (1 + 1e3 / (1 + (index - 150) ** 4)).rsqrt().expand(2, -1)
    glitch = 300 * torch.exp(-((index - 180) / 60).square()) * build_impulse(count, 0.4)
    whitened = draw_band(2, count) + torch.stack([glitch, 0 * glitch]) * whitening
    rotation = build_transient_rotation(whitened, whitening, 50)
    assert_orthogonal(lambda band: rotation(band[:, None].expand(-1, 2, -1))[:, 0], count)
    torch.testing.assert_close(rotation(whitened)[1], whitened[1])
    before, after = (
        torch.fft.ifft(x[0], norm="ortho")[(index - 160).abs() > 12].abs().square().mean()
        for x in (whitened, rotation(whitened))
    )
    assert after - 1 < (before - 1) / 50
    assert build_transient_rotation(whitened[1], whitening[1], 50) is None
