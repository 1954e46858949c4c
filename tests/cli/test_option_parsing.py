"""The reference spectrum that `--psd lisa` gives each channel."""

import pytest
import torch

import torchhyp as th
from torchhyp.cli.option_parsing import load_reference_spectra

FREQUENCIES = torch.tensor([1e-3, 2e-2], dtype=torch.float64)


@pytest.mark.parametrize(
    ("option", "channel", "letter", "generation"),
    [
        ("lisa", "clean/tdi/T", "T", 1),
        ("lisa", "T2", "T", 2),
        ("lisa", "tdis/X2", "X", 2),
        ("lisa", "t", "T", 1),
        ("lisa", "tdi_x_2", "X", 2),
        ("lisa", "T_noise", "T", 1),
        ("lisa", "h_t", "A", 1),
        ("lisa", "X/strain", "A", 1),
        ("lisa2", "obs/tdi/X", "X", 2),
        ("lisa-t", "X2", "T", 2),
    ],
)
def test_channel_name_selects_lisa_spectrum(option, channel, letter, generation):
    actual = load_reference_spectra(option, None, (), [channel], False)["psd"](FREQUENCIES)
    assert torch.equal(actual, th.lisa.noise_psd(FREQUENCIES, letter, generation=generation))


def test_joint_xyz_channels_get_their_cross_spectrum():
    actual = load_reference_spectra("lisa", None, (), ["X2", "Y2"], True)["csd"](FREQUENCIES)
    assert torch.equal(actual, th.lisa.noise_csd(FREQUENCIES, "XY", generation=2))
    with pytest.raises(th.InputError, match="one generation"):
        load_reference_spectra("lisa", None, (), ["X2", "Y"], True)
    with pytest.raises(th.InputError, match="single link"):
        load_reference_spectra("lisa", None, (), ["eta_12"], False)
