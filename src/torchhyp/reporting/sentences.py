"""A series' findings in words, from its row of `summary.summarize_series`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from .formatting import format_band, format_count, format_list

type SummaryRow = Mapping[str, Any]


def format_headline(row: SummaryRow) -> str:
    """Return one sentence on the whole series. It says "Gaussian" only if no test objects."""
    if row["verdict"] == "unresolved":
        return f"There is no verdict: {row['reason']}."
    events = format_list(
        [
            format_count(row[f"{noun}_count"], noun)
            for noun in ("line", "transient")
            if row[f"{noun}_count"]
        ]
    )
    faults = [
        f"{label} in {count} of {format_count(row['bin_count'], 'bin')}"
        for label, count in _get_flagged_counts(row).items()
    ]
    if row["samples_non_gaussian"]:
        faults.append(f"non-Gaussian in its samples ({_format_moments(row)})")
    if faults:
        return f"The series is {format_list(faults)}{f', with {events}' if events else ''}."
    subject = f"Apart from {events}, the series" if events else "The series"
    resolved_count = row["bin_count"] - row["unresolved_bins"]
    scope = f" in the {resolved_count} of {row['bin_count']} bins that are resolved"
    return (
        f"{subject} is consistent with stationary Gaussian noise"
        f"{scope if row['unresolved_bins'] else ''}."
    )


def format_batch_headline(summary: pd.DataFrame) -> str:
    """Return one sentence on several series."""
    verdicts = summary["verdict"]
    if (verdicts == "gaussian").all():
        subject = "The series is" if len(summary) == 1 else f"All {len(summary):,} series are"
        return f"{subject} consistent with stationary Gaussian noise."
    non_gaussian = (summary["non_gaussian_bins"] > 0) | summary["samples_non_gaussian"].eq(1)
    non_stationary = summary["non_stationary_bins"] > 0
    has_only_events = verdicts.isin(["non-gaussian", "transient"]) & ~non_gaussian
    counts = {
        ("is", "are", "non-Gaussian"): (non_gaussian & ~non_stationary).sum(),
        ("is", "are", "non-stationary"): (non_stationary & ~non_gaussian).sum(),
        ("is", "are", "both non-Gaussian and non-stationary"): (
            non_gaussian & non_stationary
        ).sum(),
        ("has", "have", "only lines or transients"): has_only_events.sum(),
        ("has", "have", "no verdict"): verdicts.isin(["unresolved", "error"]).sum(),
        ("passes", "pass", "every test"): (verdicts == "gaussian").sum(),
    }
    clauses = [
        f"{count:,} {singular if count == 1 else plural} {predicate}"
        for (singular, plural, predicate), count in counts.items()
        if count
    ]
    return f"Of {len(summary):,} series, {format_list(clauses)}."


def format_evidence(row: SummaryRow) -> str:
    """Return the findings as a short list, the most severe first."""
    if row["verdict"] == "unresolved":
        return row["reason"]
    findings = [
        f"{format_count(count, 'bin')} {label}" for label, count in _get_flagged_counts(row).items()
    ]
    if findings:
        findings[-1] += f", worst {format_band(row['worst_f_low'], row['worst_f_high'])} Hz"
    if row["samples_non_gaussian"]:
        findings.append(f"samples with {_format_moments(row)}")
    if count := row["transient_count"]:
        prefix = "transient" if count == 1 else f"{count:,} transients, loudest"
        findings.append(
            f"{prefix} at {row['transient_time']:.6g} s, SNR {row['transient_snr']:.0f}"
        )
    if count := row["line_count"]:
        prefix = "line" if count == 1 else f"{count:,} lines, strongest"
        floor = " on a Gaussian floor" if row["floor_verdict"] == "gaussian" else ""
        findings.append(f"{prefix} at {row['line_frequency']:.5g} Hz{floor}")
    if row["unresolved_bins"]:
        findings.append(f"{format_count(row['unresolved_bins'], 'bin')} unresolved")
    return "; ".join(findings)


def _get_flagged_counts(row: SummaryRow) -> dict[str, int]:
    counts = {
        "non-Gaussian": row["non_gaussian_bins"],
        "non-stationary": row["non_stationary_bins"],
    }
    return {label: count for label, count in counts.items() if count}


def _format_moments(row: SummaryRow) -> str:
    return f"skewness {row['skewness']:z.2f}, excess kurtosis {row['excess_kurtosis']:z.2f}"
