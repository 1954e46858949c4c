"""Columns of MATLAB files before version 7.3, read by SciPy. Later versions are HDF5."""

import math
from pathlib import Path

import scipy.io

from ..columns import Column
from ..lazy import validate_value_count
from ..tables import extract_channels_from_arrays
from .arrays import build_array_columns
from .files import report_damage

_NUMERIC_CLASSES = ("double", "single", "int", "uint")


def read_channels(path: Path) -> list[Column]:
    return extract_channels_from_arrays(_read_arrays(path))


def read_columns(path: Path) -> list[Column]:
    return [column for array in _read_arrays(path) for column in array]


def _read_arrays(path: Path) -> list[list[Column]]:
    with path.open("rb") as file, report_damage(scipy.io.matlab.MatReadError):
        variables = scipy.io.whosmat(file)
        shapes = {
            name: shape for name, shape, kind in variables if kind.startswith(_NUMERIC_CLASSES)
        }
        validate_value_count(sum(map(math.prod, shapes.values())), "the file")
        arrays = scipy.io.loadmat(file, variable_names=list(shapes), spmatrix=False)
    return build_array_columns({name: arrays[name] for name in shapes})
