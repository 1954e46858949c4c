"""Columns of .npy files, memory-mapped and never unpickled."""

from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ...errors import InputError
from ..columns import Column, build_columns, index_array
from ..tables import extract_channels
from .files import add_path_to_errors

# The exceptions that NumPy and zipfile raise for a malformed header.
HEADER_ERRORS = (ValueError, SyntaxError, TokenError, RuntimeError, MemoryError)
OBJECT_ARRAY_ERROR = "holds Python objects, which are never unpickled: save an array of numbers"


def read_channels(path: Path) -> list[Column]:
    return extract_channels(read_columns(path))


def read_columns(path: Path) -> list[Column]:
    array = _map_array(path)
    return build_columns(partial(_read_slice, path.absolute()), array.shape, array.dtype)


def _map_array(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except HEADER_ERRORS as error:
        if "Python objects" in str(error):
            raise InputError(f"the array {OBJECT_ARRAY_ERROR}") from None
        raise OSError(error) from error


def _read_slice(path: Path, index: tuple[Any, ...], field: str | None) -> np.ndarray:
    # Mapped for each read: the pages of a persistent map would accumulate in resident memory.
    with add_path_to_errors(path):
        return np.array(index_array(_map_array(path), index, field))
