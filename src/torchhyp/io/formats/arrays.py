"""Columns of a collection of named arrays, as .npz and MATLAB files hold."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ..columns import Column, build_columns, index_array
from ..names import parse_time_attributes


def build_array_columns(arrays: Mapping[str, np.ndarray]) -> list[list[Column]]:
    """Return the columns of each array, with any sample rate that a scalar among them declares."""
    time_attributes = parse_time_attributes(arrays.get)
    return [
        [
            replace(column, **time_attributes)
            for column in build_columns(partial(index_array, array), array.shape, array.dtype, name)
        ]
        for name, array in arrays.items()
    ]
