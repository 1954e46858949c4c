import pytest
import torch
from lisa_helpers import assert_relatively_close

import torchhyp as th
from torchhyp import lisa

# From lisaanalysistools and legwork: S_X, S_A, S_T, S_n, h²Ω_n and the four-year confusion.
REFERENCE_SPECTRA = {
    1e-4: (7.6458e-42, 1.1469e-41, 9.5418e-49, 2.1135e-33, 2.6481e-09, 2.4332e-35),
    1e-3: (5.8966e-43, 8.8444e-43, 1.0168e-46, 1.6341e-38, 2.0475e-11, 6.5359e-38),
    2.61301e-3: (7.2432e-43, 1.0852e-42, 2.5481e-45, 4.3702e-40, 9.7693e-12, 1.4935e-40),
    3e-3: (8.7080e-43, 1.3036e-42, 5.1839e-45, 3.0406e-40, 1.0287e-11, 2.1510e-41),
    1e-2: (4.0871e-41, 5.8641e-41, 5.3314e-42, 1.4432e-40, 1.8082e-10, 1.9843e-58),
}


def test_spectra_match_reference_table(device):
    f = torch.tensor(list(REFERENCE_SPECTRA), dtype=torch.float64, device=device)
    columns = [lisa.noise_psd(f, name) for name in "XAT"]
    columns += [lisa.sensitivity(f), lisa.omega_sensitivity(f), lisa.confusion_psd(f, None)]
    assert_relatively_close(torch.stack(columns, -1), list(REFERENCE_SPECTRA.values()), 1e-4)
    assert_relatively_close(
        lisa.phase_transition(f[[1, 3, 4]]), [2.0226e-11, 1.0107e-10, 1.1579e-11], 1e-4
    )


@pytest.mark.parametrize("generation", [1, 2])
def test_aet_diagonalizes_xyz_csd(generation, device):
    f = torch.logspace(-3.5, -0.5, 30, dtype=torch.float64, device=device)
    rotation = f.new_tensor([[-1, 0, 1], [1, -2, 1], [1, 1, 1]])
    rotation /= rotation.norm(dim=1, keepdim=True)
    rotated = rotation @ lisa.noise_csd(f, generation=generation) @ rotation.T
    expected = lisa.noise_csd(f, "AET", generation=generation)
    scale = expected.diagonal(dim1=-2, dim2=-1).rsqrt()
    assert ((rotated - expected) * scale[..., None] * scale[:, None]).abs().max() < 1e-8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lisa.noise_psd(1e-3, "AE"), "channel"),
        (lambda: lisa.noise_csd(1e-3, "AX"), "subset of AET"),
        (lambda: lisa.confusion_psd(1e-3, duration=-1), "duration"),
        (lambda: lisa.confusion_psd(1e-3, smoothing="mode"), "one of median, mean"),
        (lambda: lisa.instrument_noise(10.5), "an integer"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(th.InputError, match=message):
        call()


@pytest.mark.parametrize(
    "spectrum", ["noise_psd", "noise_csd", "omega_sensitivity", "confusion_psd", "phase_transition"]
)
def test_chunked_evaluation_matches_unchunked(spectrum, device):
    spectrum = getattr(th.lisa, spectrum)
    f = torch.linspace(1e-4, 1e-2, 200_003, dtype=torch.float64, device=device)
    torch.testing.assert_close(spectrum(f)[::2020], spectrum(f[::2020]), atol=0, rtol=1e-12)


def test_noise_levels_scale_psd_and_keep_gradient():
    f = torch.linspace(1e-4, 1e-2, 70_000, dtype=torch.float64)
    x, omega, c = 2 * torch.pi * f * 2.5e9 / 299_792_458, 2 * torch.pi * f, 299_792_458
    optical = 16 * x.sin() ** 2 * (1 + (2e-3 / f) ** 4) * (omega / c) ** 2
    level = torch.tensor([[1e-11], [3e-11]], dtype=torch.float64, requires_grad=True)
    psd = th.lisa.noise_psd(f, "X", acceleration=0, metrology=level)
    torch.testing.assert_close(psd, level**2 * optical, atol=0, rtol=1e-12)
    torch.testing.assert_close(torch.autograd.grad(psd.log().mean(), level)[0], 1 / level)
    doubled = th.lisa.noise_psd(f, acceleration=6e-15, metrology=30e-12)
    torch.testing.assert_close(doubled, 4 * th.lisa.noise_psd(f), atol=0, rtol=1e-12)
