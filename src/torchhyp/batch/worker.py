"""Collect series of equal shape into stacks, and analyse and store each stack at once."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..analysis.report import Report
from ..errors import InputError
from ..io.lazy import LazyArray
from ..io.series import Series
from .inputs import convert_to_input_error
from .records import Record, write_chunk

# Takes the stack [series, ..., time], and the channel names of its series or of a joint series.
type StackAnalysis = Callable[[Series, Sequence[str]], Report]
type _Member = tuple[Record, Series]

MAX_STACK_VALUES, MAX_STACK_SERIES = 2**24, 256
# An error in one of these does not depend on the data, so it ends the batch at once.
_GLOBAL_PARAMETERS = {
    *("method", "likelihood", "draws", "seed", "device"),
    *("segments", "segment_baseline", "channels", "transient_snr"),
}


@dataclass
class BatchWorker:
    """Analyses the series that one rank is given.

    Attributes:
        on_progress: Called with the number of series that have just been stored, or have failed.
        failures: The source of each series that has no result, with its ``error``.
    """

    directory: Path
    analyse: StackAnalysis
    on_progress: Callable[[int], object]
    records: list[Record] = field(default_factory=list)
    failures: list[Record] = field(default_factory=list)
    _stacks: dict[Any, list[_Member]] = field(default_factory=lambda: defaultdict(list))
    _value_count: int = 0

    def add_series(self, source: Record, series: Series | InputError) -> None:
        if isinstance(series, InputError):
            return self._add_failure(source, series)
        if series.values.size > MAX_STACK_VALUES // 4:  # alone, so that it can be read in parts
            return self._analyse_stack([(source, series)])
        try:
            series = replace(series, values=np.ascontiguousarray(series.values, np.float64))
        except Exception as error:
            return self._add_failure(source, convert_to_input_error(error))
        if self._value_count + series.values.size > MAX_STACK_VALUES:
            self.flush_stacks()
        joint_channels = series.channels if series.values.ndim > 1 else ()
        key = series.values.shape, series.sample_rate, series.valid_band, joint_channels
        self._stacks[key].append((source, series))
        self._value_count += series.values.size
        if len(self._stacks[key]) == MAX_STACK_SERIES:
            self.flush_stacks()
        return None

    def flush_stacks(self) -> None:
        while self._stacks:
            self._analyse_stack(self._stacks.popitem()[1])
        self._value_count = 0

    def _analyse_stack(self, members: list[_Member]) -> None:
        first = members[0][1]

        def read_samples(start: int, stop: int) -> np.ndarray:
            return np.stack([series.values[..., start:stop] for _, series in members])

        values = LazyArray((len(members), *first.values.shape), read_samples)
        stack = replace(first, values=values, start_time=None, channels=(), unit=None)
        is_joint = first.values.ndim > 1
        channels = first.channels if is_joint else [series.channels[0] for _, series in members]
        try:
            report = self.analyse(stack, channels)
        except Exception as error:  # no series may stop the others, whatever it causes
            if _GLOBAL_PARAMETERS.intersection(getattr(error, "parameters", ())):
                raise
            if len(members) == 1:
                self._add_failure(members[0][0], convert_to_input_error(error))
            else:  # bisect, so that only the series at fault fail
                self._analyse_stack(members[: len(members) // 2])
                self._analyse_stack(members[len(members) // 2 :])
            return
        sources = [
            source | {"input": _describe_input(source, series, report, is_alone=len(members) == 1)}
            for source, series in members
        ]
        self.records += write_chunk(self.directory, report, sources)
        self.on_progress(len(members))

    def _add_failure(self, source: Record, error: InputError) -> None:
        self.failures.append(source | {"message": str(error), "parameters": error.parameters})
        self.on_progress(1)


def _describe_input(source: Record, series: Series, report: Report, is_alone: bool) -> Record:
    """Return the ``input`` of the report's settings, had the series been analysed by itself."""
    described = report.settings["input"] | {
        "shape": list(series.values.shape),
        "channels": list(series.channels),
        "file": Path(source["file"]).name,
    }
    if not is_alone:
        described["sha256"] = hashlib.sha256(np.ascontiguousarray(series.values[...].T)).hexdigest()
    known = {"unit": series.unit, "start_time": series.start_time}
    return described | {name: value for name, value in known.items() if value is not None}
