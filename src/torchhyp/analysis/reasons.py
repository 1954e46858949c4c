"""The ``reason`` column: what lies behind a bin's verdict, in words."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

_MAX_NAMED_LINES = 3


class TransientOverlaps(NamedTuple):
    """An entry wherever a transient's band overlaps a bin, from the faintest to the loudest."""

    series: np.ndarray
    bin: np.ndarray
    time: np.ndarray


def find_transient_overlaps(transients: pd.DataFrame, edges: np.ndarray) -> TransientOverlaps:
    order = transients["snr"].to_numpy().argsort()
    series, time, low, high = (
        transients[name].to_numpy()[order] for name in ("series", "time", "f_low", "f_high")
    )
    event, bin_index = np.nonzero((low[:, None] < edges[1:]) & (high[:, None] > edges[:-1]))
    return TransientOverlaps(series[event], bin_index, time[event])


def format_reasons(
    is_non_gaussian: np.ndarray,
    is_heavy_tailed: np.ndarray,
    lines: pd.DataFrame,
    overlaps: TransientOverlaps,
    unresolved_reasons: dict[str, np.ndarray],
    invalid_series: dict[int, str],
) -> np.ndarray:
    """Return the text of each bin, ``[..., bin]``. The first unresolved reason takes precedence."""
    shape = (-1, is_non_gaussian.shape[-1])
    frequencies, times, clauses = defaultdict(list), defaultdict(list), defaultdict(list)
    for *key, frequency in zip(lines["series"], lines["bin"], lines["frequency"], strict=True):
        if is_non_gaussian.reshape(shape)[*key]:
            frequencies[*key].append(frequency)
    for *key, time in zip(*overlaps, strict=True):
        times[*key].append(time)
    for pair, values in frequencies.items():
        clauses[pair].append(_format_lines(values))
    for pair in zip(*is_heavy_tailed.reshape(shape).nonzero(), strict=True):
        clauses[pair].append("heavy-tailed samples")
    for pair, values in times.items():
        clauses[pair].append(
            f"{len(values)} transients" if values[1:] else f"transient at {values[0]:.6g} s"
        )

    reasons = np.full(is_non_gaussian.shape, "", dtype=object)
    for pair, texts in clauses.items():
        reasons.reshape(shape)[pair] = "; ".join(texts)
    for reason, mask in reversed(unresolved_reasons.items()):
        reasons[mask] = reason
    for series, reason in invalid_series.items():
        reasons.reshape(shape)[series] = reason
    return reasons.astype(str)


def _format_lines(frequencies: list[float]) -> str:
    """Name the first few of ``frequencies``, which are strongest first."""
    named = ", ".join(f"{frequency:.5g}" for frequency in frequencies[:_MAX_NAMED_LINES])
    omitted_count = len(frequencies) - _MAX_NAMED_LINES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return f"line{'s' * (len(frequencies) > 1)} at {named} Hz{suffix}"
