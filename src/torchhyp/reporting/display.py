"""Format a report as text: one overall sentence, the table, the details, and a conclusion."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..io.escaping import escape_control_characters
from .flags import BinFlags, compute_bin_flags
from .formatting import (
    format_band,
    format_columns,
    format_count,
    format_flagged_bands,
    format_list,
    format_p_value,
    format_relative_interval,
)
from .migration import is_migrated
from .sentences import format_batch_headline, format_evidence, format_headline
from .summary import sort_worst_first, summarize_series
from .tables import ReportTables

_MAX_LISTED_TRANSIENTS, _MAX_LISTED_LINES = 10, 8
_MAX_CHANNEL_TABLES, _MAX_LISTED_CHANNELS, _MAX_LISTED_SERIES = 4, 100, 10
_MAX_SUMMARY_ROWS, _MAX_LISTED_ERRORS, _MAX_EVIDENCE_WIDTH = 15, 10, 80


def format_report(tables: ReportTables) -> str:
    summary = summarize_series(tables)
    rows = summary.to_dict("records") if len(summary) <= _MAX_CHANNEL_TABLES else []
    is_batch = tables.table["n"].ndim > 1
    headline = format_headline(rows[0]) if len(summary) == 1 else format_batch_headline(summary)
    if not is_batch:
        body = [*_format_bin_table(tables), "", *_format_lines(tables.lines)]
    elif tables.table["n"].dims == ("channel", "bin") and rows:
        body = []
        for index, (name, row) in enumerate(zip(tables.series_names, rows, strict=True)):
            channel = tables.select_series(index)
            body += [f"Channel {name!r}. {format_headline(row)}", *_format_bin_table(channel)]
            body += [*_format_lines(channel.lines), ""]
    else:
        body = _format_batch(tables, summary)
    conclusion = (
        _format_batch_conclusion(tables.table)
        if is_batch
        else _format_conclusion(tables.table, rows[0]["samples_non_gaussian"])
    )
    details = [*_format_transients(tables), *tables.settings["notes"]]
    return "\n".join([headline, "", *body, *details, conclusion])


def format_summary(summary: pd.DataFrame) -> str:
    """Return one sentence on a batch directory's ``summary``, its first rows, and its errors."""
    is_listed = np.arange(len(summary)) < _MAX_SUMMARY_ROWS
    is_error = summary["verdict"] == "error"
    listed = summary[is_listed | (is_error & (is_error.cumsum() <= _MAX_LISTED_ERRORS))]
    labels = [name for name in ("file", "channel") if summary[name].replace("", None).nunique() > 1]
    if (file_names := listed["file"].map(lambda file: Path(file).name)).nunique() == listed[
        "file"
    ].nunique():
        listed = listed.assign(file=file_names)
    lines = _format_ranking(listed.to_dict("records"), labels or ["file", "channel"])
    if omitted_count := len(summary) - len(listed):
        lines.append(f"And {omitted_count:,} more that rank lower.")
    return "\n".join([format_batch_headline(summary), "", *lines])


def _format_ranking(rows: Sequence[Mapping[str, Any]], labels: Sequence[str]) -> list[str]:
    """Return one line per row: its ``labels``, its ``verdict`` and its ``evidence``."""
    cells = [
        {name: escape_control_characters(row[name]) for name in (*labels, "verdict", "evidence")}
        for row in rows
    ]
    for row in cells:
        if row["verdict"] != "error":
            row["evidence"] = textwrap.shorten(
                row["evidence"], _MAX_EVIDENCE_WIDTH, placeholder=" ..."
            )
    return format_columns(cells, is_numeric=False)


def _format_batch(tables: ReportTables, summary: pd.DataFrame) -> list[str]:
    """Return the channels worst first or, without names, the bins and the worst series."""
    table, ranked = tables.table, sort_worst_first(summary.assign(name=tables.series_names))
    if "channel" in table.dims:
        label, listed, lines = "channel", ranked.head(_MAX_LISTED_CHANNELS), []
    else:
        ranked = ranked[(ranked["verdict"] != "gaussian") & (len(ranked) > 1)]
        label, listed = "series", ranked.head(_MAX_LISTED_SERIES)
        rows = [_format_batch_row(table.isel(bin=index)) for index in range(table.sizes["bin"])]
        lines = [*format_columns(rows), ""]
    if len(listed):
        series_rows = [
            {label: row["name"], "verdict": row["verdict"], "evidence": format_evidence(row)}
            for row in listed.to_dict("records")
        ]
        omitted_count = len(ranked) - len(listed)
        lines += _format_ranking(series_rows, [label])
        lines += [f"And {omitted_count:,} more that rank lower.", ""] if omitted_count else [""]
    return lines


def _format_batch_row(column: xr.Dataset) -> dict[str, str]:
    verdicts, counts = np.unique(column["verdict"], return_counts=True)
    return {
        "band (Hz)": format_band(column["f_low"].values.flat[0], column["f_high"].values.flat[0]),
        "median PSD": f"{float(column['psd'].median()):.2e}",
        "median xi": f"{float(column['xi'].median()):.2f}",
        "verdicts": ", ".join(f"{n} {name}" for name, n in zip(verdicts, counts, strict=True)),
    }


def _format_bin_table(tables: ReportTables) -> list[str]:
    """Return one line per bin of a single series."""
    flags, is_format_1 = compute_bin_flags(tables.table), is_migrated(tables.settings)
    has_residual = bool(tables.transients["cut"].any()) and not is_format_1
    rows = []
    for index, row in enumerate(tables.table.to_dataframe().to_dict("records")):
        cells = {
            "PSD": f"{row['psd']:.2e}",
            "90% (%)": format_relative_interval(row["psd"], row["psd_low"], row["psd_high"]),
            "xi [90%]": f"{row['xi']:.2f} [{row['xi_low']:.2f} {row['xi_high']:.2f}]",
            # At large d, xi is on another scale and soon saturates.
            **({"excess": f"{row['excess_variance']:+.0%}"} if tables.settings["dof"] > 2 else {}),
            "p": format_p_value(row["p_value"]),
            **({} if is_format_1 else {"p_floor": format_p_value(row["floor_p_value"])}),
            "p_time*" if has_residual else "p_time": format_p_value(
                row["p_time_residual" if has_residual else "p_time"]
            ),
        }
        reason = (
            row["reason"]
            if is_format_1 or flags.unresolved[index]
            else _format_reason(row, BinFlags(*(flag[index] for flag in flags)))
        )
        rows.append(
            {
                "band (Hz)": format_band(row["f_low"], row["f_high"]),
                **(dict.fromkeys(cells, "-") if math.isnan(row["psd"]) else cells),
                "verdict": row["verdict"] + (f": {reason}" if reason else ""),
            }
        )
    footnote = ["* With the transients cut: p_time_residual."] if has_residual else []
    return [*format_columns(rows), *footnote]


def _format_reason(row: dict[str, Any], flags: BinFlags) -> str:
    reasons = []
    if flags.lines_only:
        reasons.append(f"{'lines' if row['line_count'] > 1 else 'line'} on a Gaussian floor")
    elif flags.non_gaussian and row["line_count"] and row["floor_verdict"] != "gaussian":
        is_tested = row["floor_verdict"] == "non-gaussian"
        floor = "and the floor too" if is_tested else "floor unresolved"
        reasons.append(f"{format_count(row['line_count'], 'line')}, {floor}")
    elif row["verdict"] == "non-gaussian":
        reasons += filter(None, [row["reason"].partition(";")[0]])
    elif flags.non_gaussian and row["verdict"] in ("gaussian", "non-stationary"):
        reasons.append("non-Gaussian floor")
    if flags.non_stationary and not math.isnan(row["peak_time"]):
        reasons.append(f"worst at {row['peak_time']:.5g} s")
    if flags.transient_only and not reasons:
        reasons.append("once a transient is cut")
    return "; ".join(reasons)


def _format_lines(lines: pd.DataFrame) -> list[str]:
    if lines.empty:
        return []
    strongest = lines.nlargest(_MAX_LISTED_LINES, "strength")["frequency"].sort_values()
    subject = format_count(len(lines), "line")
    subject += f"; the {len(strongest)} strongest" if len(strongest) < len(lines) else ""
    return [f"{subject} at {format_list([f'{f:.5g}' for f in strongest])} Hz."]


def _format_transients(tables: ReportTables) -> list[str]:
    transients, names = tables.transients, tables.series_names
    lines = []
    for event in transients.nlargest(_MAX_LISTED_TRANSIENTS, "snr").sort_index().itertuples():
        name = names[event.series // tables.segment_count]
        source = f"channel {name!r}" if "channel" in tables.table.dims else f"series {name}"
        lines.append(
            f"Transient at {event.time:.6g} s"
            + (
                f" ({event.clock_time:.3f} on the data's clock)"
                if "clock_time" in transients
                else ""
            )
            + (f" in {source}" if tables.series_sizes else "")
            + f", {format_band(event.f_low, event.f_high)} Hz, SNR {event.snr:.0f}: "
            + ("cut out of the fit." if event.cut else "kept in the fit.")
        )
    omitted_count = len(transients) - len(lines)
    return [*lines, f"And {omitted_count} fainter transients."] if omitted_count else lines


def _format_conclusion(table: xr.Dataset, are_samples_non_gaussian: bool) -> str:
    flags = compute_bin_flags(table)
    is_floor_tested = table["floor_p_value"].notnull().any()
    flagged_by_label = {
        "non-Gaussian" if is_floor_tested else "non-Gaussian (or narrow lines)": flags.non_gaussian,
        "non-stationary": flags.non_stationary,
        "unresolved": flags.unresolved,
    }
    low, high = table["f_low"].values, table["f_high"].values
    clauses = [
        f"{label} in {flagged.sum()} of {len(low)} bins "
        f"({format_flagged_bands(low, high, flagged)} Hz)"
        for label, flagged in flagged_by_label.items()
        if flagged.any()
    ]
    is_remaining = ~np.any(list(flagged_by_label.values()), 0)
    if count := (flags.lines_only & is_remaining).sum():
        finding = "lines" if are_samples_non_gaussian else "lines on a Gaussian floor"
        clauses.append(f"{finding} in {count} of {len(low)} bins")
    if count := (~flags.lines_only & is_remaining).sum():
        whole = f"all {count} bins" if count > 1 else "the one bin"
        scope = f"the other {count}" if clauses else whole
        clauses.append(
            f"Fourier coefficients that pass the tests in {scope}"
            if are_samples_non_gaussian
            else f"consistent with stationary Gaussian noise in {scope}"
        )
    sentence = "; ".join(["non-Gaussian samples"] * are_samples_non_gaussian + clauses)
    return f"{sentence[0].upper()}{sentence[1:]}."


def _format_batch_conclusion(table: xr.Dataset) -> str:
    flags = compute_bin_flags(table)
    flagged_by_label = {
        "non-Gaussian (or narrow lines)": flags.non_gaussian | flags.lines_only,
        "non-stationary": flags.non_stationary,
        "unresolved": flags.unresolved,
    }
    counts = ", ".join(
        f"{label} in {each.any(-1).sum()}" for label, each in flagged_by_label.items()
    )
    noun = "segments" if "segment" in table.dims else "series"
    return f"Of {flags.unresolved[..., 0].size} {noun}, some bin is {counts}."
