"""Columns of .npz files, which are never unpickled."""

from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ..columns import Column, build_placeholder
from ..lazy import validate_value_count
from ..tables import extract_channels_from_arrays
from .arrays import build_array_columns
from .files import CONVERSION_HINT
from .npy import HEADER_ERRORS, OBJECT_ARRAY_ERROR


def read_channels(path: Path) -> list[Column]:
    return extract_channels_from_arrays(_read_arrays(path))


def read_columns(path: Path) -> list[Column]:
    return [column for array in _read_arrays(path) for column in array]


def _read_arrays(path: Path) -> list[list[Column]]:
    """Return the columns of each array, with any sample rate that the archive declares."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        members = [member for member in archive.zip.infolist() if member.filename.endswith(".npy")]
        if not members:
            raise InputError(
                f"this is a zip archive or a workbook with no arrays: {CONVERSION_HINT}"
            )
        validate_value_count(sum(member.file_size for member in members) // 8, "the archive")
        names = [member.filename.removesuffix(".npy") for member in members]
        arrays = {name: _load_member(archive, name) for name in names}
    columns = build_array_columns({name: a for name, a in arrays.items() if a is not None})
    pickled_names = [name for name, array in arrays.items() if array is None]
    return columns + [
        [build_placeholder(name, object, OBJECT_ARRAY_ERROR)] for name in pickled_names
    ]


def _load_member(archive: Any, name: str) -> np.ndarray | None:
    try:
        return np.asarray(archive[name])
    except HEADER_ERRORS as error:
        if "allow_pickle" in str(error):
            return None
        raise OSError(error) from error
