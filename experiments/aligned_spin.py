"""IMRPhenomD from lalsuite, as a differentiable torch function, in two detectors."""

import math

import lal
import lalsimulation
import numpy as np
import torch
from torch import Tensor

REFERENCE_FREQUENCY = 100.0  # Hz; amplitudes, phases and times are those of this frequency
_FREQUENCY_STEP = 1.0  # Hz, of the finite difference that gives the group delay
_PARAMETER_STEPS = np.array([1e-5, 1e-6, 1e-6])


def compute_waveform(
    frequencies, chirp_mass, mass_ratio, chi_eff, time, delay, amplitude_h1, amplitude_l1,
    phase_h1, phase_l1,
):  # fmt: skip
    """Return ``[row, detector, frequency]``. Amplitudes are in 1e-23 per Hz.

    With aligned spins and one harmonic, the sky position, distance and orientation give each
    detector only an amplitude, a phase and a time. Both spins equal ``chi_eff``.
    """
    shape = NormalizedShape.apply(torch.stack([chirp_mass, mass_ratio, chi_eff], -1), frequencies)
    times = torch.stack([time, time - delay], -1)[..., None]
    phases = torch.stack([phase_h1, phase_l1], -1)[..., None]
    amplitudes = 1e-23 * torch.stack([amplitude_h1, amplitude_l1], -1)[..., None]
    angle = phases - 2 * math.pi * (frequencies - REFERENCE_FREQUENCY) * times
    return shape[:, None] * torch.complex(amplitudes * angle.cos(), amplitudes * angle.sin())


class NormalizedShape(torch.autograd.Function):
    """The waveform of ``parameters[row, 3]``, with a gradient by finite differences."""

    @staticmethod
    def forward(ctx, parameters: Tensor, frequencies: Tensor) -> Tensor:
        ctx.arguments = parameters.numpy(force=True), frequencies.numpy(force=True)
        ctx.shapes = _generate_shapes(*ctx.arguments)
        return torch.tensor(ctx.shapes, device=parameters.device)

    @staticmethod
    def backward(ctx, gradient: Tensor) -> tuple[Tensor, None]:
        parameters, frequencies = ctx.arguments
        shifted = [_generate_shapes(parameters - x, frequencies) for x in np.diag(_PARAMETER_STEPS)]
        slopes = (ctx.shapes - np.stack(shifted)) / _PARAMETER_STEPS[:, None, None]
        return torch.linalg.vecdot(gradient.new_tensor(slopes), gradient).real.T, None


def _generate_shapes(parameters: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Return waveforms with the value 1, and no group delay, at the reference frequency."""
    grid = lal.CreateREAL8Vector(len(frequencies))
    grid.data = frequencies
    unique, inverse = np.unique(parameters, axis=0, return_inverse=True)
    shapes = np.full((len(unique), len(frequencies)), np.nan, complex)
    for index in np.flatnonzero(np.isfinite(unique).all(-1)):
        chirp_mass, ratio, spin = unique[index]
        mass = lal.MSUN_SI * chirp_mass * (1 + ratio) ** 0.2 / ratio**0.6
        shapes[index] = lalsimulation.SimIMRPhenomDFrequencySequence(
            grid, 0.0, REFERENCE_FREQUENCY, mass, mass * ratio, spin, spin, 1e9 * lal.PC_SI,
            None, lalsimulation.NoNRT_V,
        ).data.data  # fmt: skip
    low, center = np.searchsorted(
        frequencies, [REFERENCE_FREQUENCY - _FREQUENCY_STEP, REFERENCE_FREQUENCY]
    )
    slope = np.angle(shapes[:, [center]] / shapes[:, [low]]) / (
        frequencies[center] - frequencies[low]
    )
    rotation = np.exp(-1j * slope * (frequencies - frequencies[center]))
    return (shapes * rotation / shapes[:, [center]])[inverse]
