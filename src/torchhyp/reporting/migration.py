"""Upgrade the groups of a report stored in an earlier format."""

from typing import Any

import numpy as np
import xarray as xr

_FORMAT_2_COLUMNS = (
    *("floor_xi", "floor_xi_low", "floor_xi_high", "floor_p_value"),
    *("line_count", "p_time_residual", "peak_time"),
)
_SAMPLE_STATISTICS = ("skewness", "excess_kurtosis", "xi", "p_value")
_FORMAT_1_NOTE = (
    "This result was stored in format 1. In a bin with a line, its PSD lies above the noise floor, "
    "and its verdicts follow p_time before the transients are cut. It lists at most three lines "
    "per bin. The tests of the floor and of the samples were not recorded."
)


def is_migrated(settings: dict[str, Any]) -> bool:
    """Return whether the report was computed for format 1, and lacks the later columns' values."""
    return settings.get("original_format") == 1


def migrate_format_1(
    groups: dict[str, xr.Dataset], settings: dict[str, Any]
) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    """Return the groups and settings in format 2. Stored values are unchanged, new ones are NaN."""
    table, lines = groups["table"], groups["lines"]
    dims, shape = table["n"].dims, table["n"].shape
    columns = {name: (dims, np.full(shape, np.nan)) for name in _FORMAT_2_COLUMNS}
    columns["floor_verdict"] = (dims, np.full(shape, "unresolved"))
    row_count = table["n"].size // table.sizes["bin"]
    statistics = {name: ("index", np.full(row_count, np.nan)) for name in _SAMPLE_STATISTICS}
    new_groups = {
        "table": table.assign(columns),
        "lines": lines.assign(width=lines["frequency"] * np.nan)[
            ["series", "bin", "frequency", "width", "strength"]
        ],
        "sample_statistics": xr.Dataset(statistics, {"index": np.arange(row_count)}),
    }
    notes = [*settings["notes"], _FORMAT_1_NOTE]
    return groups | new_groups, settings | {"original_format": 1, "notes": notes}
