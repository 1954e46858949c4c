"""TDI channels of LISA's Mojito L1 files, in the layout that the ``mojito`` package defines."""

from dataclasses import replace

import numpy as np

from ..columns import Column

MOJITO_GROUP = "tdis"


def decode_mojito_channels(channels: list[Column], laser_frequency: float) -> list[Column]:
    """Convert TDI channels from Hz to fractional frequency, with NaN where they are flagged."""
    by_name = {column.name: column for column in channels}

    def decode_channel(column: Column) -> Column:
        group, _, label = column.name.rpartition("/")
        if group != MOJITO_GROUP or column.error_message:
            return column
        if label.endswith("_flags"):
            return replace(column, is_explicit_only=True)
        is_single_link = label.startswith("eta_")
        flags = by_name.get(f"{group}/{'eta' if is_single_link else 'tdi'}_flags")
        if flags and flags.length != column.length:
            return replace(column, error_message=f"and {flags.display_name} differ in length")

        def read_decoded(rows: slice) -> np.ndarray:
            values = column.read(rows).astype(np.float64, copy=False) / laser_frequency
            if flags:
                values[flags.read(rows) != 0] = np.nan
            return values

        return replace(
            column,
            read=read_decoded,
            unit=None,
            aliases=() if is_single_link else (label.removesuffix("2"),),
            is_explicit_only=column.is_explicit_only or is_single_link,
        )

    return [decode_channel(column) for column in channels]
