"""Spacecraft positions, to first order in the orbital eccentricity."""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .constants import ARM_LENGTH, ASTRONOMICAL_UNIT, LIGHT_SPEED, SOLAR_GM

_ANGULAR_VELOCITY = math.sqrt(SOLAR_GM / ASTRONOMICAL_UNIT**3)
ORBITAL_PERIOD = 2 * math.pi / _ANGULAR_VELOCITY
_ECCENTRICITY = ARM_LENGTH / (2 * math.sqrt(3) * ASTRONOMICAL_UNIT)


class Constellation(NamedTuple):
    """The constellation's geometry at evenly spaced times, in the ecliptic frame.

    Links 0 to 2 reach spacecraft i from i + 1, and links 3 to 5 reach it from i − 1.
    """

    times: Tensor  # [time], in seconds
    positions: Tensor  # [spacecraft, 3, time], in light seconds
    links: Tensor  # [link, 3, time], unit vectors n along the light's path
    dyads: Tensor  # [link, 9, time], n ⊗ n

    @classmethod
    def from_time_grid(
        cls, start: float, span: float, count: int, device: torch.device, dtype: torch.dtype
    ) -> "Constellation":
        """Evaluate the geometry at ``count`` times from ``start``, ``span / count`` apart."""
        arrays = (_compute_cached_geometry if count <= 4096 else _compute_geometry)(
            start, span, count
        )
        return cls(*(torch.tensor(array, dtype=dtype, device=device) for array in arrays))


def _compute_geometry(start: float, span: float, count: int) -> tuple[np.ndarray, ...]:
    times = start + np.arange(count) * (span / count)
    orbital_phase, spacecraft_phase = (
        _ANGULAR_VELOCITY * times,
        2 * np.pi * np.arange(3)[:, None] / 3,
    )
    x = np.cos(orbital_phase) + _ECCENTRICITY / 2 * (
        np.cos(2 * orbital_phase - spacecraft_phase) - 3 * np.cos(spacecraft_phase)
    )
    y = np.sin(orbital_phase) + _ECCENTRICITY / 2 * (
        np.sin(2 * orbital_phase - spacecraft_phase) - 3 * np.sin(spacecraft_phase)
    )
    z = -math.sqrt(3) * _ECCENTRICITY * np.cos(orbital_phase - spacecraft_phase)
    positions = ASTRONOMICAL_UNIT * np.stack([x, y, z], 1)
    links = (
        np.concatenate([positions - np.roll(positions, shift, 0) for shift in (-1, 1)]) / ARM_LENGTH
    )
    dyads = (links[:, :, None] * links[:, None]).reshape(6, 9, count)
    return times, positions / LIGHT_SPEED, links, dyads


# The cache holds arrays, because a tensor retains the autograd mode in which it was created.
_compute_cached_geometry = functools.lru_cache(16)(_compute_geometry)
