"""A report without its posterior, and the selection of one series of a batch."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import build_parameter_error

_MAX_LISTED_NAMES = 12


@dataclass(frozen=True, eq=False)
class ReportTables:
    """The fields of a `Report` that its text, its figure and a comparison need."""

    table: xr.Dataset
    transients: pd.DataFrame
    lines: pd.DataFrame
    spectrum: xr.Dataset
    settings: dict[str, Any]
    sample_statistics: pd.DataFrame

    @property
    def series_sizes(self) -> dict[str, int]:
        """The size of each batch axis. Segments fitted apart belong to their series."""
        sizes = self.table["n"].sizes
        return {str(dim): size for dim, size in sizes.items() if dim not in ("segment", "bin")}

    @property
    def series_count(self) -> int:
        return math.prod(self.series_sizes.values())

    @property
    def segment_count(self) -> int:
        return self.table.sizes.get("segment", 1)

    @property
    def duration(self) -> float:
        """Of the input, in seconds."""
        return self.settings["input"]["shape"][-1] / self.settings["input"]["sample_rate"]

    @property
    def bin_edges(self) -> np.ndarray:
        """In Hz, clipped to the band that was analysed, and to above 0 Hz."""
        table, (low, high) = self.table, self.settings["band"]
        edges = np.append(table["f_low"].values.flat[: table.sizes["bin"]], table["f_high"].max())
        frequency = self.spectrum["frequency"].values
        return edges.clip(max(low, frequency[0] / 1.05), min(high, frequency[-1] * 1.05))

    @property
    def series_names(self) -> list[str]:
        """The channel names or, without any, the indices into the flattened batch."""
        if "channel" in self.table.dims:
            return self.table["channel"].values.tolist()
        if not self.series_sizes and (channels := self.settings["input"].get("channels")):
            return ["+".join(channels)]
        return [str(index) for index in range(self.series_count)]

    def find_series(self, series: int | str) -> int:
        """Return the index into the flattened batch of a channel name or an index."""
        names = self.series_names
        if isinstance(series, str) and series in names:
            return names.index(series)
        if isinstance(series, numbers.Integral) and 0 <= series < len(names):
            return int(series)
        choices = f"from 0 to {len(names) - 1}"
        if names[0] != "0":
            omitted = ", ..." if len(names) > _MAX_LISTED_NAMES else ""
            listed = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
            choices = f"one of {listed}{omitted}, or an index {choices}"
        raise build_parameter_error("series", series, choices)

    def build_indexer(self, index: int) -> dict[str, int]:
        """Return the position of the series ``index`` along each batch axis."""
        sizes = self.series_sizes
        positions = np.unravel_index(index, tuple(sizes.values()))
        return dict(zip(sizes, map(int, positions), strict=True))

    def select_series(self, index: int) -> Self:
        """Return the tables of one series, as if it had been analysed alone."""
        indexer = self.build_indexer(index)
        if not indexer:
            return self
        first, stop = index * self.segment_count, (index + 1) * self.segment_count

        def select_rows(frame: pd.DataFrame) -> pd.DataFrame:
            rows = frame[frame["series"].between(first, stop - 1)]
            return rows.assign(series=rows["series"] - first).reset_index(drop=True)

        described = dict(self.settings["input"])
        described["shape"] = described["shape"][len(indexer) :]
        if "channel" in indexer:
            described["channels"] = [self.series_names[index]]
        return type(self)(
            self.table.isel(indexer, drop=True),
            select_rows(self.transients),
            select_rows(self.lines),
            self.spectrum.isel(indexer, drop=True),
            self.settings | {"input": described},
            self.sample_statistics.iloc[first:stop].reset_index(drop=True),
        )
