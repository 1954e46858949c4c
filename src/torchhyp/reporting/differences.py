"""How one series' floor, lines and verdicts differ between two reports."""

import math
from statistics import NormalDist

import numpy as np
import pandas as pd

from .flags import CATEGORIES, compute_bin_flags
from .migration import is_migrated
from .tables import ReportTables

_INTERVAL_Z = NormalDist().inv_cdf(0.95)
_MIN_OVERLAP = 0.02  # of a bin's width; a smaller overlap is a difference in the edges only
_MIN_COVERAGE = 0.8  # of a flagged bin by the other band; below it, the cause may lie outside
_LINE_MATCH_STEPS = 3  # frequency steps, beyond the lines' half widths
_LINE_CHANGE_Z = 3.0
_DETECTION_AMPLITUDE = 4.0  # above the floor's; a line with this in one periodogram is listed
_GAUSSIAN, _TRANSIENT_ONLY = CATEGORIES[1:3]


def compare_floors(first: ReportTables, second: ReportTables) -> pd.DataFrame:
    """Return the ratio of the floors in each bin of ``first``, within the band of both."""
    second_edges = second.bin_edges
    first_edges = first.bin_edges
    edges = first_edges.clip(second_edges[0], second_edges[-1])
    is_common = np.diff(edges) > _MIN_OVERLAP * np.minimum(np.diff(first_edges), np.ptp(edges))
    low, high = edges[:-1][is_common], edges[1:][is_common]
    (first_log, first_variance), (second_log, second_variance) = (
        _average_log_floor(tables, low, high) for tables in (first, second)
    )
    log_ratio, error = second_log - first_log, np.sqrt(first_variance + second_variance)
    return pd.DataFrame(
        {
            "f_low": low,
            "f_high": high,
            "first_psd": np.exp(first_log),
            "second_psd": np.exp(second_log),
            "ratio": np.exp(log_ratio),
            "ratio_low": np.exp(log_ratio - _INTERVAL_Z * error),
            "ratio_high": np.exp(log_ratio + _INTERVAL_Z * error),
            "p_value": np.fromiter(map(math.erfc, abs(log_ratio) / error / math.sqrt(2)), float),
        }
    )


def compare_lines(first: ReportTables, second: ReportTables) -> pd.DataFrame:
    """Return the lines that only one report lists, where the other has a verdict."""
    changes = [
        _find_unmatched_lines(second, first).assign(change="appeared"),
        _find_unmatched_lines(first, second).assign(change="vanished"),
    ]
    columns = ["frequency", "change", "strength", "significant"]
    return pd.concat(changes, ignore_index=True).sort_values("frequency")[columns]


def compare_verdicts(first: ReportTables, second: ReportTables) -> pd.DataFrame:
    """Return the bands whose category differs. A cut transient is not a change of verdict.

    With different bins, a category that only moved to an overlapping bin has not changed.
    """
    first_edges, second_edges = first.bin_edges, second.bin_edges
    low, high = _intersect_bins(first_edges[:-1], first_edges[1:], second_edges)
    widths = np.minimum(np.diff(first_edges)[:, None], np.diff(second_edges))
    overlaps = high - low > _MIN_OVERLAP * widths
    is_floor_known = not (is_migrated(first.settings) or is_migrated(second.settings))
    first_labels, second_labels = (_label_bins(each, is_floor_known) for each in (first, second))
    agrees = overlaps & (first_labels[:, None] == second_labels)
    is_first_new = ~agrees.any(1) & (first_labels != _GAUSSIAN)
    is_second_new = ~agrees.any(0) & (second_labels != _GAUSSIAN)
    is_first_new &= (high - low).sum(1) >= _MIN_COVERAGE * np.diff(first_edges)
    is_second_new &= (high - low).sum(0) >= _MIN_COVERAGE * np.diff(second_edges)
    rows, columns = np.nonzero(overlaps & (is_first_new[:, None] | is_second_new))
    return pd.DataFrame(
        {
            "f_low": low[rows, columns],
            "f_high": high[rows, columns],
            "first": first_labels[rows],
            "second": second_labels[columns],
        }
    )


def _intersect_bins(
    low: np.ndarray, high: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the limits ``[band, bin]`` of each band's part in each bin, equal if it has none."""
    return low[:, None].clip(edges[:-1], edges[1:]), high[:, None].clip(edges[:-1], edges[1:])


def _average_log_floor(
    tables: ReportTables, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of ln PSD over each band, and its variance.

    A band that is one bin gets that bin's values. Within a bin, the floor has the baseline's shape.
    """
    table, edges = tables.table, tables.bin_edges
    log_psd = np.log(table["psd"].values)
    if is_migrated(tables.settings):  # there, the PSD of a bin with a line is not its floor
        log_psd[compute_bin_flags(table).non_gaussian] = np.nan
    variance = (np.log(table["psd_high"].values / table["psd_low"].values) / 2 / _INTERVAL_Z) ** 2
    part_low, part_high = _intersect_bins(low, high, edges)
    widths, bin_widths = part_high - part_low, np.diff(edges)
    is_used = widths > _MIN_OVERLAP * np.minimum(bin_widths, (high - low)[:, None])
    with np.errstate(invalid="ignore", divide="ignore"):
        weights = widths * is_used / (widths * is_used).sum(-1, keepdims=True)
        part_means = _average_log_baseline(tables, part_low, part_high)
        part_means += log_psd - _average_log_baseline(tables, edges[:-1], edges[1:])
        part_variances = variance * bin_widths / widths
        return (
            np.sum(weights * part_means, -1, where=is_used),
            np.sum(weights**2 * part_variances, -1, where=is_used),
        )


def _average_log_baseline(tables: ReportTables, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    frequency, log_baseline = (
        tables.spectrum["frequency"].values,
        np.log(tables.spectrum["baseline"].values),
    )
    if not (is_valid := np.isfinite(log_baseline)).any():
        return np.full_like(low, np.nan)
    grid = np.union1d(frequency, np.append(low, high))
    values = np.interp(grid, frequency[is_valid], log_baseline[is_valid])
    integral = np.cumulative_sum(
        np.diff(grid) * (values[1:] + values[:-1]) / 2, include_initial=True
    )
    return (np.interp(high, grid, integral) - np.interp(low, grid, integral)) / (high - low)


def _label_bins(tables: ReportTables, is_floor_known: bool) -> np.ndarray:
    flags = compute_bin_flags(tables.table)
    if not is_floor_known:
        flags = flags._replace(non_gaussian=flags.non_gaussian | flags.lines_only)
    labels = np.array(CATEGORIES)[flags.compute_categories()]
    return np.where(labels == _TRANSIENT_ONLY, _GAUSSIAN, labels)


def _find_unmatched_lines(source: ReportTables, other: ReportTables) -> pd.DataFrame:
    """Return the lines of ``source`` that ``other`` lacks.

    One is ``significant`` if the periodogram of ``other`` is too low for the same line, so that
    neither a line near the detection threshold nor a shorter transform reads as a change.
    """
    edges, lines = other.bin_edges, source.lines
    bin_index = np.searchsorted(edges, lines["frequency"])
    is_compared = np.r_[False, other.table["verdict"].values != "unresolved", False][bin_index]
    for low, high in other.settings["exclude"]:
        is_compared &= ~lines["frequency"].between(low, high).to_numpy()
    (duration, count), (other_duration, other_count) = map(_get_transforms, (source, other))
    frequency, step = lines["frequency"].to_numpy(), 1 / min(duration, other_duration)
    radius = lines["width"].fillna(0).to_numpy() / 2 + _LINE_MATCH_STEPS * step
    separation = abs(frequency[:, None] - other.lines["frequency"].to_numpy())
    is_matched = (
        separation - other.lines["width"].fillna(0).to_numpy() / 2 <= radius[:, None]
    ).any(1)

    peak, floor = _find_peaks(source, frequency, radius)
    other_peak, other_floor = _find_peaks(other, frequency, radius)
    # A stored maximum may belong to a neighbouring line. An unlisted line is below the threshold.
    peak = np.fmin(peak, floor * (1 + lines["strength"].to_numpy()))
    if not is_migrated(other.settings):
        threshold = (1 + _DETECTION_AMPLITUDE / math.sqrt(other_count)) ** 2
        other_peak = np.fmin(other_peak, threshold * other_floor)
    expected = (peak - floor).clip(min=0) * min(1, other_duration / duration)
    # The amplitude of a line in one periodogram has the variance floor / 2.
    error = np.sqrt(floor / count / 2 + other_floor / other_count / 2)
    is_significant = np.sqrt(expected + other_floor) - np.sqrt(other_peak) > _LINE_CHANGE_Z * error
    return lines.assign(significant=is_significant)[is_compared & ~is_matched]


def _get_transforms(tables: ReportTables) -> tuple[float, float]:
    """Return the duration in seconds of one Fourier transform, and the number averaged."""
    duration = tables.settings["segment_duration"] or tables.duration
    return duration, tables.duration / duration


def _find_peaks(
    tables: ReportTables, frequency: np.ndarray, radius: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the periodogram's maximum within ``radius`` of each frequency, and the floor there."""
    grid, highest = tables.spectrum["frequency"].values, tables.spectrum["highest"].values
    # Each stored value stands for the frequencies up to its neighbours.
    lower, upper = np.r_[0, grid[:-1]], np.r_[grid[1:], np.inf]
    is_near = (upper >= (frequency - radius)[:, None]) & (lower <= (frequency + radius)[:, None])
    floor = np.exp(_average_log_floor(tables, frequency - radius, frequency + radius)[0])
    floor = np.where(
        np.isnan(floor), np.interp(frequency, grid, tables.spectrum["baseline"]), floor
    )
    return np.fmax.reduce(np.where(is_near, highest, np.nan), -1), floor
