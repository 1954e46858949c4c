"""Join the consecutive files of a channel into one series, without reading their samples."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..io.lazy import LazyArray
from ..io.series import Series
from .inputs import BatchInput

_GRID_TOLERANCE = 0.05  # samples


class _Part(NamedTuple):
    file: Path
    series: Series
    offset: int = 0  # of its first sample in the joined series

    @property
    def sample_count(self) -> int:
        return self.series.values.shape[-1]


def join_consecutive_inputs(inputs: Iterable[BatchInput]) -> list[BatchInput]:
    """Join the inputs that have the same channel, sample rate and unit.

    Files with start times are sorted by them. A gap no longer than the longer of the two files
    around it becomes NaN. A longer gap, an overlap or a shifted grid starts a new series. Files
    without a clock, or that all start at 0, are joined in the order given.
    """
    failures, groups = [], defaultdict(list)
    for each in inputs:
        if isinstance(series := each.series, Series):
            key = each.channel, f"{series.sample_rate:.9g}", series.unit, series.start_time is None
            groups[key].append(_Part(each.files[0], series))
        else:
            failures.append(each)
    joined = [
        BatchInput(tuple(part.file for part in run), channel, _concatenate_parts(run))
        for (channel, *_), parts in groups.items()
        for run in _iter_runs(parts)
    ]
    return joined + failures


def _iter_runs(parts: list[_Part]) -> Iterator[list[_Part]]:
    """Yield the parts that form one series, each with its offset."""
    if not any(part.series.start_time for part in parts):
        offsets = itertools.accumulate((part.sample_count for part in parts), initial=0)
        yield [part._replace(offset=offset) for part, offset in zip(parts, offsets, strict=False)]
        return
    first, *others = sorted(parts, key=lambda part: part.series.start_time or 0)
    run = [first]
    for part in others:
        previous, start_time = run[-1], part.series.start_time or 0
        rate = previous.series.sample_rate
        step = (start_time - (previous.series.start_time or 0)) * rate
        is_on_grid = abs(step - round(step)) <= _GRID_TOLERANCE + 2 * math.ulp(start_time) * rate
        gap = round(step) - previous.sample_count
        if is_on_grid and 0 <= gap <= max(previous.sample_count, part.sample_count):
            run.append(part._replace(offset=previous.offset + round(step)))
        else:
            yield run
            run = [part]
    yield run


def _concatenate_parts(parts: list[_Part]) -> Series:
    first, last = parts[0].series, parts[-1]
    channel_shape = first.values.shape[:-1]

    def read_samples(start: int, stop: int) -> np.ndarray:
        values = np.full((*channel_shape, stop - start), np.nan)
        for part in parts:
            low, high = max(start, part.offset), min(stop, part.offset + part.sample_count)
            if low < high:
                samples = part.series.values[..., low - part.offset : high - part.offset]
                values[..., low - start : high - start] = samples
        return values

    shape = (*channel_shape, last.offset + last.sample_count)
    return replace(first, values=LazyArray(shape, read_samples))
