"""Metadata of strain from the Gravitational Wave Open Science Center."""

import re
from dataclasses import replace

import numpy as np

from ..columns import Column

# In Hz, from GWOSC's technical details: the lower limit, and the upper limits of the 4 kHz files,
# where the anti-aliasing filter begins, and of the 16 kHz files, where the calibration ends.
_LIGO_VIRGO_LIMITS = (10.0, 1700.0, 5000.0)
_LIMITS_BY_DETECTOR = {"K1": (30.0, 1500.0, 1500.0), "G1": (40.0, 1620.0, 6000.0)}
_STRAIN_CHANNEL_PATTERN = re.compile(r"([A-Z]\d):(?:GWOSC-\w+_|LOSC-)STRAIN")


def annotate_gwosc_strain(strain: Column, detector: str = "") -> Column:
    return replace(
        strain,
        label=f"{detector}:Strain" if detector else "Strain",
        aliases=(detector, "Strain"),
        unit="strain",
        valid_band=_get_valid_band(detector, strain.sample_rate or 0),
    )


def infer_valid_band(channel_name: str, sample_rate: float) -> tuple[float, float] | None:
    """Return the valid band of a channel with GWOSC's name for strain, in any file or object."""
    match = _STRAIN_CHANNEL_PATTERN.fullmatch(channel_name)
    return _get_valid_band(match[1], sample_rate) if match else None


def get_quality_channel(channel_name: str) -> str:
    """Return the name of a strain channel's data quality mask, or an empty string."""
    is_strain = _STRAIN_CHANNEL_PATTERN.fullmatch(channel_name)
    return channel_name.removesuffix("STRAIN") + "DQMASK" if is_strain else ""


def _get_valid_band(detector: str, sample_rate: float) -> tuple[float, float]:
    low, downsampled_high, high = _LIMITS_BY_DETECTOR.get(detector, _LIGO_VIRGO_LIMITS)
    return low, high if sample_rate > 4096 else downsampled_high


def mask_missing_data(strain: Column, has_data: np.ndarray, samples_per_flag: float) -> Column:
    """Return the strain with NaN wherever the DATA flag is not set."""
    edges = np.flatnonzero(np.diff(has_data, prepend=True, append=True))
    gaps = np.rint(edges * samples_per_flag).astype(np.int64).reshape(-1, 2)

    def read_masked(rows: slice) -> np.ndarray:
        values = strain.read(rows).astype(np.float64, copy=False)
        for start, stop in np.clip(gaps - rows.indices(strain.length)[0], 0, len(values)):
            values[start:stop] = np.nan
        return values

    return replace(strain, read=read_masked)
