import math

import pytest
import scipy.signal
import scipy.stats
import torch
from lisa_helpers import assert_relatively_close

import torchhyp as th


def test_fourier_noise_matches_colored_noise(device):
    options = {"batch_shape": [2000], "generator": torch.Generator(device).manual_seed(0)}
    f = torch.arange(1, 9, device=device) / 32
    direct = th.fourier_noise(lambda f: 1 + 9 * f, f, 32.0, **options)
    series = th.colored_noise(lambda f: 1 + 9 * f, 16, 0.5, periodic=True, **options)
    for coefficients in (direct, 2 * torch.fft.rfft(series)[:, 1:]):
        assert_relatively_close(
            2 / 32 * coefficients.abs().square().mean(0), 1 + 9 * f, 5 * math.sqrt(2 / 2000)
        )
    assert_relatively_close(direct.real.var(0), direct.imag.var(0), 5 * math.sqrt(4 / 2000))


def test_tabulated_psd_is_zero_out_of_range(device):
    generator, table = torch.Generator(device).manual_seed(0), ([2.0, 8.0], [4.0, 0.25])
    x = th.colored_noise(table, 2**16, 32.0, periodic=True, generator=generator).cpu()
    f, psd = scipy.signal.periodogram(x, 32.0)
    assert psd[(f < 2) | (f > 8)].max() < 1e-20
    for low in (2, 6):
        ratio = (psd * f**2 / 16)[(f >= low) & (f < low + 2)]
        assert ratio.mean() == pytest.approx(1, abs=4 / math.sqrt(len(ratio)))


def compute_covariance(psd, lags, period):
    """Sum the cosines of a series of this ``period`` in samples, at a sample rate of 1 Hz."""
    f = torch.arange(1, period // 2 + 1, dtype=torch.float64) / period
    weights = psd(f) / period
    weights[-1] /= 2
    return torch.cos(2 * math.pi * lags[..., None] * f) @ weights


@pytest.mark.parametrize(
    "psd",
    [
        lambda f: 2 + 0 * f,
        lambda f: 1 / f,
        lambda f: 1 / (1e-4 + f**2) ** 2,
        lambda f: f**-4.0,
        lambda f: torch.exp(-(((f - 0.055) / 0.02) ** 2)),
        lambda f: 1e-3 + 1e-4 / (1e-7 + (f - 0.2) ** 2),
    ],
    ids=["white", "pink", "red", "steep", "at the split", "narrow line"],
)
def test_colored_noise_has_covariance_of_longer_series(psd, generator):
    count = 4000
    x = th.colored_noise(psd, 1024, 1.0, batch_shape=[count], generator=generator).cpu()
    indices = torch.tensor([0, 1, 3, 9, 300, 700, 1000, 1022, 1023])
    expected = compute_covariance(psd, indices[:, None] - indices, 4 * 1152)
    # Differences weigh the high frequencies, which the covariance of a steep spectrum hides.
    for matrix in (torch.eye(9).double(), torch.eye(9).double().diff(dim=0)):
        values, covariance = x[:, indices] @ matrix.T, matrix @ expected @ matrix.T
        scale = covariance.diagonal().sqrt()
        error = (values.T @ values / count - covariance) / scale[:, None] / scale
        assert error.abs().max() < 4 * math.sqrt(2 / count)


def test_colored_noise_follows_spectrum_over_twenty_decades(generator):
    def compute_psd(f):
        return torch.stack([f**-8.0, 3 * f**-6.0])

    x = th.colored_noise(compute_psd, 4099, 1.0, batch_shape=[200, 2], generator=generator).cpu()
    f, psd = scipy.signal.periodogram(x.diff(n=4), 1.0, "hann")
    f, psd = torch.tensor(f[8:-1]), torch.tensor(psd[..., 8:-1])
    ratio = psd.mean(0) / (compute_psd(f) * (2 * torch.sin(math.pi * f)) ** 8)
    for band in ratio.split(40, -1):
        assert_relatively_close(
            band.mean(-1), torch.ones(2), 4.5 * math.sqrt(2 / 200 / band.shape[-1])
        )


def test_psd_forms_give_identical_noise():
    f = torch.arange(1.0, 9)
    first, *others = (
        th.fourier_noise(psd, f, 1.0, generator=torch.Generator().manual_seed(0))
        for psd in (lambda f: 3 + 0 * f, 3, ([1, 8], [3, 3]), [3.0] * 8, 3 + 0 * f.numpy())
    )
    for other in others:
        torch.testing.assert_close(other, first)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: th.colored_noise(lambda f: -f, 10, 1.0), "non-negative"),
        (lambda: th.fourier_noise(lambda f: [1, 2], [1, 2, 3], 1.0), "shape"),
    ],
)
def test_invalid_psd_raises_input_error(call, message):
    with pytest.raises(th.InputError, match=message):
        call()
