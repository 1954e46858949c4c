"""The slowly varying part of LISA's response to a nearly monochromatic binary."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..io.tdi import AET_FROM_XYZ
from ..tensors import iter_chunks
from .constants import ARM_LENGTH, LIGHT_SPEED
from .noise import compute_arm_phase
from .orbits import Constellation

# X ∝ (y₁₃ − y₁₂) + D·(y₃₁ − y₂₁): the links into a spacecraft, then those out of it, delayed.
_IDENTITY, _NEXT, _PREVIOUS = (np.roll(np.eye(3), shift, 1) for shift in (0, 1, -1))
_INCOMING, _OUTGOING = np.hstack([-_IDENTITY, _IDENTITY]), np.hstack([_PREVIOUS, -_NEXT])
_MICHELSON = np.concatenate([AET_FROM_XYZ @ _INCOMING, AET_FROM_XYZ @ _OUTGOING])


class SourceTerms(NamedTuple):
    """The time-independent terms of each binary's response, ``[source, ...]``."""

    frequency: Tensor  # [source, 1], at time zero
    frequency_offset: Tensor  # from the carrier
    drift: Tensor
    phase: Tensor
    direction: Tensor  # [source, 3], of propagation
    real_strain: Tensor  # [source, 9], the tensor a₊e₊ + aₓeₓ
    imaginary_strain: Tensor

    @classmethod
    def from_parameters(cls, parameters: Tensor, carrier: Tensor | float) -> "SourceTerms":
        """Compute the terms from ``parameters[8, source]``, ordered as in `galactic_binary`."""
        amplitude, f0, fdot, phi0, cos_iota, psi, longitude, latitude = parameters
        cos_l, sin_l = longitude.cos(), longitude.sin()
        cos_b, sin_b = latitude.cos(), latitude.sin()
        direction = -torch.stack([cos_b * cos_l, cos_b * sin_l, sin_b])
        u = torch.stack([sin_l, -cos_l, torch.zeros_like(cos_l)])
        v = torch.stack([-sin_b * cos_l, -sin_b * sin_l, cos_b])
        cos_psi, sin_psi = psi.cos(), psi.sin()
        p, q = cos_psi * u + sin_psi * v, cos_psi * v - sin_psi * u  # polarization axes
        plus, cross = p[:, None] * p - q[:, None] * q, p[:, None] * q + q[:, None] * p
        return cls(
            f0[:, None],
            (f0 - carrier)[:, None],
            fdot[:, None],
            phi0[:, None],
            direction.T,
            (-amplitude * (1 + cos_iota**2) * plus).flatten(0, 1).T,
            (2 * amplitude * cos_iota * cross).flatten(0, 1).T,
        )

    def select_rows(self, rows: slice, dtype: torch.dtype) -> "SourceTerms":
        return SourceTerms(*(values[rows].to(dtype) for values in self))


def compute_envelope(
    sources: SourceTerms, geometry: Constellation, generation: int = 1
) -> tuple[Tensor, Tensor]:
    """Return the real and imaginary parts of s(t) in A, E and T, each ``[3, source, time]``.

    The data are Re[s(t)·exp(2πi·carrier·t)]. Everything that depends on the sky is a matrix
    product, and the rest is real arithmetic, which torch vectorises far better than complex.
    """
    f0, frequency_offset, drift, phase, direction, *_ = sources
    time, half_phase_per_hz = geometry.times, math.pi * ARM_LENGTH / LIGHT_SPEED
    # x is the delay of one arm, as a phase.
    x = torch.addcmul(2 * half_phase_per_hz * f0, 2 * half_phase_per_hz * drift, time)

    delay = _project_vectors(direction, geometry.positions)
    retarded_time = time - delay
    half_x = torch.addcmul(half_phase_per_hz * f0, half_phase_per_hz * drift, retarded_time)
    # −i(1 − D²) = 2 sin x·exp(−ix), and the second generation adds 2i sin 2x·exp(−2ix).
    sin_x = x.sin()
    gain, common_phase = 2 * sin_x, torch.addcmul(-phase, 2 * math.pi * frequency_offset, time) - x
    if generation == 2:
        gain, common_phase = 2 * gain * (2 * x).sin(), common_phase + (math.pi / 2 - 2 * x)
    arrival_phase = torch.addcmul(common_phase, -2 * math.pi * f0, delay)
    arrival_phase = torch.addcmul(arrival_phase, math.pi * drift * retarded_time, retarded_time)

    # The response to a wave parallel to an arm is zero, but would evaluate to 0/0.
    obliquity = (1 - _project_vectors(direction, geometry.links)).clamp(min=1e-12)
    theta = half_x * obliquity.unflatten(0, (2, 3))
    magnitude, angle = theta.sin().flatten(0, 1) / obliquity, (arrival_phase - theta).flatten(0, 1)
    links = _multiply_complex(
        _project_strain(sources, geometry.dyads), (magnitude * angle.cos(), magnitude * angle.sin())
    )

    michelson = time.new_tensor(_MICHELSON)
    real, imaginary = ((michelson @ values.flatten(1)).view(2, 3, *x.shape) for values in links)
    delayed = _multiply_complex((real[1], imaginary[1]), (gain * x.cos(), -gain * sin_x))
    return torch.addcmul(delayed[0], gain, real[0]), torch.addcmul(delayed[1], gain, imaginary[0])


def iter_envelope_chunks(
    source_count: int, time_count: int, device: torch.device
) -> Iterator[slice]:
    """Yield slices of sources whose envelopes of ``time_count`` samples fit the cache."""
    return iter_chunks(source_count, 32 * time_count, device, retain_heap=True)


def compute_long_wavelength_power(sources: SourceTerms, geometry: Constellation) -> Tensor:
    """Return |s(t)|² summed over A and E, ``[source, time]``, in the long-wavelength limit.

    It needs no trigonometry in time. It is 0.25% too high at 1 mHz, and that grows as f².
    """
    michelson = geometry.times.new_tensor(_MICHELSON[:2] + _MICHELSON[3:5])
    antennas = torch.einsum("cl,lkt->ckt", michelson, geometry.dyads)
    real, imaginary = _project_strain(sources, antennas)
    x = compute_arm_phase(sources.frequency)
    return torch.addcmul(real * real, imaginary, imaginary).sum(0) * (x * x.sin()) ** 2


def _project_vectors(vectors: Tensor, basis: Tensor) -> Tensor:
    """Project ``vectors[source, k]`` on ``basis[item, k, time]``: ``[item, source, time]``."""
    return torch.bmm(vectors.expand(len(basis), -1, -1), basis)


def _project_strain(sources: SourceTerms, basis: Tensor) -> tuple[Tensor, Tensor]:
    real = _project_vectors(sources.real_strain, basis)
    return real, _project_vectors(sources.imaginary_strain, basis)


def _multiply_complex(a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Multiply complex numbers given as (real, imaginary) pairs."""
    return torch.addcmul(a[0] * b[0], a[1], b[1], value=-1), torch.addcmul(a[0] * b[1], a[1], b[0])
