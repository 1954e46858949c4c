"""One row of the benchmark table: a job, timed beside its peer or its floor."""

import contextlib
import functools
import importlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

CASES = {}  # suite name -> {label: function that returns the Comparison}
_TIME_BUDGET_SECONDS = 1.0  # after which a call is not repeated


@dataclass
class Comparison:
    """Two calls that do the same job.

    Attributes:
        ours, theirs: Each call is timed, unless it returns the `Seconds` to count.
        reference_name: The name of the peer library, or of the floor's operation.
        is_floor: The reference does less than the job, so its time is a lower bound.
    """

    call: Callable
    reference_name: str
    reference_call: Callable
    is_floor: bool = False


class Seconds(float):
    """A time that a call reports itself: extrapolated from a subset, or without compilation."""


def register_cases(cases):
    """Register a function that returns a `Comparison`, once for each ``label: arguments``."""

    def register_factory(factory):
        suite_cases = CASES.setdefault(factory.__module__.rpartition(".")[2], {})
        for label, arguments in cases.items():
            arguments = arguments if isinstance(arguments, tuple) else (arguments,)
            suite_cases[label] = functools.partial(factory, *arguments)
        return factory

    return register_factory


def measure_case(suite, label):
    """Return the cells of one row. Run it in a new process, since peak memory accumulates."""
    importlib.import_module(f"benchmarks.suites.{suite}")
    # Cases write files to relative paths.
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        comparison = CASES[suite][label]()
        first_time, best_time = _time_call(comparison.call)
        peak = getattr(comparison.call, "peak", None) or _read_peak_memory(os.getpid())
        return (
            first_time,
            best_time,
            peak,
            comparison.reference_name,
            _time_call(comparison.reference_call)[1],
            comparison.is_floor,
        )


class Command:
    """A call that runs ``python ARGUMENTS`` as a process, start-up included."""

    def __init__(self, *arguments):
        self.arguments, self.peak = [sys.executable, *map(str, arguments)], 0.0

    def __call__(self):
        with subprocess.Popen(self.arguments, stdout=subprocess.DEVNULL) as child:
            while child.poll() is None:
                self.peak = max(self.peak, _read_peak_memory(child.pid))
                time.sleep(0.005)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, self.arguments)


def _read_peak_memory(pid):
    """Return the peak RSS in GB. Unlike ``ru_maxrss``, VmHWM is not inherited from the parent."""
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) * 1024 / 1e9 if match else 0.0


def _time_call(call):
    times, start_time = [], time.perf_counter()
    while (elapsed := time.perf_counter() - start_time) < _TIME_BUDGET_SECONDS or (
        len(times) < 3 and elapsed < 12
    ):
        start = time.perf_counter()
        result = call()
        times.append(result if isinstance(result, Seconds) else time.perf_counter() - start)
        del result
    return times[0], min(times)
