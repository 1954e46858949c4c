import json
import math
from pathlib import Path

import pytest
import torch

import torchhyp as th
from torchhyp.lisa import galactic_binary

REFERENCES = json.loads((Path(__file__).parents[1] / "data" / "binaries.json").read_text())
SOURCE, YEAR = REFERENCES[0]["parameters"], REFERENCES[0]["duration"]


def compute_relative_error(a, b):
    return ((a - b).norm() / b.norm()).item()


@pytest.mark.parametrize("source", REFERENCES, ids=lambda source: source["name"])
def test_waveform_and_snr_match_reference(source, device):
    parameters = torch.tensor(source["parameters"], dtype=torch.float64, device=device)
    aet, k_start = galactic_binary(*parameters, duration=source["duration"], n=source["n"])
    assert (k_start.item(), aet.device.type) == (source["k_start"], device.type)
    for actual, name in zip(aet, "AE", strict=False):
        parts = (parameters.new_tensor(source[f"{name}_{part}"]) for part in ("re", "im"))
        assert compute_relative_error(actual, torch.complex(*parts)) < 1e-8
    f = (k_start + torch.arange(source["n"], device=device)).double() / source["duration"]
    snr = (4 / source["duration"] * aet[:2].abs() ** 2 / th.lisa.noise_psd(f)).sum().sqrt()
    assert snr.item() == pytest.approx(source["snr"], rel=1e-8)


@pytest.mark.parametrize("generation", [1, 2])
def test_gradients_match_finite_differences(generation, device):
    center = torch.tensor(SOURCE, dtype=torch.float64, device=device)
    scale = center.new_tensor([1e-22, 1e-8, 1e-15, 1, 1, 1, 1, 1])

    def compute_waveform(step):
        parameters = center + scale * step
        return 1e17 * galactic_binary(*parameters, duration=YEAR, n=8, generation=generation)[0]

    step = torch.zeros_like(center, requires_grad=True)
    assert torch.autograd.gradcheck(compute_waveform, step, eps=1e-4, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(compute_waveform, step, eps=1e-4, fast_mode=True, atol=1e-4)
    jacobian = torch.func.jacfwd(lambda x: torch.view_as_real(compute_waveform(x)))(step)
    assert (jacobian.flatten(0, -2).norm(dim=0) > 0.1).all()


@pytest.mark.parametrize("differentiable", [False, True])
def test_batch_matches_individual_waveforms(differentiable, device):
    f0 = torch.linspace(1e-3, 9e-3, 150, dtype=torch.float64, device=device)
    latitude = f0.new_tensor([[-1.0], [0.3], [math.pi / 2]]).requires_grad_(differentiable)
    aet, k_start = galactic_binary(1e-22, f0, *SOURCE[2:7], latitude, duration=YEAR, n=128)
    assert (aet.shape, k_start.shape) == ((3, 150, 3, 128), (3, 150))
    assert aet.requires_grad == differentiable
    for i, j in [(0, 0), (1, 77), (2, 149)]:
        expected, _ = galactic_binary(
            1e-22, f0[j], *SOURCE[2:7], latitude[i, 0], duration=YEAR, n=128
        )
        assert compute_relative_error(aet[i, j], expected) < 1e-12


def test_empty_batch_and_nan_element():
    assert galactic_binary(1e-22, [], *SOURCE[2:], duration=YEAR, n=8)[0].shape == (0, 3, 8)
    aet, _ = galactic_binary([math.nan, 1e-22], *SOURCE[1:], duration=YEAR, n=8)
    assert aet[0].isnan().all()
    assert aet[1].isfinite().all()


def test_fixed_k_start_shifts_waveform():
    centered, k_start = galactic_binary(*SOURCE, duration=YEAR, n=256)
    shifted, k = galactic_binary(*SOURCE, duration=YEAR, n=256, k_start=k_start - 7)
    assert k == k_start - 7
    assert compute_relative_error(shifted, centered.roll(7, -1)) < 1e-9


def test_second_generation_adds_four_arm_delay():
    first, second = (galactic_binary(*SOURCE, duration=YEAR, n=64, generation=g)[0] for g in (1, 2))
    delay = torch.tensor(-2j * math.pi * SOURCE[1] * 2.5e9 / 299792458).exp()
    assert compute_relative_error(second, first * (1 - delay**4)) < 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 63}, "even"),
        ({"n": 64.0}, "integer"),
        ({"duration": 0}, "duration"),
        ({"generation": 3}, "generation"),
        ({"k_start": 1.5}, "integer"),
        ({"k_start": [1, 2]}, "shape"),
    ],
)
def test_invalid_settings_raise_input_error(options, message):
    with pytest.raises(th.InputError, match=message):
        galactic_binary(*SOURCE, **{"duration": YEAR, "n": 64} | options)


def test_incompatible_shapes_raise_input_error():
    with pytest.raises(th.InputError, match=r"\(2,\), \(3,\)"):
        galactic_binary([1, 2], [1, 2, 3], *SOURCE[2:], duration=YEAR, n=64)
