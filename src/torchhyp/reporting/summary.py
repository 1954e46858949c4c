"""One row per series: its verdict, the evidence for it, and its rank."""

import enum
import math

import numpy as np
import pandas as pd

from .flags import BinFlags, compute_bin_flags
from .tables import ReportTables

# Gaussian noise exceeds each of these in well under one series in a thousand.
_DECISIVE_P_VALUE, _DECISIVE_SNR, _DECISIVE_STRENGTH = 1e-6, 10.0, 30.0


class Severity(enum.IntEnum):
    """Evidence that a false alarm could give ranks below all decisive evidence."""

    CLEAN = 0
    MARGINAL = 1
    NO_ANSWER = 2
    LINES_OR_TRANSIENTS = 3
    NOISE = 4  # the floor or the samples are non-Gaussian, or the power varies


def summarize_series(tables: ReportTables) -> pd.DataFrame:
    """Return one row per series, in batch order. The bins of all its segments count alike."""
    count = tables.series_count

    def get_column(name: str) -> np.ndarray:
        return tables.table[name].values.reshape(count, -1)

    flags = compute_bin_flags(tables.table)
    flags = BinFlags(*(flag.reshape(count, -1) for flag in flags))
    p_values = {
        name: np.fmin.reduce(get_column(name), -1)
        for name in ("p_value", "floor_p_value", "p_time", "p_time_residual")
    }
    # The most significant of the bins with the series' most severe category.
    categories = flags.compute_categories()
    least_p_value = np.fmin(get_column("p_value"), get_column("p_time"))
    is_candidate = categories == categories.max(-1, keepdims=True)
    worst = np.where(is_candidate, np.nan_to_num(least_p_value, nan=1), np.inf).argmin(-1)
    least_stationary = np.nan_to_num(get_column("p_time_residual"), nan=1).argmin(-1)
    rows = np.arange(count)
    peak_time = get_column("peak_time")[rows, least_stationary]
    summary = pd.DataFrame(
        {
            **p_values,
            **_summarize_samples(tables),
            "bin_count": categories.shape[-1],
            "non_gaussian_bins": flags.non_gaussian.sum(-1),
            "non_stationary_bins": flags.non_stationary.sum(-1),
            "line_bins": flags.lines_only.sum(-1),
            "unresolved_bins": flags.unresolved.sum(-1),
            "worst_f_low": get_column("f_low")[rows, worst],
            "worst_f_high": get_column("f_high")[rows, worst],
            "peak_time": np.where(flags.non_stationary.any(-1), peak_time, np.nan),
            "line_count": _count_events(tables, tables.lines).max(-1),  # segments repeat a line
            **_find_largest_events(tables, tables.lines, "line", "strength", "frequency"),
            "transient_count": _count_events(tables, tables.transients).sum(-1),
            **_find_largest_events(tables, tables.transients, "transient", "snr", "time"),
            "used": np.fmin.reduce(get_column("used"), -1),
            "reason": np.where(flags.unresolved.all(-1), get_column("reason")[:, 0], ""),
        }
    )
    floor_verdicts = get_column("floor_verdict")
    floor_choices = ["non-gaussian", "gaussian"]
    floor_conditions = [(floor_verdicts == choice).any(-1) for choice in floor_choices]
    summary.insert(0, "floor_verdict", np.select(floor_conditions, floor_choices, "unresolved"))
    summary.insert(0, "verdict", _compute_verdicts(summary))
    return summary.assign(severity=_compute_severities(summary))


def sort_worst_first(summary: pd.DataFrame) -> pd.DataFrame:
    """Sort by severity, the flagged fraction of the band, the loudest event, and the p-value."""
    flagged_bins = summary["non_gaussian_bins"] + summary["non_stationary_bins"]
    keys = pd.DataFrame(
        {
            "severity": summary["severity"],
            "fraction": flagged_bins / summary["bin_count"] + summary["samples_non_gaussian"].eq(1),
            "energy": np.fmax(summary["line_strength"], summary["transient_snr"] ** 2 / 2),
            "p_value": -summary[["p_value", "p_time", "sample_p_value"]].min(axis=1),
        }
    )
    return summary.loc[keys.sort_values(list(keys), ascending=False, kind="stable").index]


def choose_series_labels(summary: pd.DataFrame) -> list[str]:
    """Return the first of a batch's channels, files and full names that tells its rows apart."""
    file_names = summary["name"].str.partition("/")[0]
    candidates = (summary["channel"], file_names, summary["name"])
    return next(labels for labels in candidates if labels.is_unique).tolist()


def _summarize_samples(tables: ReportTables) -> dict[str, np.ndarray]:
    """Return the statistics of each series or, if it has segments, of its least Gaussian one."""
    count, names = tables.series_count, ["p_value", "skewness", "excess_kurtosis"]
    statistics = tables.sample_statistics.reindex(
        index=range(count * tables.segment_count), columns=names
    )
    values = statistics.to_numpy(float).reshape(count, -1, len(names))
    worst = np.nan_to_num(values[..., 0], nan=2).argmin(-1)
    p_value, skewness, excess_kurtosis = values[np.arange(count), worst].T
    return {
        "samples_non_gaussian": p_value < tables.settings.get("sample_threshold", 0),
        "sample_p_value": p_value,
        "skewness": skewness,
        "excess_kurtosis": excess_kurtosis,
    }


def _count_events(tables: ReportTables, events: pd.DataFrame) -> np.ndarray:
    """Return the number of ``events``, ``[series, segment]``."""
    shape = (tables.series_count, tables.segment_count)
    return np.bincount(events["series"].to_numpy(int), minlength=math.prod(shape)).reshape(shape)


def _find_largest_events(
    tables: ReportTables, events: pd.DataFrame, noun: str, size: str, position: str
) -> dict[str, np.ndarray]:
    """Return the size and the position of each series' largest event."""
    series = events["series"].to_numpy(int) // tables.segment_count
    largest = events.assign(series=series).sort_values(size).drop_duplicates("series", keep="last")
    largest = largest.set_index("series").reindex(range(tables.series_count))
    return {
        f"{noun}_{size}": largest[size].to_numpy(float),
        f"{noun}_{position}": largest[position].to_numpy(float),
    }


def _compute_verdicts(summary: pd.DataFrame) -> np.ndarray:
    has_flagged_bins = summary["non_gaussian_bins"] + summary["line_bins"] > 0
    non_gaussian = has_flagged_bins | summary["samples_non_gaussian"]
    non_stationary = summary["non_stationary_bins"] > 0
    conditions = {
        "both": non_gaussian & non_stationary,
        "non-gaussian": non_gaussian,
        "non-stationary": non_stationary,
        "unresolved": summary["unresolved_bins"] == summary["bin_count"],
        "transient": summary["transient_count"] > 0,
    }
    return np.select(list(conditions.values()), list(conditions), "gaussian")


def _compute_severities(summary: pd.DataFrame) -> np.ndarray:
    def is_decisive(flag: str, name: str, fallback: str | None = None) -> pd.Series:
        p_value = summary[name].fillna(summary[fallback or name])
        return (summary[flag] > 0) & (p_value < _DECISIVE_P_VALUE)

    conditions = {
        Severity.NOISE: is_decisive("non_gaussian_bins", "floor_p_value", "p_value")
        | is_decisive("non_stationary_bins", "p_time_residual", "p_time")
        | is_decisive("samples_non_gaussian", "sample_p_value"),
        Severity.LINES_OR_TRANSIENTS: (summary["p_value"] < _DECISIVE_P_VALUE)
        | (summary["line_strength"] > _DECISIVE_STRENGTH)
        | (summary["transient_snr"] > _DECISIVE_SNR),
        Severity.NO_ANSWER: summary["verdict"] == "unresolved",
        Severity.MARGINAL: (summary["verdict"] != "gaussian") | (summary["line_count"] > 0),
    }
    return np.select(list(conditions.values()), list(map(int, conditions)), int(Severity.CLEAN))
