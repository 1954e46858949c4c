"""Classify the columns of a table as its time column and its channels."""

import operator
from dataclasses import replace
from functools import reduce

import numpy as np

from .columns import FREQUENCY_SERIES_ERROR, TIME_COLUMN_ERROR, Column
from .names import is_counter_label, is_frequency_label, is_time_label, may_be_time_label
from .tdi import AET_FROM_XYZ

_TDI_LABELS = {"tdi channel 1": "A", "tdi channel 2": "E", "tdi channel 3": "T"}


def extract_channels_from_arrays(arrays: list[list[Column]]) -> list[Column]:
    """Return the channels of sibling arrays, as in a .npz file or an HDF5 group.

    Each array is a separate table, but an array of times applies to all others of its length.
    """
    channels: list[Column] = []
    columns_by_length: dict[int, list[Column]] = {}
    for columns in arrays:
        if len(columns) > 1 and find_time_column(columns):
            channels += extract_channels(columns)
        else:
            columns_by_length.setdefault(columns[0].length, []).extend(columns)
    for table in columns_by_length.values():
        channels += extract_channels(table, is_ordered=table[0].name == "arr_0")
    return channels


def extract_channels(table: list[Column], *, is_ordered: bool = True) -> list[Column]:
    """Return the columns of one table, each with the table's time column attached.

    If ``is_ordered``, the column order is meaningful, so an unnamed first column may hold times.
    """
    times = find_time_column(table, is_ordered=is_ordered)
    is_frequency_series = (
        not times and len(table) > 1 and any(_is_frequency_axis(column) for column in table)
    )
    table = [
        replace(c, error_message=FREQUENCY_SERIES_ERROR)
        if is_frequency_series or c.frequency_axis
        else c
        for c in table
    ]
    channels = [
        replace(column, error_message=TIME_COLUMN_ERROR, is_explicit_only=True)
        if column is times
        else replace(
            column,
            times=times,
            label=_TDI_LABELS.get(column.label.casefold(), column.label),
            is_explicit_only=column.is_explicit_only
            or (times is not None and _is_another_axis(column)),
        )
        for column in table
    ]
    return channels + _build_tdi_combinations(channels, "") + _build_tdi_combinations(channels, "2")


def find_time_column(table: list[Column], *, is_ordered: bool = True) -> Column | None:
    if len(table) < 2 or not table[0].length:
        return None
    for is_time in (
        lambda c: c.dtype.kind in "mM" and len(np.unique(c.read(slice(0, 4)))) > 2,
        lambda c: " since " in (c.unit or "") and bool(c.label) and is_axis(c),
        lambda c: may_be_time_label(c.label) and is_axis(c),
        lambda c: c.dtype.kind in "mM",
        lambda c: is_time_label(c.label),
    ):
        if match := next(filter(is_time, table), None):
            return match
    # A row counter is the fallback time column, and often precedes a better one.
    leading = table[: 1 + is_row_counter(table[0])] if is_ordered else []
    if any(_is_frequency_axis(column) for column in leading):
        return None
    axes = [c for c in leading if is_axis(c) and (not c.label or _is_regular(c))]
    return axes[-1 if len(table) > 2 else 0] if axes else None


def is_row_counter(column: Column) -> bool:
    """Whether the column holds row numbers, which do not determine the sample rate."""
    if may_be_time_label(column.label) or column.unit or column.dtype.kind not in "iuf":
        return False
    if is_counter_label(column.label):
        return True
    head = _read_finite_head(column)
    is_integer = column.dtype.kind in "iu" and len(head) > 1
    return bool(is_integer and abs(head[0]) < 1e8 and abs(np.median(np.diff(head))) == 1)


def may_be_spectrum(channel: Column) -> bool:
    """Whether an unnamed channel looks like a spectrum whose frequencies were read as times."""
    if channel.label or not channel.times or channel.times.label:
        return False
    if channel.times.dtype.kind not in "iuf":
        return False
    values = _read_finite_head(channel)
    nonzero_values = values[values != 0]
    return bool(len(nonzero_values) > 16 and 0 < nonzero_values.min() < nonzero_values.max() / 100)


def _read_finite_head(column: Column) -> np.ndarray:
    head = column.read(slice(0, 4096)).astype(np.float64)
    return head[np.isfinite(head)]


def is_axis(column: Column) -> bool:
    """Whether the values are monotonic, as times or frequencies are, except for 2% of steps."""
    if column.dtype.kind not in "iuf" or column.length < 2:
        return False
    steps = np.diff(_read_finite_head(column))
    minority_count, majority_count = sorted([(steps > 0).sum(), (steps < 0).sum()])
    return bool(majority_count > 50 * minority_count)


def _is_regular(column: Column) -> bool:
    """Whether most steps are equal, which distinguishes times from a drifting channel."""
    steps = np.diff(_read_finite_head(column))
    return bool(np.isclose(steps, np.median(steps), rtol=0.05, atol=0).mean() > 0.5)


def _is_frequency_axis(column: Column) -> bool:
    return is_frequency_label(column.label, column.unit) and is_axis(column)


def _is_another_axis(column: Column) -> bool:
    is_named = may_be_time_label(column.label) or is_counter_label(column.label)
    return (is_named or (column.number == 0 and is_row_counter(column))) and is_axis(column)


def _build_tdi_combinations(channels: list[Column], suffix: str) -> list[Column]:
    """Return LISA's A, E and T if the table has X, Y and Z, all with a generation ``suffix``."""
    by_label = {c.label.upper(): c for c in channels if not c.error_message}
    if not all(letter + suffix in by_label for letter in "XYZ"):
        return []
    x, y, z = (by_label[letter + suffix] for letter in "XYZ")

    def build_combination(label: str, weights: np.ndarray) -> Column:
        def read_combination(rows: slice) -> np.ndarray:
            parts = zip(weights, (x, y, z), strict=True)
            return reduce(
                operator.iadd, (weight * part.read(rows) for weight, part in parts if weight)
            )

        name = x.name.rpartition(x.label)[0] + label
        return replace(
            x, name=name, label=label, read=read_combination, number=None, is_explicit_only=True
        )

    combinations = zip([letter + suffix for letter in "AET"], AET_FROM_XYZ, strict=True)
    return [
        build_combination(label, weights)
        for label, weights in combinations
        if label not in by_label
    ]
