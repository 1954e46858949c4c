"""Convert the time series of other libraries, identified by attributes so none is imported."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..units import get_unit_text, parse_frequency_unit
from .assembly import assemble_series
from .columns import Column, build_column
from .names import is_frequency_label, is_time_label, parse_time_attributes, require_time_unit
from .series import Series
from .times.grid import DeclaredSampleRate, declare_sample_rate


def as_series(x: Any, sample_rate: float | None = None) -> Series | None:
    """Return a Series for a gwpy, PyCBC, pandas, xarray or astropy object, and else None.

    A ``sample_rate`` is needed only where the object has no times, and must agree where it has.
    """
    if isinstance(x, Series):
        if declared_rate := declare_sample_rate(sample_rate, "sample_rate"):
            declared_rate.validate_step(1 / x.sample_rate, 0, "the series")
        return x
    if _is_instance(x, "xarray", "DataArray", "Dataset"):
        return _convert_xarray(x, declare_sample_rate(sample_rate, "sample_rate"))
    if column := _convert_pandas(x) or _convert_gwpy(x) or _convert_pycbc(x):
        return _assemble_columns([column], declare_sample_rate(sample_rate, "sample_rate"))
    if sample_rate is not None and _is_instance(x, "astropy.units", "Quantity"):
        return Series(x, sample_rate)
    return None


def _is_instance(x: Any, module_name: str, *class_names: str) -> bool:
    module = sys.modules.get(module_name)  # an instance implies that its module is imported
    return bool(module) and isinstance(x, tuple(getattr(module, name) for name in class_names))


def _assemble_columns(
    columns: list[Column], declared_rate: DeclaredSampleRate | None, is_stacked: bool = False
) -> Series:
    return assemble_series(
        columns, declared_rate, rate_parameters=("sample_rate",), lazy=False, is_stacked=is_stacked
    )


def _convert_pandas(x: Any) -> Column | None:
    if not _is_instance(x, "pandas", "Series", "DataFrame"):
        return None
    from .frames import build_index_column, build_pandas_column

    if x.ndim == 2:
        raise InputError("a DataFrame may hold many series: pass one column, as frame[name]")
    column = build_pandas_column(x, "series" if x.name is None else str(x.name))
    return replace(column, times=build_index_column(x.index))


def _convert_xarray(x: Any, declared_rate: DeclaredSampleRate | None) -> Series | None:
    """Move the time dimension last, and name the channels of a 2-D array by its coordinate."""
    from .frames import build_pandas_column

    if _is_instance(x, "xarray", "Dataset"):
        raise InputError("a Dataset may hold many series: pass one variable, as dataset[name]")
    if not x.ndim or not x.size:
        return None
    coordinate = _find_time_coordinate(x)
    metadata = {"unit": get_unit_text(x) or None, **parse_time_attributes(x.attrs.get)}
    if coordinate is not None:
        x, unit = x.transpose(..., *coordinate.dims), get_unit_text(coordinate)
        if is_frequency_label(str(coordinate.name), unit):
            raise _build_frequency_series_error(x)
        times = build_pandas_column(coordinate.values, str(coordinate.name))
        metadata["times"] = replace(times, unit=unit or times.unit)
    rows = x.values.reshape(-1, x.shape[-1])
    labels = x[x.dims[0]].values if x.ndim == 2 else [x.name or "series"] * len(rows)
    columns = [
        build_column(row, str(label), **metadata) for row, label in zip(rows, labels, strict=True)
    ]
    series = _assemble_columns(columns, declared_rate, is_stacked=x.ndim > 1)
    if x.ndim <= 2:
        return series
    return replace(series, values=np.reshape(series.values, (*x.shape[:-1], -1)), channels=())


def _find_time_coordinate(x: Any) -> Any:
    """Return the 1-D coordinate that holds times, or else that of the last dimension, or None."""
    candidates = [
        c
        for c in x.coords.values()
        if c.ndim == 1 and (c.dtype.kind in "mM" or c.name == "t" or is_time_label(str(c.name)))
    ]
    # A coordinate along a shorter dimension, such as the start of each trial, labels the series.
    candidates = [c for c in candidates if c.size >= x.shape[-1] or c.dims == ("time",)]
    if candidates:
        return max(candidates, key=lambda c: (c.size, c.name in x.dims))
    return x.coords[x.dims[-1]] if x.dims[-1] in x.coords else None


def _convert_gwpy(x: Any) -> Column | None:
    # Checked on the type: hasattr on the instance would compute its whole time axis.
    if not all(hasattr(type(x), name) for name in ("x0", "dx", "xunit", "xindex")):
        return None
    name, x_unit = str(x.name or "series"), str(x.xunit)
    if x.ndim != 1 or parse_frequency_unit(x_unit):
        raise _build_frequency_series_error(x)
    column = build_column(np.asarray(x.value), name, unit=str(x.unit) or None)
    seconds_per_unit = require_time_unit(x_unit)
    try:
        step = float(x.dx.value) * seconds_per_unit
    except (AttributeError, ValueError):  # gwpy has no step unless the times are exactly even
        return replace(column, times=build_column(np.asarray(x.xindex.value), "times", unit=x_unit))
    return replace(column, sample_rate=1 / step, start_time=float(x.x0.value) * seconds_per_unit)


def _convert_pycbc(x: Any) -> Column | None:
    if not all(hasattr(x, name) for name in ("delta_t", "numpy")):
        return None
    # Both of PyCBC's series have delta_t and delta_f, but only one has sample_frequencies.
    if hasattr(type(x), "sample_frequencies"):
        raise _build_frequency_series_error(x)
    start = None if x.start_time is None else float(x.start_time)
    return build_column(
        np.asarray(x.numpy()), "series", sample_rate=1 / x.delta_t, start_time=start
    )


def _build_frequency_series_error(x: Any) -> InputError:
    return InputError(f"a {type(x).__name__} is indexed by frequency; expected a time series")
