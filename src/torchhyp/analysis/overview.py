"""The periodogram, its baseline and the power over time, reduced to what a figure can show."""

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from ..spectra.bins import Bins
from ..tensors import as_numpy
from .bin_statistics import BinStatistics

_COLUMN_COUNT = 1500
_MAX_VALUE_COUNT = 300_000  # over a batch, whose series get fewer columns each
_MIN_COLUMN_COUNT = 200


def group_frequencies(frequencies: Tensor, count: int = _COLUMN_COUNT) -> tuple[Bins, Tensor]:
    """Return up to ``count`` groups that are even in ln f, and the middle index of each."""
    first, last = frequencies[:: len(frequencies) - 1].tolist()
    starts = frequencies.new_tensor(np.geomspace(first, last, count, endpoint=False))
    indices = as_numpy(torch.searchsorted(frequencies, starts))
    offsets = torch.as_tensor(np.unique([*indices, len(frequencies)]), device=frequencies.device)
    groups = Bins(frequencies[offsets.clamp(max=len(frequencies) - 1)], offsets)
    return groups, (offsets[:-1] + offsets[1:] - 1) // 2


def build_overview(statistics: BinStatistics, axes: dict[str, np.ndarray]) -> xr.Dataset:
    """Return `Report.spectrum`."""
    power, time, shape = statistics.power, statistics.time, statistics.power.batch_shape
    count = min(_COLUMN_COUNT, max(_MIN_COLUMN_COUNT, _MAX_VALUE_COUNT // shape.numel()))
    groups, middle = group_frequencies(power.frequencies, count)
    columns = {
        "lowest": (("frequency",), groups.reduce(power.periodogram, "min")),
        "highest": (("frequency",), groups.reduce(power.periodogram, "max")),
        "baseline": (("frequency",), power.baseline[..., middle]),
        "relative_power": (
            ("bin", "time"),
            time.relative_power.float().view(*shape, len(statistics.bins), -1),
        ),
        "block_time": (("time",), time.block_time.reshape(*shape, -1)),
    }
    return xr.Dataset(
        {name: ((*axes, *dims), as_numpy(column)) for name, (dims, column) in columns.items()},
        {**axes, "frequency": as_numpy(power.frequencies[middle])},
    )
