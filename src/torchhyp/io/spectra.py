"""Read a reference spectrum from a file."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..units import DensityUnit, convert_to_hertz, split_words
from .channel_selection import read_column_values, select_channel
from .columns import Column
from .formats import read_columns
from .formats.files import PathName, add_path_to_errors
from .names import is_frequency_label, is_time_label
from .tables import is_axis, is_row_counter


def read_psd(
    path: PathName, *, amplitude: bool = False, channel: str | int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Read a one-sided spectrum as frequencies in Hz, in ascending order, and the PSD at each.

    The file holds tables of frequency and value, or frequency series that gwpy or PyCBC saved.
    Stated units, such as mHz, dB or V/√Hz, are converted. Rows with no value are left out, and so
    is the padding with zeros or infinities at either end.

    Args:
        amplitude: Whether the file holds an amplitude spectral density, which is squared.
        channel: The column or dataset of values, where there are several.
    """
    path = Path(path).expanduser()
    with add_path_to_errors(path):
        axes = _find_spectra([column for column in read_columns(path) if column.length > 1])
        column = _select_spectrum(list(axes), amplitude, channel)
        unit = DensityUnit.from_text(column.unit, column.label)
        _validate_density_kind(column, unit, amplitude)
        values, axis = _read_real_values(column), axes[column]
        frequencies = convert_to_hertz(_read_real_values(axis), axis.unit, axis.label, unit)
        if unit.is_decibel:
            values, unit = unit.convert_to_psd(values), DensityUnit("psd")
            amplitude = False
        is_present = ~np.isnan(frequencies + values)
        frequencies, values = _validate_spectrum(frequencies[is_present], values[is_present])
    return frequencies, unit.convert_to_psd(values, is_amplitude=amplitude)


def _find_spectra(columns: list[Column]) -> dict[Column, Column]:
    """Map each column that may hold a spectrum to the column of its own frequencies."""
    axes = {column: _build_uniform_axis(column) for column in columns if column.frequency_axis}
    tables: dict[tuple[str, int], list[Column]] = defaultdict(list)
    for column in columns:
        if not column.frequency_axis:
            tables[column.table, column.length].append(column)
    has_time_series = False
    for (name, length), table in tables.items():
        if any(c.sample_rate or c.dtype.kind in "mM" or is_time_label(c.label) for c in table):
            has_time_series = True
            continue
        siblings = [c for c in tables.get((name.rpartition("/")[0], length), []) if c not in table]
        axis, spectra = _split_table([c for c in table if c.dtype.kind in "iufc"], siblings)
        # Among several tables, such as posterior samples, a spectrum has sorted frequencies.
        if axis and (len(tables) == 1 or is_axis(axis)):
            if len(spectra) == 1 and name and not spectra[0].label:
                spectra = [replace(spectra[0], label=name.rpartition("/")[2], aliases=(name,))]
            axes |= dict.fromkeys(spectra, axis)
    if axes:
        return axes
    if has_time_series:
        raise InputError("this is a time series; expected a spectrum")
    raise InputError(
        "a spectrum needs two columns of numbers of one length, frequency in Hz and value, "
        "and two or more rows"
    )


def _build_uniform_axis(column: Column) -> Column:
    start, step = column.frequency_axis or (0, 0)

    def read_frequencies(rows: slice) -> np.ndarray:
        return start + step * np.arange(*rows.indices(column.length))

    return Column(column.name, column.length, read_frequencies, np.dtype(np.float64))


def _split_table(table: list[Column], siblings: list[Column]) -> tuple[Column | None, list[Column]]:
    """Return the column of frequencies, which may be one of ``siblings``, and those of values."""
    if len(table) > 2 and is_row_counter(table[0]) and not _is_frequency_column(table[0]):
        table = table[1:]
    axis = next(filter(_is_frequency_column, table + siblings), table[0] if table else None)
    return axis, [column for column in table if column is not axis]


def _is_frequency_column(column: Column) -> bool:
    # The unit of a spectrum, such as V/Hz, also contains a frequency unit.
    unit = column.unit or ""
    if _parse_label_kind(column) or re.search(r"(?i)[/√].*hz|hz.*[-^]", unit):
        return False
    return is_frequency_label(column.label.partition("/")[0], unit if unit.isalpha() else None)


def _parse_label_kind(column: Column) -> str | None:
    return next((word for word in split_words(column.label) if word in ("psd", "asd")), None)


def _select_spectrum(columns: list[Column], amplitude: bool, channel: str | int | None) -> Column:
    kind = "asd" if amplitude else "psd"
    preferred = [c for c in columns if {kind, f"{kind}s"} & {*split_words(f"{c.table} {c.label}")}]
    if channel is not None:
        is_preferred = any(channel == column.label for column in preferred)
        return select_channel(preferred if is_preferred else columns, channel)
    columns = [c for c in preferred if _parse_label_kind(c) == kind] or preferred or columns
    if len(columns) > 1:
        names = [repr(c.aliases[0]) if c.aliases else c.display_name for c in columns[:8]]
        raise InputError(
            f"there are {len(columns)} columns of values ({', '.join(names)}): "
            "choose one with channel=",
            parameters=("channel",),
        )
    return columns[0]


def _validate_density_kind(column: Column, unit: DensityUnit, amplitude: bool) -> None:
    """Raise if ``amplitude`` contradicts the column. An ASD unit or dB needs no ``amplitude``."""
    if unit.kind == "asd" or unit.is_decibel:
        return
    stated_kind = _parse_label_kind(column) or unit.kind
    given_kind = "asd" if amplitude else "psd"
    if stated_kind not in (None, given_kind):
        raise InputError(
            f"{column.display_name} is named as {stated_kind.upper()}, but was given as "
            f"{given_kind.upper()}: use amplitude={not amplitude}",
            parameters=("amplitude",),
        )


def _read_real_values(column: Column) -> np.ndarray:
    if column.dtype.kind == "c":
        raise InputError(f"{column.display_name} is complex, and a spectral density is real")
    return read_column_values(column)


def _validate_spectrum(
    frequencies: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if (values < 0).any():
        raise InputError(
            f"the value at {frequencies[values < 0][0]:g} Hz is negative: a spectrum is needed in "
            "linear units, or with its decibels named, as in 'psd (dB)'"
        )
    if not ((frequencies >= 0) & (frequencies < np.inf)).all():
        raise InputError("some frequencies are negative or infinite: give a one-sided spectrum")
    unique_frequencies, first_indices, inverse = np.unique(
        frequencies, return_index=True, return_inverse=True
    )
    if (conflicts := values != values[first_indices][inverse]).any():
        raise InputError(f"there are two different values at {frequencies[conflicts][0]:g} Hz")
    values = values[first_indices]
    valid_indices = np.flatnonzero((values > 0) & (values < np.inf))
    if len(valid_indices) < 2:
        raise InputError("a spectrum needs positive values at two or more frequencies")
    span = slice(valid_indices[0], valid_indices[-1] + 1)
    return unique_frequencies[span], values[span]
