"""Columns of pandas objects, passed by the caller or read from Parquet."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .columns import Column, build_column
from .formats.text.cells import is_datetime
from .formats.text.dates import parse_datetimes


def build_pandas_column(values: Any, name: str, number: int = 0) -> Column:
    """Return the column of a pandas Series or Index, with NaN for NA and with dates in UTC."""
    cells = pd.Series(values, copy=False).reset_index(drop=True).infer_objects()
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind == "M" and cells.dt.tz:
        cells = cells.dt.tz_convert(None)
    if cells.dtype.kind == "O" and len(cells) and is_datetime(str(cells[0])):
        return build_column(parse_datetimes(cells.astype(str)), name, number)
    if pd.api.types.is_any_real_numeric_dtype(cells.dtype) and (
        cells.dtype.kind == "O" or cells.hasnans
    ):
        return build_column(cells.to_numpy(np.float64, na_value=np.nan), name, number)
    return build_column(cells.to_numpy(), name, number)


def build_index_column(index: Any) -> Column | None:
    """Return the column of an index, or None for the default index, which holds no times."""
    if isinstance(index, pd.RangeIndex) and index.name is None:
        return None
    column = build_pandas_column(index, str(index.name or ""))
    return replace(column, name=column.label or "index", number=None, is_explicit_only=True)
