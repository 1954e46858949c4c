"""The common output of all format readers: named columns, read on demand."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .names import split_label_and_unit

MAX_COLUMNS = 4096
TIME_COLUMN_ERROR = "holds times"
FREQUENCY_SERIES_ERROR = (
    "is part of a frequency series; expected a time series (pass a spectrum as psd=)"
)


@dataclass(frozen=True, eq=False)
class Column:
    """One sequence of values in a file, with its metadata."""

    name: str
    length: int
    read: Callable[[slice], np.ndarray]
    dtype: np.dtype
    label: str = ""  # the name without path or unit; empty for an unnamed column
    number: int | None = None  # its index in the table
    unit: str | None = None
    sample_rate: float | None = None
    start_time: float | None = None
    valid_band: tuple[float, float] | None = None
    frequency_axis: tuple[float, float] | None = None  # a spectrum's first value and step, in Hz
    times: "Column | None" = None
    table: str = ""  # the path of the array, group or frame whose rows it shares
    aliases: tuple[str, ...] = ()
    is_explicit_only: bool = False  # never the default channel
    error_message: str | None = None  # why it is no valid channel; follows its name
    load: "Callable[[], Column] | None" = None  # returns the column that a placeholder stands for

    @property
    def display_name(self) -> str:
        """The name for a message, with control characters escaped."""
        if not self.name:
            return "the array"
        return f"column {self.name}" if self.name.isdecimal() else repr(self.name[:80])

    def reverse_rows(self) -> "Column":
        def read_reversed(rows: slice) -> np.ndarray:
            start, stop, _ = rows.indices(self.length)
            return self.read(slice(self.length - stop, self.length - start))[::-1]

        return replace(self, read=read_reversed)


def index_array(array: np.ndarray, index: tuple[Any, ...], field: str | None) -> np.ndarray:
    return (array[field] if field else array)[index]


def build_placeholder(name: str, dtype: Any, error_message: str | None = None) -> Column:
    """Return a column that has a name but no values."""
    return Column(
        name, 0, lambda _: np.empty(0), np.dtype(dtype), name, error_message=error_message
    )


def build_column(values: np.ndarray, name: str = "", number: int = 0, **metadata: Any) -> Column:
    """Return the column of an array in memory. ``metadata`` sets fields of `Column`."""
    (column,) = build_columns(partial(index_array, values), values.shape[:1], values.dtype, name)
    return replace(column, **{"name": name or str(number), "number": number, **metadata})


def build_columns(
    read: Callable[[tuple[Any, ...], str | None], np.ndarray],
    shape: tuple[int, ...],
    dtype: np.dtype,
    name: str = "",
    time_axis: int | None = None,
) -> list[Column]:
    """Return the columns of an array, with time along ``time_axis`` or else its longest axis.

    ``read`` takes an index and a record field, as `index_array` does.
    """
    axis = shape.index(max(shape)) if shape and time_axis is None else time_axis or 0
    width = int(np.prod(shape, dtype=float) / shape[axis]) if shape and all(shape) else 0
    error_message = None
    if not width:
        error_message = "is empty" if shape else "is a single value"
    elif sum(size > 1 for size in shape) > 2 or width > MAX_COLUMNS:
        error_message = f"has shape {shape}, which is not a table of up to {MAX_COLUMNS} columns"
    if error_message:
        return [replace(build_placeholder(name, dtype, error_message), label="")]

    fields = list(_iter_fields(dtype))

    def read_column(index: tuple[int, ...], field: tuple[Any, ...], rows: slice) -> np.ndarray:
        values = read((*index[:axis], rows, *index[axis:]), field[0] if field else None)
        return values[:, *field[1:]]

    columns: list[Column] = []
    for index in np.ndindex(*shape[:axis], *shape[axis + 1 :]):
        for field, field_dtype in fields:
            path_parts = [name] * bool(name) + [len(columns)] * (width > 1) + list(field)
            title = field[0] if len(field) == 1 else name if len(path_parts) == 1 else ""
            label, unit = split_label_and_unit(title)
            columns.append(
                Column(
                    "/".join(map(str, path_parts)) or "0",
                    shape[axis],
                    partial(read_column, index, field),
                    field_dtype,
                    label=label,
                    number=len(columns),
                    unit=unit,
                    table=name if width * len(fields) > 1 else "",
                    error_message=_find_dtype_error(field_dtype),
                )
            )
    return columns


def _iter_fields(dtype: np.dtype) -> Iterator[tuple[tuple[Any, ...], np.dtype]]:
    """Yield the path to each scalar in a record, and its dtype."""
    if not dtype.names:
        yield (), dtype
    for name in dtype.names or ():
        for index in np.ndindex(dtype[name].shape):
            yield (name, *index), dtype[name].base


def _find_dtype_error(dtype: np.dtype) -> str | None:
    if dtype.kind == "c":
        return "is complex, and a time series must be real: save its two parts as two columns"
    if dtype.kind in "mM":
        return TIME_COLUMN_ERROR
    return None if dtype.kind in "iuf" else "does not hold numbers"
