"""Columns of classic netCDF files, read by SciPy. netCDF-4 is HDF5."""

from collections import ChainMap
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import scipy.io

from ..columns import Column, build_columns, index_array
from ..lazy import validate_value_count
from ..names import decode_attribute, parse_time_attributes
from ..tables import extract_channels_from_arrays
from .cf import decode_cf_column, find_auxiliary_names, find_time_axis, label_channels
from .files import report_damage


def read_channels(path: Path) -> list[Column]:
    return extract_channels_from_arrays(_read_variables(path))


def read_columns(path: Path) -> list[Column]:
    return [column for variable in _read_variables(path) for column in variable]


def _read_variables(path: Path) -> list[list[Column]]:
    validate_value_count(path.stat().st_size // 8, "the file")
    with path.open("rb") as stream, report_damage(MemoryError):
        file = scipy.io.netcdf_file(stream, mmap=False)
    # SciPy exposes the attributes of a file or a variable as those of its object.
    variables = file.variables
    auxiliary_names = find_auxiliary_names((name, vars(v)) for name, v in variables.items())
    auxiliary_names.update(file.dimensions)
    scalars: dict[str, Any] = {}
    for name, variable in variables.items():
        if variable.data.size == 1:
            scalars |= {name: variable.data, f"{name}_units": vars(variable).get("units")}

    def build_variable_columns(name: str, variable: Any) -> list[Column]:
        attributes, array = vars(variable), variable.data
        metadata = parse_time_attributes(ChainMap(attributes, scalars, vars(file)).get)
        metadata["unit"] = decode_attribute(attributes.get("units")) or None
        metadata["is_explicit_only"] = name in auxiliary_names
        read, time_axis = partial(index_array, array), find_time_axis(variable.dimensions)
        columns = [
            decode_cf_column(replace(column, **metadata), attributes, is_netcdf=True)
            for column in build_columns(read, array.shape, array.dtype, name, time_axis)
        ]
        coordinates = [variables[key].data for key in variable.dimensions if key in variables]
        return label_channels(columns, coordinates)

    return [build_variable_columns(name, variable) for name, variable in variables.items()]
