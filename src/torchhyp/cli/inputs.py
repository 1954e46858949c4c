"""Read the input that the options of `options` describe."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .option_parsing import parse_excluded_bands

if TYPE_CHECKING:
    from ..io.series import Series


def read_series(
    file: Path,
    *,
    dt: float | None,
    sample_rate: float | None,
    channel: Sequence[str] | None,
    start: str | None,
    end: str | None,
) -> "Series":
    """Return the selected samples, with a channel axis if ``channel`` selects several."""
    from ..io.reading import read

    requested_channels = channel[0] if channel and len(channel) == 1 else channel
    series = read(file, sample_rate=sample_rate, dt=dt, channel=requested_channels)
    return series.between(start, end)


def read_exclusions(exclude: Sequence[str] | None) -> list[tuple[float, float]]:
    """Return the bands of every ``--exclude``, those in notch lists included."""
    return [band for text in exclude or () for band in parse_excluded_bands(text)]
