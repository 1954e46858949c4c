"""`estimate_psd`: the PSD at full resolution, with its floor and its lines."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..errors import InputError, validate_count
from ..io.atomic import write_atomically
from ..io.exports import to_bilby_psd, to_gwpy_frequency_series
from ..spectra.config import TransientMode, WhiteningConfig
from ..spectra.psd_fit.fitting import fit_psd
from ..spectra.psd_fit.result import FittedPsd
from ..spectra.series_batch import SeriesBatch
from ..tensors import Device, as_numpy
from .detection_tables import build_line_table
from .overview import group_frequencies

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def estimate_psd(
    x: Any,
    sample_rate: float | None = None,
    *,
    band: tuple[float, float] | None = None,
    segment_duration: float | None = None,
    transients: TransientMode = "cut",
    transient_snr: float | None = None,
    device: Device = None,
) -> "PsdEstimate":
    """Estimate a series' one-sided PSD as a smooth noise floor and the lines above it.

    `whiten` explains the arguments. Gaps and transients are left out, so they do not raise the
    estimate. A series of a batch that cannot be analysed is NaN, and does not affect the others.

    Args:
        band: In Hz. By default from 9 cycles of the data to Nyquist, within a file's valid band.
        segment_duration: Average segments of this many seconds, for a coarser resolution.

    Example:
        >>> time = np.arange(16384) / 256
        >>> x = np.random.default_rng(0).normal(size=16384) + 0.3 * np.sin(2 * np.pi * 50 * time)
        >>> estimate = estimate_psd(x, 256)
        >>> round(128 * estimate.noise_floor.median().item(), 1), estimate.lines.round(1).iloc[0, 1]
        (1.0, np.float64(50.0))
    """
    config = WhiteningConfig.from_arguments(locals())
    batch = SeriesBatch.from_input(x, sample_rate, device)
    return PsdEstimate(**vars(fit_psd(batch, config)), **batch.labels)


@dataclass(frozen=True, eq=False, repr=False)
class PsdEstimate(FittedPsd):
    """What `estimate_psd` returns. Any ``psd=`` argument accepts it.

    ``frequencies`` are in Hz. ``psd`` includes the lines and ``noise_floor`` does not; each has a
    90% interval from ``_low`` to ``_high``. The other attributes label the input.
    """

    channels: tuple[str, ...] | None = None
    unit: str | None = None
    start_time: float | None = None

    @functools.cached_property
    def lines(self) -> pd.DataFrame:
        """A row for each line, strongest first: its ``frequency`` and full ``width`` in Hz, and its
        peak's ``strength`` over the floor. ``series`` indexes the flattened batch."""
        indices = self.grid.indices
        lines = self.spectral_lines
        lines = lines.select((lines.index >= indices.start) & (lines.index < indices.stop))
        ratio = (self.periodogram / self.noise_floor).reshape(lines.row_count, -1)
        strength = ratio[lines.row, lines.index - indices.start]
        return build_line_table(lines, self.sample_rate / self.grid.fft_length, strength=strength)

    def __repr__(self) -> str:
        low, high = self.frequencies[[0, -1]].tolist()
        count = self.psd.shape[:-1].numel()
        return (
            f"PSD of {count} series from {low:.4g} to {high:.4g} Hz in steps of "
            f"{self.sample_rate / self.grid.fft_length:.3g} Hz, with {len(self.lines)} lines."
        )

    def write_text(self, path: str | Path, amplitude: bool = False) -> Path:
        """Write the frequencies and the PSD, or its root, in the two columns of bilby and PyCBC."""
        if (count := self.psd.shape[:-1].numel()) > 1:
            raise InputError(
                f"two columns hold the PSD of one series, and this estimate has {count}"
            )
        psd = as_numpy(self.psd).ravel()
        heading = "frequency (Hz)  " + ("ASD" if amplitude else "PSD")
        table = np.column_stack([as_numpy(self.frequencies), np.sqrt(psd) if amplitude else psd])
        with write_atomically(Path(path)) as temporary_path:
            np.savetxt(temporary_path, table, fmt=("%.12g", "%.9e"), header=heading)
        return Path(path)

    def to_gwpy(self) -> Any:
        """Return the PSD as a gwpy ``FrequencySeries``, or for a batch a list of them."""
        names = self.channels if self.psd.ndim == 2 and self.channels else None
        name = self.channels[0] if self.psd.ndim == 1 and self.channels else names
        frequencies, psd = as_numpy(self.frequencies), as_numpy(self.psd)
        return to_gwpy_frequency_series(
            frequencies, psd, unit=self.unit, name=name, epoch=self.start_time
        )

    def to_bilby(self) -> Any:
        """Return the PSD as a bilby ``PowerSpectralDensity``, or for a batch a list of them."""
        return to_bilby_psd(as_numpy(self.frequencies), as_numpy(self.psd))

    def plot(self, series: int = 0) -> "Figure":
        """Draw the periodogram, the PSD and the floor. ``series`` indexes the flattened batch."""
        from ..plots.psd import plot_psd  # Matplotlib is slow to import

        validate_count(series, "series", 0, self.psd.shape[:-1].numel() - 1)
        groups, middle = group_frequencies(self.frequencies)
        periodogram, psd, *floor = (
            tensor.reshape(-1, len(self.frequencies))[series]
            for tensor in (
                self.periodogram,
                self.psd,
                self.noise_floor,
                self.noise_floor_low,
                self.noise_floor_high,
            )
        )
        periodogram_range, psd_range = (
            np.stack(
                [as_numpy(groups.reduce(values, "min")), as_numpy(groups.reduce(values, "max"))], -1
            )
            for values in (periodogram, psd)
        )
        return plot_psd(
            as_numpy(self.frequencies[middle]),
            periodogram_range,
            psd_range,
            np.stack([as_numpy(values[middle]) for values in floor]),
            self.lines.loc[self.lines["series"] == series, "frequency"].to_numpy(),
            self.unit or "units",
        )
