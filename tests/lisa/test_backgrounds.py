import math

import pytest
import torch
from lisa_helpers import assert_relatively_close

from torchhyp import lisa


def test_signal_to_noise_ratio_is_independent_of_generation():
    f = torch.linspace(1e-3, 5e-3, 9)
    first, second = (
        lisa.confusion_psd(f, generation=g) / lisa.noise_psd(f, generation=g) for g in (1, 2)
    )
    assert_relatively_close(first, second, 1e-12)
    assert_relatively_close(lisa.confusion_psd(f, "X") * 1.5, lisa.confusion_psd(f, "E"), 1e-12)


def test_phase_transition_is_batched_and_differentiable():
    sound = torch.tensor([[1.0], [2.0]], dtype=torch.float64, requires_grad=True)
    at_peak = lisa.phase_transition([3e-3], sound=sound, turbulence=0)
    assert_relatively_close(at_peak, sound, 1e-12)
    assert_relatively_close(torch.autograd.grad(at_peak.sum(), sound)[0], [[1], [1]], 1e-12)


@pytest.mark.parametrize("generation", [1, 2])
def test_omega_converts_to_psd_of_each_channel(generation):
    f = torch.tensor([1e-4, 1e-3, 1e-2], dtype=torch.float64)
    omega = lisa.omega_sensitivity(f)
    a, e, t, x = (lisa.convert_omega_to_psd(f, omega, c, generation=generation) for c in "AETX")
    assert_relatively_close(a, lisa.noise_psd(f, generation=generation), 1e-12)
    assert_relatively_close(torch.stack([e, 1.5 * x]), a.expand(2, -1), 1e-12)
    assert not t.any()


def test_omega_conversion_has_long_wavelength_limit():
    """A 60° Michelson has the response 3/10, times the TDI factor 16·x²·sin²x."""
    f, hubble_constant = 1e-4, 3.240779e-18
    x = 2 * math.pi * f * 2.5e9 / 299_792_458
    strain = 3 * hubble_constant**2 * 1e-12 / (4 * math.pi**2 * f**3)
    expected = 0.3 * 16 * x**2 * math.sin(x) ** 2 * strain
    assert lisa.convert_omega_to_psd(f, 1e-12, "X").item() / expected == pytest.approx(1, abs=1e-3)
