"""Convert series and spectra to the objects of gwpy and bilby."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .extras import import_extra


def to_gwpy_time_series(
    values: np.ndarray,
    sample_rate: float,
    *,
    unit: str | None = None,
    names: Sequence[str] = (),
    epoch: float | None = None,
) -> Any:
    """Return a ``TimeSeries`` for ``values[time]``, or a dict of them for ``[channel, time]``."""
    gwpy = import_extra("gwpy.timeseries", "gwpy")
    rows = np.atleast_2d(values)
    series = [
        gwpy.TimeSeries(
            row, _parse_gwpy_unit(unit), t0=epoch or 0, sample_rate=sample_rate, name=name or None
        )
        for row, name in zip(rows, names or [""] * len(rows), strict=True)
    ]
    if values.ndim == 1:
        return series[0]
    return gwpy.TimeSeriesDict(zip(names or range(len(rows)), series, strict=True))


def to_gwpy_frequency_series(
    frequencies: np.ndarray,
    psd: np.ndarray,
    *,
    unit: str | None = None,
    name: str | Sequence[str] | None = None,
    epoch: float | None = None,
) -> Any:
    """Return a gwpy ``FrequencySeries``, or a list with one for each row of a batched ``psd``.

    Args:
        unit: That of the time series. The result is in its square per Hz.
        name: One name, or one for each row.
        epoch: The start of the time series, in GPS seconds.
    """
    if psd.ndim > 1:
        names = [name] * len(psd) if name is None or isinstance(name, str) else name
        return [
            to_gwpy_frequency_series(frequencies, row, unit=unit, name=row_name, epoch=epoch)
            for row, row_name in zip(psd, names, strict=True)
        ]
    gwpy = import_extra("gwpy.frequencyseries", "gwpy")
    # gwpy filters and writes only a series with a step, which it derives only from exact values.
    step = (frequencies[-1] - frequencies[0]) / max(len(frequencies) - 1, 1)
    is_uniform = np.allclose(np.diff(frequencies), step, rtol=1e-6, atol=0)
    axis = {"f0": frequencies[0], "df": step} if is_uniform else {"frequencies": frequencies}
    density_unit = _parse_gwpy_unit(unit) ** 2 / _parse_gwpy_unit("Hz")
    return gwpy.FrequencySeries(psd, density_unit, name=name, epoch=epoch, **axis)


def to_bilby_psd(frequencies: np.ndarray, psd: np.ndarray) -> Any:
    """Return a bilby ``PowerSpectralDensity``, or a list with one for each row of a batch."""
    if psd.ndim > 1:
        return [to_bilby_psd(frequencies, row) for row in psd]
    detector = import_extra("bilby.gw.detector", "bilby")
    return detector.PowerSpectralDensity(frequency_array=frequencies, psd_array=psd)


def _parse_gwpy_unit(text: str | None) -> Any:
    """Return an astropy unit. Text that is no known unit, such as "a.u.", defines a new one."""
    units = import_extra("astropy.units", "gwpy")
    unit = import_extra("gwpy.detector.units", "gwpy").parse_unit(text or "", parse_strict="silent")
    return units.def_unit(text) if isinstance(unit, units.UnrecognizedUnit) else unit
