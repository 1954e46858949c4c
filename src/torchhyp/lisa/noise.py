"""LISA's instrument noise, for equal arms and the mission's science requirements."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..errors import build_parameter_error
from .constants import ARM_LENGTH, KILOPARSEC, LIGHT_SPEED
from .evaluation import chunk_frequencies

_HUBBLE_CONSTANT = 100 / KILOPARSEC  # 100 km/s/Mpc
_ACCELERATION, _METROLOGY = 3e-15, 15e-12
_LONG_WAVELENGTH_RESPONSE = {"A": 6, "E": 6, "T": 0, "X": 4, "Y": 4, "Z": 4}


@chunk_frequencies
def noise_psd(
    f: Any,
    channel: str = "A",
    *,
    generation: int = 1,
    acceleration: float | Tensor = _ACCELERATION,
    metrology: float | Tensor = _METROLOGY,
) -> Tensor:
    """The one-sided PSD of a TDI channel, in fractional frequency squared per Hz.

    Args:
        f: Frequencies in Hz. The model has no value at zero, and gives NaN there.
        channel: One of A, E, T, X, Y and Z.
        generation: The TDI generation, 1 or 2.
        acceleration, metrology: The noise of a test mass in m/s²/√Hz, and of the optical
            measurement in m/√Hz. Tensors broadcast with ``f`` and keep their gradients.

    Example:
        >>> f"{noise_psd(1e-3):.4e}"
        '8.8444e-43'
    """
    return InstrumentTerms(f, generation).compute_noise_psd(channel, acceleration, metrology)


@chunk_frequencies
def noise_csd(f: Any, channels: str = "XYZ", *, generation: int = 1) -> Tensor:
    """The cross-spectral matrix of TDI channels, ``[..., channel, channel]``.

    With equal arms it is real, and that of A, E and T is diagonal.

    Args:
        f: Frequencies in Hz.
        channels: A subset of ``"XYZ"`` or of ``"AET"``.
        generation: The TDI generation, 1 or 2.

    Example:
        >>> matrix = noise_csd(1e-4)
        >>> round((matrix[0, 1] / matrix[0, 0]).item(), 3)
        -0.5
    """
    names = validate_channels(channels)
    if names[0] in "AET":
        psds = [noise_psd(f, name, generation=generation) for name in names]
        return torch.stack(psds, -1).diag_embed()
    terms = InstrumentTerms(f, generation)
    auto_psd, cross_psd = terms.compute_noise_psd("X"), terms.compute_cross_psd()
    is_diagonal = torch.eye(len(names), dtype=torch.bool, device=f.device)
    return torch.where(is_diagonal, auto_psd[..., None, None], cross_psd[..., None, None])


@chunk_frequencies
def sensitivity(f: Any) -> Tensor:
    """The sky-averaged strain sensitivity of A and E together, as a PSD in 1/Hz.

    Example:
        >>> f"{sensitivity(1e-3):.4e}"
        '1.6341e-38'
    """
    return InstrumentTerms(f).compute_sensitivity()


@chunk_frequencies
def omega_sensitivity(f: Any) -> Tensor:
    """The `sensitivity` as an energy density h²Ω.

    Example:
        >>> f"{omega_sensitivity(1e-3):.4e}"
        '2.0475e-11'
    """
    return InstrumentTerms(f).compute_omega_sensitivity()


class InstrumentTerms:
    """The functions of frequency that the spectra share, each computed once."""

    def __init__(self, f: Tensor, generation: int = 1) -> None:
        validate_generation(generation)
        self.f, self._generation, self._x = f, generation, compute_arm_phase(f)
        # Both are in fractional frequency, for unit noise levels. Fourth powers are slow in torch.
        f2 = f * f
        inverse = f2.reciprocal()
        one, to_frequency = f.new_ones(()), 2 * math.pi / LIGHT_SPEED
        self._optical = f2.add(inverse, alpha=2e-3**4).mul_(to_frequency**2)
        self._test_mass = one.add(inverse, alpha=4e-4**2).mul_(inverse.add(f2, alpha=8e-3**-4))
        self._test_mass /= (2 * math.pi * LIGHT_SPEED) ** 2

    @cached_property
    def _cosine(self) -> Tensor:
        return self._x.cos()

    @cached_property
    def _gain(self) -> Tensor:
        return compute_tdi_gain(self._x, self._generation)

    def compute_noise_psd(
        self,
        channel: str,
        acceleration: float | Tensor = _ACCELERATION,
        metrology: float | Tensor = _METROLOGY,
    ) -> Tensor:
        optical: float | Tensor
        match validate_channel(channel):
            case "X" | "Y" | "Z":
                optical, test_mass = 16, 32 * (1 + self._cosine.square())
            case "A" | "E":
                cosine = self._cosine
                optical, test_mass = 8 * (2 + cosine), 32 * (1 + cosine).addcmul_(cosine, cosine)
            case _:
                half_sine_squared = (self._x / 2).sin().square()
                optical, test_mass = 32 * half_sine_squared, 128 * half_sine_squared.square()
        optical_psd = (self._optical * self._gain).mul_(optical)
        test_mass_psd = test_mass.mul_(self._test_mass).mul_(self._gain)
        return metrology**2 * optical_psd + acceleration**2 * test_mass_psd

    def compute_cross_psd(self) -> Tensor:
        """Return the cross-spectrum of any two of X, Y and Z."""
        links = _METROLOGY**2 * self._optical + 4 * _ACCELERATION**2 * self._test_mass
        return -8 * self._cosine * links * self._gain

    def compute_sensitivity(self) -> Tensor:
        test_mass = (1 + self._cosine.square()) * self._test_mass
        links = (_METROLOGY**2 * self._optical).add_(test_mass, alpha=2 * _ACCELERATION**2)
        return links * (10 / 3 / self._x.square() + 2)

    def compute_omega_sensitivity(self) -> Tensor:
        return 4 * math.pi**2 / (3 * _HUBBLE_CONSTANT**2) * self.f**3 * self.compute_sensitivity()

    def compute_omega_response(self, channel: str) -> Tensor:
        """Return the ratio of a channel's PSD to h²Ω."""
        fraction = _LONG_WAVELENGTH_RESPONSE[validate_channel(channel)] / 6
        return fraction * self.compute_noise_psd("A") / self.compute_omega_sensitivity()

    def compute_strain_response(self, channel: str) -> Tensor:
        """Return the ratio of a channel's PSD to that of the strain, for long wavelengths."""
        return _LONG_WAVELENGTH_RESPONSE[validate_channel(channel)] * self._x.square() * self._gain


def compute_arm_phase(f: Tensor) -> Tensor:
    """Return x = 2πfL/c, the wave's phase advance over the light travel time of one arm."""
    return (2 * math.pi * ARM_LENGTH / LIGHT_SPEED) * f


def compute_tdi_gain(x: Tensor, generation: int) -> Tensor:
    """Return the power gain of TDI, which is common to noise and signal."""
    validate_generation(generation)
    gain = x.sin() ** 2
    return gain * (4 * (2 * x).sin() ** 2) if generation == 2 else gain


def validate_generation(generation: int) -> None:
    if generation not in (1, 2):
        raise build_parameter_error("generation", generation, "1 or 2")


def validate_channel(channel: str) -> str:
    if not isinstance(channel, str) or channel.upper() not in tuple("AETXYZ"):
        raise build_parameter_error("channel", channel, "one of A, E, T, X, Y and Z")
    return channel.upper()


def validate_channels(channels: str) -> str:
    names = "".join(map(validate_channel, channels))
    distinct = set(names)
    if not names or len(distinct) < len(names) or (distinct & set("AET") and distinct & set("XYZ")):
        raise build_parameter_error("channels", names, "a subset of AET or of XYZ, without repeats")
    return names
