"""Columns of Parquet files, read by pyarrow."""

from dataclasses import replace
from pathlib import Path

from ..columns import Column
from ..extras import import_extra
from ..frames import build_index_column, build_pandas_column
from ..lazy import validate_value_count
from ..names import decode_attribute, parse_astropy_units, parse_time_attributes
from ..tables import extract_channels
from .files import report_damage


def read_channels(path: Path) -> list[Column]:
    return extract_channels(read_columns(path))


def read_columns(path: Path) -> list[Column]:
    pyarrow, parquet = (import_extra(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
    with report_damage(pyarrow.ArrowException), parquet.ParquetFile(path) as file:
        validate_value_count(file.metadata.num_rows * file.metadata.num_columns, "the table")
        frame, schema = file.read().to_pandas(), file.schema_arrow

    units = parse_astropy_units(decode_attribute((schema.metadata or {}).get(b"table_meta_yaml")))
    for field in schema:
        metadata = field.metadata or {}
        if unit := decode_attribute(metadata.get(b"units") or metadata.get(b"unit")):
            units[field.name] = unit
    columns = [
        build_pandas_column(values, str(name), number)
        for number, (name, values) in enumerate(frame.items())
    ]
    if frame.index.nlevels == 1 and (index := build_index_column(frame.index)):
        columns.insert(0, index)
    time_attributes = parse_time_attributes(frame.attrs.get)
    return [replace(c, unit=units.get(c.name, c.unit), **time_attributes) for c in columns]
