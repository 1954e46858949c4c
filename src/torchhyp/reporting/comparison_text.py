"""Format the tables of a `ReportComparison` as text."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..io.escaping import escape_control_characters
from .formatting import format_band, format_columns, format_count, format_list, format_p_value

_MAX_LISTED_SERIES, _MAX_LISTED_ITEMS = 30, 8


def format_comparison(
    series: pd.DataFrame, floor: pd.DataFrame, lines: pd.DataFrame, verdicts: pd.DataFrame
) -> list[str]:
    """Return one sentence, then the details of one series, or one line per changed series."""
    details = (
        [*_format_floor(floor), *_format_lines(lines), *_format_verdicts(series.iloc[0], verdicts)]
        if len(series) == 1
        else _format_changed_series(series[series["changed"]], floor, lines)
    )
    return [format_headline(series), *([""] if details else []), *details]


def format_headline(series: pd.DataFrame) -> str:
    if not series["changed"].any():
        scope = f", in any of {len(series):,} series" if len(series) > 1 else ""
        return f"The floor, the lines and the verdicts did not change beyond their errors{scope}."
    if len(series) > 1:
        return f"Of {len(series):,} series, {series['changed'].sum():,} changed."
    row = series.iloc[0]
    clauses = {
        f"the floor moved in {format_count(row['moved_bins'], 'bin')}": row["moved_bins"],
        f"{format_count(row['appeared_lines'], 'line')} appeared": row["appeared_lines"],
        f"{format_count(row['vanished_lines'], 'line')} vanished": row["vanished_lines"],
        f"the verdict changed in {format_count(row['changed_verdicts'], 'band')}": row[
            "changed_verdicts"
        ],
        f"the series went from {row['first']} to {row['second']}": row["first"] != row["second"],
    }
    sentence = format_list([clause for clause, applies in clauses.items() if applies])
    return f"{sentence[0].upper()}{sentence[1:]}."


def format_names(names: Sequence[str]) -> str:
    return _format_limited_list([repr(name) for name in names], _MAX_LISTED_ITEMS)


def _format_limited_list(items: Sequence[str], limit: int) -> str:
    omitted = [f"{len(items) - limit:,} more"] if len(items) > limit else []
    return format_list([*items[:limit], *omitted])


def _format_floor(floor: pd.DataFrame) -> list[str]:
    rows = [
        {
            "band (Hz)": format_band(row.f_low, row.f_high),
            "first PSD": f"{row.first_psd:.2e}",
            "second PSD": f"{row.second_psd:.2e}",
            "ratio [90%]": f"{row.ratio:#.3g} [{row.ratio_low:#.3g} {row.ratio_high:#.3g}]",
            "p": format_p_value(row.p_value),
            "floor": "rose" if row.ratio > 1 else "fell",
        }
        for row in floor[floor["changed"]].itertuples()
    ]
    text = [*format_columns(rows), ""] if rows else []
    if count := floor["ratio"].isna().sum():
        text.append(
            f"The floor is not compared in {format_count(count, 'bin')}, which one report lacks."
        )
    return text


def _format_lines(lines: pd.DataFrame) -> list[str]:
    text = [
        f"Lines {change} at {_format_frequencies(rows, _MAX_LISTED_ITEMS)}."
        for change, rows in lines[lines["significant"]].groupby("change")
    ]
    if count := (~lines["significant"]).sum():
        text.append(f"In one list only, but consistent with both: {format_count(count, 'line')}.")
    return text


def _format_frequencies(lines: pd.DataFrame, limit: int) -> str:
    """List the frequencies of the strongest ``lines``."""
    strongest = lines.nlargest(limit, "strength")["frequency"].sort_values()
    items = [f"{frequency:.5g} Hz" for frequency in strongest]
    return _format_limited_list(items + [""] * (len(lines) - len(items)), limit)


def _format_verdicts(row: pd.Series, verdicts: pd.DataFrame) -> list[str]:
    text = [
        f"{format_band(band.f_low, band.f_high)} Hz: {band.first} -> {band.second}."
        for band in verdicts.itertuples()
    ]
    if row["first_transients"] != row["second_transients"]:
        text.append(f"Transients: {row['first_transients']} -> {row['second_transients']}.")
    return text


def _format_changed_series(
    series: pd.DataFrame, floor: pd.DataFrame, lines: pd.DataFrame
) -> list[str]:
    rows = [
        {
            "series": escape_control_characters(row.series),
            "verdict": row.first if row.first == row.second else f"{row.first} -> {row.second}",
            "changes": _format_changes(row, floor, lines),
        }
        for row in series.head(_MAX_LISTED_SERIES).itertuples()
    ]
    omitted = [f"And {len(series) - len(rows):,} more."] if len(series) > len(rows) else []
    return [*format_columns(rows, is_numeric=False), *omitted] if rows else []


def _format_changes(row: Any, floor: pd.DataFrame, lines: pd.DataFrame) -> str:
    changes = []
    if len(moved := floor[floor["changed"] & (floor["series"] == row.series)]):
        largest = moved.loc[moved["ratio"].combine(1 / moved["ratio"], max).idxmax()]
        changes.append(
            f"floor moved in {format_count(len(moved), 'bin')}, x{largest['ratio']:.3g} "
            f"at {format_band(largest['f_low'], largest['f_high'])} Hz"
        )
    own_lines = lines[lines["significant"] & (lines["series"] == row.series)]
    changes += [
        f"{'line' if len(rows) == 1 else 'lines'} {change} at {_format_frequencies(rows, 2)}"
        for change, rows in own_lines.groupby("change")
    ]
    if row.changed_verdicts:
        changes.append(f"verdict changed in {format_count(row.changed_verdicts, 'band')}")
    if row.first_transients != row.second_transients:
        changes.append(f"transients {row.first_transients} -> {row.second_transients}")
    return "; ".join(changes)
