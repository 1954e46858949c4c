"""Columns of HDF5 files: GWOSC, gwpy, PyCBC, LISA, netCDF-4, pandas, or any dataset."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...units import parse_frequency_unit
from ..columns import Column, build_columns, index_array
from ..names import decode_attribute, parse_time_attributes, split_label_and_unit
from ..tables import extract_channels_from_arrays
from .cf import (
    decode_cf_column,
    find_auxiliary_names,
    find_time_axis,
    label_channels,
    pad_unwritten_records,
)
from .files import add_path_to_errors
from .gwosc import annotate_gwosc_strain, mask_missing_data
from .mojito import MOJITO_GROUP, decode_mojito_channels
from .pandas_hdf5 import read_pandas_table

_GWOSC_DATASET = "strain/Strain"
_RADLER_DATASET = "H5LISA/PreProcess/TDIdata"
_DEFAULT_DATASETS = (_GWOSC_DATASET, "obs/tdi", _RADLER_DATASET, MOJITO_GROUP)
_UNIT_ATTRIBUTES = ("unit", "units", "Yunits", "Unit", "Units")
_EMPTY_DIMENSION_NAME = "This is a netCDF dimension but not a netCDF variable"


def read_channels(path: Path) -> list[Column]:
    with h5py.File(path, "r") as file:
        groups = _read_groups(path, file)
        laser_frequency = file.attrs.get("laser_frequency") if MOJITO_GROUP in file else None
    channels = [column for group in groups for column in extract_channels_from_arrays(group)]
    if laser_frequency:
        channels = decode_mojito_channels(channels, float(laser_frequency))
    # A known layout has one default dataset. The others can be selected by path.
    for name in _DEFAULT_DATASETS:
        inside = [f"{column.name}/".startswith(f"{name}/") for column in channels]
        if any(inside):
            return [
                column
                if is_inside
                else replace(column, is_explicit_only=True, label="", number=None)
                for column, is_inside in zip(channels, inside, strict=True)
            ]
    return channels


def read_columns(path: Path) -> list[Column]:
    with h5py.File(path, "r") as file:
        return [column for group in _read_groups(path, file) for array in group for column in array]


def _read_groups(path: Path, file: h5py.File) -> list[list[list[Column]]]:
    """Return, for each group, the columns of each of its datasets."""
    path, groups = path.absolute(), [file]
    file.visititems(lambda _, node: groups.append(node) if _is_group(node) else None)
    frame_prefixes = tuple(f"{group.name}/" for group in groups if "pandas_type" in group.attrs)
    return [
        [read_pandas_table(group, partial(_build_dataset_columns, path))]
        if "pandas_type" in group.attrs
        else _read_datasets(path, group, is_netcdf="_NCProperties" in file.attrs)
        for group in groups
        if not group.name.startswith(frame_prefixes)
    ]


def _read_datasets(path: Path, group: h5py.Group, is_netcdf: bool) -> list[list[Column]]:
    datasets = {key: node for key, node in group.items() if _is_dataset(node)}
    auxiliary_names: set[str] = set()
    # Files from before netCDF 4.4.1 have no marker on the root group.
    if is_netcdf := is_netcdf or any("_Netcdf4Dimid" in node.attrs for node in datasets.values()):
        auxiliary_names = find_auxiliary_names((key, node.attrs) for key, node in datasets.items())
        datasets = {
            key: node
            for key, node in datasets.items()
            if not decode_attribute(node.attrs.get("NAME")).startswith(_EMPTY_DIMENSION_NAME)
        }
    # Mojito files declare each group's times in its subgroup "sampling".
    nodes = list(filter(_is_group, (group, group.get("sampling"), group.file)))
    get_group_attribute = cache(partial(_get_group_attribute, nodes))
    arrays = []
    for key, dataset in datasets.items():
        coordinates = [axis[0] for axis in dataset.dims if len(axis)] if is_netcdf else []
        time_axis = find_time_axis([node.name.rpartition("/")[2] for node in coordinates])
        columns = _build_dataset_columns(path, dataset, f"{group.name}/{key}", time_axis)
        columns = _attach_metadata(dataset, columns, get_group_attribute, is_netcdf)
        columns = label_channels(columns, coordinates)
        if len(coordinates) == dataset.ndim == 1:
            columns = [pad_unwritten_records(c, len(coordinates[0])) for c in columns]
        table, is_auxiliary = group.name.lstrip("/"), key in auxiliary_names
        arrays.append(
            [replace(c, table=c.table or table, is_explicit_only=is_auxiliary) for c in columns]
        )
    return arrays


def _is_group(node: Any) -> bool:
    return isinstance(node, h5py.Group)


def _is_dataset(node: Any) -> bool:
    return isinstance(node, h5py.Dataset)


def _build_dataset_columns(
    path: Path, dataset: h5py.Dataset, link: str = "", time_axis: int | None = None
) -> list[Column]:
    name = (link or dataset.name).lstrip("/")  # a dataset in another file has another name
    is_bitfield = dataset.id.get_type().get_class() == h5py.h5t.BITFIELD  # PyTables' booleans
    dtype = np.dtype(bool) if is_bitfield else dataset.dtype
    read = partial(_read_dataset, path, name)
    columns = build_columns(read, dataset.shape or (), dtype, name, time_axis)
    if columns[0].name == name:
        return [replace(columns[0], label=split_label_and_unit(name.rpartition("/")[2])[0])]
    return columns


def _read_dataset(path: Path, name: str, index: tuple[Any, ...], field: str | None) -> np.ndarray:
    # Opened for each read, so that a Series holds no lock on its file.
    with add_path_to_errors(path), h5py.File(path, "r") as file:
        dataset = file[name]
        if (field or dataset.ndim > 1) and _can_memory_map(dataset):
            # HDF5 gathers one column of a table four times as slowly as NumPy does.
            extent = dataset.id.get_offset(), dataset.shape
            mapped = np.memmap(dataset.file.filename, dataset.dtype, "r", *extent)
            return np.array(index_array(mapped, index, field))
        return (dataset.fields(field) if field else dataset)[index]


def _can_memory_map(dataset: h5py.Dataset) -> bool:
    return (
        dataset.id.get_offset() is not None
        and not dataset.dtype.hasobject
        and dataset.id.get_storage_size() == dataset.nbytes
        and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    )


def _attach_metadata(
    dataset: h5py.Dataset,
    columns: list[Column],
    get_group_attribute: Callable[[str], Any],
    is_netcdf: bool,
) -> list[Column]:
    """Return the columns with the metadata that the attributes and the layout declare."""
    if not columns[0].length:
        return columns
    # Attributes are read by name, because h5py raises on some that pandas writes.
    attributes, names = dataset.attrs, set(dataset.attrs)

    def get_attribute(name: str) -> Any:
        if name in names:
            return attributes[name]
        return None if name in (*_UNIT_ATTRIBUTES, "xunit") else get_group_attribute(name)

    metadata = parse_time_attributes(get_attribute)
    if hertz := parse_frequency_unit(decode_attribute(get_attribute("xunit"))) or float(
        "delta_f" in names
    ):
        step = attributes.get("dx", attributes.get("delta_f", math.nan))
        metadata = {"frequency_axis": (attributes.get("x0", 0.0) * hertz, step * hertz)}
    columns = [replace(column, **metadata) for column in columns]
    if unit := next(filter(None, map(decode_attribute, map(get_attribute, _UNIT_ATTRIBUTES))), ""):
        # The first column of a table without its own axis may hold times or frequencies.
        first = int(len(columns) > 1 and not is_netcdf and not any(metadata.values()))
        columns[first:] = [replace(column, unit=unit) for column in columns[first:]]
    columns = [decode_cf_column(column, attributes, is_netcdf) for column in columns]
    if dataset.name == f"/{_GWOSC_DATASET}" and len(columns) == 1 and columns[0].sample_rate:
        return [_build_gwosc_strain(dataset.file, columns[0], columns[0].sample_rate)]
    if dataset.name == f"/{_RADLER_DATASET}" and len(columns) == 4:
        return [
            replace(column, name=f"{_RADLER_DATASET}/{label}", label=label)
            for column, label in zip(columns, "tXYZ", strict=True)
        ]
    return columns


def _get_group_attribute(nodes: list[h5py.Group], name: str) -> Any:
    """Return an attribute or a scalar of the first group in ``nodes`` that has it, or None."""
    for node in nodes:
        if name in node.attrs:
            return node.attrs[name]
        if (value := _read_small_dataset(node, name)) is not None and np.size(value) == 1:
            return value
        owner, _, key = name.rpartition("_")
        if key in _UNIT_ATTRIBUTES and _is_dataset(scalar := node.get(owner)):
            return scalar.attrs.get(key)
    return None


def _read_small_dataset(group: h5py.Group, name: str) -> Any:
    node = group.get(name)
    return node[()] if _is_dataset(node) and (node.size or math.inf) <= 64 else None


def _build_gwosc_strain(file: h5py.File, strain: Column, rate: float) -> Column:
    strain = annotate_gwosc_strain(
        strain, decode_attribute(_read_small_dataset(file, "meta/Detector"))
    )
    if not _is_dataset(mask := file.get("quality/simple/DQmask")):
        return strain
    flags = [
        decode_attribute(flag)
        for flag in np.ravel(_read_small_dataset(file, "quality/simple/DQShortnames"))
    ]
    bit = flags.index("DATA") if "DATA" in flags else 0
    has_data = (mask[()].astype(np.int64) >> bit & 1).astype(bool)
    return mask_missing_data(strain, has_data, rate * float(mask.attrs.get("Xspacing", 1)))
