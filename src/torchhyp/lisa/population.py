"""A synthetic Milky Way, tuned to the published confusion noise. It is not a prediction."""

import math
import numbers

import torch
from torch import Tensor

from ..errors import build_parameter_error
from ..simulation import get_generator_device
from ..tensors import allocate_buffer, iter_chunks
from .binaries import PARAMETER_NAMES
from .catalog import Catalog
from .constants import KILOPARSEC, LIGHT_SPEED, SOLAR_GM

GALAXY_SIZE = 20_000_000

# dN/df is flat up to the knee, which holds two thirds of the binaries, and then falls as f⁻⁴.
_MIN_FREQUENCY, _KNEE_FREQUENCY, _MAX_FREQUENCY, _FLAT_FRACTION = 1e-4, 3e-4, 2e-2, 2 / 3
_TAIL_NORMALIZATION = 1 - (_KNEE_FREQUENCY / _MAX_FREQUENCY) ** 3
_DISK_FRACTION = 0.75
_DISK_SCALE, _DISK_HEIGHT, _BULGE_SIZE, _SUN_DISTANCE = 2.5, 0.2, 0.5, 8.2  # kpc
_ECLIPTIC_FROM_GALACTIC = (
    (-0.054876, 0.494110, -0.867666),
    (-0.993821, -0.110991, -0.000352),
    (-0.096477, 0.862286, 0.497147),
)


def draw_galaxy(
    count: int = GALAXY_SIZE,
    *,
    band: tuple[float, float] = (_MIN_FREQUENCY, _MAX_FREQUENCY),
    generator: torch.Generator | None = None,
) -> Catalog:
    """Draw binaries in a disk and a bulge, from 0.1 to 20 mHz, on the generator's device.

    Args:
        count: Binaries in the whole Galaxy. Each takes 64 bytes.
        band: Draw only the fraction of them that lies between these frequencies, in Hz.
        generator: The random number generator.

    Example:
        >>> draw_galaxy(band=(5e-3, 2e-2), generator=torch.Generator().manual_seed(0))
        Catalog(1,418 binaries)
    """
    if not isinstance(count, numbers.Real) or not 0 <= count < math.inf or count != int(count):
        raise build_parameter_error("count", count, "a non-negative integer")
    if not 0 <= band[0] < band[1]:
        raise build_parameter_error("band", band, "(low, high) in Hz")
    low, high = map(_compute_frequency_cdf, band)
    like = torch.empty(0, dtype=torch.float64, device=get_generator_device(generator))
    parameters = allocate_buffer(len(PARAMETER_NAMES), round(count * (high - low)), like=like)
    for rows in iter_chunks(parameters.shape[1], 16, like.device):
        row_count = rows.stop - rows.start
        uniform = like.new_empty(9, row_count).uniform_(generator=generator)
        # torch draws normal numbers several times faster in single precision.
        normal = like.float().new_empty(4, row_count).normal_(generator=generator).double()
        f0 = _invert_frequency_cdf(low + (high - low) * uniform[0])
        chirp_mass = (0.22 * (0.4 * normal[0]).exp()).clamp(0.1, 1.2) * (SOLAR_GM / LIGHT_SPEED**3)
        distance, longitude, latitude = _compute_sky_position(uniform[1:6], normal[1:])
        chirp_factor = (math.pi * chirp_mass * f0) ** (5 / 3)
        columns = (
            2 * chirp_factor * LIGHT_SPEED / (math.pi * f0 * distance),
            f0,
            96 / 5 * math.pi * chirp_factor * f0**2,
            2 * math.pi * uniform[6],
            2 * uniform[7] - 1,
            math.pi * uniform[8],
            longitude,
            latitude,
        )
        for parameter, column in zip(parameters, columns, strict=True):
            parameter[rows] = column
    return Catalog.from_parameters(parameters)


def _compute_frequency_cdf(f: float) -> float:
    f = min(max(f, _MIN_FREQUENCY), _MAX_FREQUENCY)
    if f < _KNEE_FREQUENCY:
        return _FLAT_FRACTION * (f - _MIN_FREQUENCY) / (_KNEE_FREQUENCY - _MIN_FREQUENCY)
    return (
        _FLAT_FRACTION
        + (1 - _FLAT_FRACTION) * (1 - (_KNEE_FREQUENCY / f) ** 3) / _TAIL_NORMALIZATION
    )


def _invert_frequency_cdf(probability: Tensor) -> Tensor:
    flat = _MIN_FREQUENCY + (_KNEE_FREQUENCY - _MIN_FREQUENCY) * probability / _FLAT_FRACTION
    tail = _KNEE_FREQUENCY * (
        1 - _TAIL_NORMALIZATION * (probability - _FLAT_FRACTION) / (1 - _FLAT_FRACTION)
    ) ** (-1 / 3)
    return flat.where(probability < _FLAT_FRACTION, tail)


def _compute_sky_position(uniform: Tensor, normal: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the distance from the Sun in metres, and the ecliptic longitude and latitude."""
    radius = -_DISK_SCALE * ((1 - uniform[0]) * (1 - uniform[1])).log()  # Gamma of shape 2
    azimuth, height = 2 * math.pi * uniform[2], _DISK_HEIGHT * uniform[3].logit(1e-15) / 2
    disk = torch.stack([radius * azimuth.cos(), radius * azimuth.sin(), height])
    galactic = disk.where(uniform[4] < _DISK_FRACTION, _BULGE_SIZE * normal)
    galactic[0] += _SUN_DISTANCE
    x, y, z = galactic.new_tensor(_ECLIPTIC_FROM_GALACTIC) @ galactic
    distance = (x * x + y * y + z * z).sqrt()
    return KILOPARSEC * distance.clamp(min=0.1), math.pi + (-y).atan2(-x), (z / distance).asin()
