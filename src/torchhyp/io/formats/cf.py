"""The conventions of netCDF variables: missing values, packing, coordinates and their roles."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..columns import Column
from ..names import decode_attribute, is_time_label

# The values of unwritten records, from netcdf.h. One-byte types have none that readers assume.
_DEFAULT_FILL_VALUES = {
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
    "i2": -32767,
    "i4": -2147483647,
    "i8": -9223372036854775806,
    "u2": 65535,
    "u4": 4294967295,
    "u8": 18446744073709551614,
}
_HDF5_ATTRIBUTES = {"_FillValue", "missing_value", "scale_factor", "add_offset"}
_NETCDF_ATTRIBUTES = _HDF5_ATTRIBUTES | {"_Unsigned", "valid_range", "valid_min", "valid_max"}
_REAL_CALENDARS = ("", "standard", "gregorian", "proleptic_gregorian")


def decode_cf_column(column: Column, attributes: Mapping[str, Any], is_netcdf: bool) -> Column:
    """Return the column unpacked, with NaN for missing values.

    Any HDF5 file may declare packing and fill values. Only netCDF implies a default fill value.
    """
    if column.error_message:
        return column
    time_unit, has_epoch, _ = (column.unit or "").partition(" since ")
    if has_epoch and decode_attribute(attributes.get("calendar")).lower() not in _REAL_CALENDARS:
        column = replace(column, unit=f"{time_unit} since a model date")  # which has no Unix time
    names = (_NETCDF_ATTRIBUTES if is_netcdf else _HDF5_ATTRIBUTES).intersection(attributes)
    numbers = {name: np.ravel(attributes[name]) for name in names}
    numbers = {name: v for name, v in numbers.items() if v.size and v.dtype.kind in "iuf"}
    # A time axis is complete, and float64 would round its integer nanoseconds.
    is_axis = has_epoch or decode_attribute(attributes.get("CLASS")) == "DIMENSION_SCALE"
    default_fill = _DEFAULT_FILL_VALUES.get(column.dtype.str[1:])
    if is_netcdf and default_fill and not is_axis:
        numbers.setdefault("_FillValue", np.array([default_fill], column.dtype))
    is_unsigned = "_Unsigned" in names and decode_attribute(attributes["_Unsigned"]) == "true"
    if not is_unsigned and all(np.isnan(values).all() for values in numbers.values()):
        return column

    def read_decoded(rows: slice) -> np.ndarray:
        return _decode_values(column.read(rows), numbers, is_unsigned)

    is_packed = "scale_factor" in numbers or "add_offset" in numbers
    dtype = np.dtype(np.float64) if is_packed else column.dtype
    return replace(column, read=read_decoded, dtype=dtype)


def _decode_values(
    stored: np.ndarray, numbers: Mapping[str, np.ndarray], is_unsigned: bool
) -> np.ndarray:
    def convert_to_stored(values: np.ndarray) -> np.ndarray:
        """Round a float64 attribute as the float32 values were, and reinterpret signed bits."""
        if stored.dtype.kind == "f":
            return values.astype(stored.dtype)
        if is_unsigned and values.dtype.kind == "i":
            return values.astype(f"u{stored.dtype.itemsize}")
        return values

    values = convert_to_stored(stored) if is_unsigned else stored
    is_missing = np.zeros(len(values), bool)
    for name in numbers.keys() & {"_FillValue", "missing_value"}:
        for fill_value in convert_to_stored(numbers[name]):
            is_missing |= values == fill_value
    for name in numbers.keys() & {"valid_min", "valid_range"}:
        is_missing |= values < convert_to_stored(numbers[name])[0]
    for name in numbers.keys() & {"valid_max", "valid_range"}:
        is_missing |= values > convert_to_stored(numbers[name])[-1]
    if "scale_factor" in numbers:
        values = values * np.float64(numbers["scale_factor"][0])
    if "add_offset" in numbers:
        values = values + np.float64(numbers["add_offset"][0])
    return np.where(is_missing, np.nan, values) if is_missing.any() else values


def find_auxiliary_names(attributes: Iterable[tuple[str, Mapping[str, Any]]]) -> set[str]:
    """Return the names of the variables that describe others: flags, bounds and coordinates."""
    names: set[str] = set()
    for name, variable_attributes in attributes:
        for key in ("bounds", "coordinates", "ancillary_variables"):
            names.update(decode_attribute(variable_attributes.get(key)).split())
        is_dimension = decode_attribute(variable_attributes.get("CLASS")) == "DIMENSION_SCALE"
        if is_dimension or "flag_meanings" in variable_attributes:
            names.add(name)
    return names


def find_time_axis(dimension_names: Sequence[str]) -> int | None:
    return next((axis for axis, name in enumerate(dimension_names) if is_time_label(name)), None)


def label_channels(columns: list[Column], coordinates: Iterable[Any]) -> list[Column]:
    """Label the columns of a 2-D variable by a coordinate of strings, if one has their count."""
    for coordinate in coordinates:
        if len(coordinate) == len(columns) > 1 and coordinate.dtype.kind in "OS":
            # netCDF-3 stores each string as a row of characters.
            labels = [decode_attribute(b"".join(np.ravel(row))) for row in coordinate[:]]
            return [replace(c, label=label) for c, label in zip(columns, labels, strict=True)]
    return columns


def pad_unwritten_records(column: Column, record_count: int) -> Column:
    """netCDF-4 stores a variable of an unlimited dimension only up to its last written record."""
    if column.error_message or record_count <= column.length:
        return column

    def read_padded(rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(record_count)
        values = column.read(slice(min(start, column.length), min(stop, column.length)))
        return np.append(values, np.full(stop - start - len(values), np.nan))

    return replace(column, length=record_count, read=read_padded)
