"""Frames and series that pandas saved with ``to_hdf``, read without pandas, which unpickles."""

import pickletools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from ...errors import InputError
from ..columns import TIME_COLUMN_ERROR, Column
from ..names import decode_attribute, split_label_and_unit

ColumnBuilder = Callable[[h5py.Dataset], list[Column]]


def read_pandas_table(group: h5py.Group, build_columns: ColumnBuilder) -> list[Column]:
    """Return the index, followed by the columns in the frame's order."""
    kind = decode_attribute(group.attrs["pandas_type"])
    read_layout = {"series": _read_series, "frame": _read_fixed_frame}.get(kind, _read_table_frame)
    try:
        index, columns = read_layout(group, build_columns)
    except (KeyError, ValueError) as error:
        raise InputError(
            f"the pandas {kind} at {group.name!r} is empty, or has a MultiIndex or another layout "
            "that is not read: save it with plain columns"
        ) from error
    key = group.name.strip("/")
    numbered = [replace(column, number=number) for number, column in enumerate(columns)]
    index = replace(index, name=index.name or "index", number=None, is_explicit_only=True)
    return [
        replace(column, name=f"{key}/{column.name}", table=key) for column in (index, *numbered)
    ]


def _read_series(group: h5py.Group, build_columns: ColumnBuilder) -> tuple[Column, list[Column]]:
    (values,) = build_columns(group["values"])
    name = _decode_name(group.attrs.get("name")) or "values"
    return _read_index(group["index"], build_columns), [_apply_name_and_kind(values, name)]


def _read_fixed_frame(
    group: h5py.Group, build_columns: ColumnBuilder
) -> tuple[Column, list[Column]]:
    """The fixed format keeps one block of columns for each dtype, in any order."""
    index, columns_by_name = _read_index(group["axis1"], build_columns), {}
    for block in range(int(group.attrs["nblocks"])):
        values, names = group[f"block{block}_values"], _read_labels(group[f"block{block}_items"])
        if values.shape == (index.length, len(names)):  # text is a pickle, of another shape
            kind = values.attrs.get("value_type")
            for name, column in zip(names, build_columns(values), strict=True):
                columns_by_name[name] = _apply_name_and_kind(column, name, kind)
    return index, [
        columns_by_name[name] for name in _read_labels(group["axis0"]) if name in columns_by_name
    ]


def _read_table_frame(
    group: h5py.Group, build_columns: ColumnBuilder
) -> tuple[Column, list[Column]]:
    table = group["table"]
    index, *stored = build_columns(table)
    names_and_kinds = [
        (name, table.attrs.get(f"{field}_dtype"))
        for field in table.dtype.names[1:]
        for name in _list_pickle_literals(table.attrs[f"{field}_kind"])
    ]
    columns_by_name = {
        name: _apply_name_and_kind(column, name, kind)
        for (name, kind), column in zip(names_and_kinds, stored, strict=True)
        if decode_attribute(kind) != "bool"
    }
    order = dict.fromkeys(
        _list_pickle_literals(group.attrs["non_index_axes"])[1:]
    )  # after the axis number
    info = _list_pickle_literals(group.attrs.get("info"))
    index_names = info[info.index("index_name") + 1 :] if "index_name" in info else [""]
    index = _apply_name_and_kind(index, index_names[0], table.attrs.get("index_kind"))
    return index, [columns_by_name[name] for name in order if name in columns_by_name]


def _read_index(dataset: h5py.Dataset, build_columns: ColumnBuilder) -> Column:
    (index,) = build_columns(dataset)
    return _apply_name_and_kind(
        index, _decode_name(dataset.attrs.get("name")), dataset.attrs.get("kind")
    )


def _apply_name_and_kind(column: Column, name: str, kind: Any = None) -> Column:
    """Return the column with its pandas name, viewed as datetimes if ``kind`` says so."""
    label, unit = split_label_and_unit(name)
    column = replace(column, name=name, label=label, unit=unit)
    family, _, details = decode_attribute(kind).partition("[")
    if family not in ("datetime64", "timedelta64"):
        return column
    dtype = np.dtype(f"{family}[{details.rstrip(']').partition(',')[0] or 'ns'}]")
    read = column.read
    return replace(
        column,
        read=lambda rows: read(rows).view(dtype),
        dtype=dtype,
        error_message=TIME_COLUMN_ERROR,
    )


def _read_labels(dataset: h5py.Dataset) -> list[str]:
    return [decode_attribute(label) or str(label) for label in dataset[()]]


def _decode_name(attribute: Any) -> str:
    """PyTables stores a string as it is, and anything else, None included, as a pickle."""
    text = decode_attribute(attribute)
    return "" if text == "N." or "\n" in text else text


def _list_pickle_literals(pickled: Any) -> list[str]:
    """Return the strings and integers in a pickle. Its opcodes are listed, never executed."""
    kinds = ("UNICODE", "STRING", "INT", "LONG")
    opcodes = pickletools.genops(bytes(pickled or b"N."))
    return [str(value) for opcode, value, _ in opcodes if opcode.name in kinds]
