"""`compare_reports`: what changed between two reports, or two batches."""

from collections import Counter
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from ..errors import InputError, build_parameter_error
from ..io import archive
from ..io.atomic import write_together
from ..reporting import comparison_text
from ..reporting.differences import compare_floors, compare_lines, compare_verdicts
from ..reporting.migration import is_migrated
from ..reporting.storage import (
    TABLE_GROUPS,
    is_batch_directory,
    read_batch_series,
    read_batch_summary,
    read_report,
)
from ..reporting.summary import choose_series_labels, summarize_series
from ..reporting.tables import ReportTables

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .report import Report

type ReportSource = Report | str | PathLike[str]

_FALSE_ALARM_RATE = 0.01  # that an unchanged floor is called changed in any bin
FIGURE_FILE = "comparison.png"
_TABLE_NAMES = ("series", "floor", "lines", "verdicts")
OUTPUT_FILES = (FIGURE_FILE, *(f"comparison-{name}.csv" for name in _TABLE_NAMES))


@dataclass(frozen=True, eq=False, repr=False)
class ReportComparison:
    """How a second report differs from a first. Each table has a ``series`` column of names.

    Attributes:
        series: One row per pair of series, the most changed first: their ``first`` and ``second``
            verdicts, their transient counts, and the counts of each kind of change.
        floor: One row per bin of the first report: the ``ratio`` of the second floor to the first,
            its 90% interval, its ``p_value``, and whether it ``changed``.
        lines: The lines that ``appeared`` or ``vanished``, and whether that is ``significant``.
        verdicts: The bands whose verdict changed from ``first`` to ``second``.
        notes: The series without a counterpart, and any limits of the comparison.
    """

    series: pd.DataFrame
    floor: pd.DataFrame
    lines: pd.DataFrame
    verdicts: pd.DataFrame
    notes: list[str]

    def __repr__(self) -> str:
        tables = (getattr(self, name) for name in _TABLE_NAMES)
        return "\n".join([*comparison_text.format_comparison(*tables), *self.notes])

    def plot(self, series: str | None = None) -> "Figure":
        """Plot the floors and their ratio. Of several series, map all, or plot the one named."""
        from ..plots.comparison import plot_batch_comparison, plot_series_comparison

        names, tables = self.series["series"].tolist(), (self.floor, self.lines, self.verdicts)
        if series is None and len(names) > 1:
            return plot_batch_comparison(
                names, *tables, comparison_text.format_headline(self.series)
            )
        name = names[0] if series is None else str(series)
        if name not in names:
            raise build_parameter_error(
                "series", series, f"a compared series, such as {names[0]!r}"
            )
        row, floor, lines, verdicts = (
            each[each["series"] == name] for each in (self.series, *tables)
        )
        title = (f"{name}: " if len(names) > 1 else "") + comparison_text.format_headline(row)
        return plot_series_comparison(floor, lines, verdicts, title)

    def save(self, directory: str | Path, *, overwrite: bool = False) -> Path:
        """Write ``comparison.png``, and each table as ``comparison-<name>.csv``."""
        directory, figure = Path(directory).expanduser(), self.plot()
        with (
            archive.reserve_directory(directory, OUTPUT_FILES, overwrite, replaces_result=False),
            write_together(directory) as staging,
        ):
            figure.savefig(staging / FIGURE_FILE)
            for name, file_name in zip(_TABLE_NAMES, OUTPUT_FILES[1:], strict=True):
                archive.write_frame(staging / file_name, getattr(self, name))
        return directory


class _NamedSeries(NamedTuple):
    name: str
    file: str
    channel: str
    tables: ReportTables


def compare_reports(first: ReportSource, second: ReportSource) -> ReportComparison:
    """Find where the floor moved, which lines came and went, and which verdicts changed.

    Args:
        first, second: Each a `Report`, its directory, or a batch directory. Their bins may differ.
            Series are paired by file and channel, then by channel, then by file.

    Example:
        >>> import numpy as np, torchhyp as th
        >>> x, y = np.random.default_rng(0).normal(size=(2, 16384))
        >>> reports = (th.characterize(each, 256, bins=[10, 50, 100]) for each in (x, 2 * y))
        >>> floor = compare_reports(*reports).floor
        >>> floor["ratio"].round().tolist(), floor["changed"].tolist()
        ([4.0, 4.0], [True, True])
    """
    pairs, notes = _pair_series(_list_series(first, "first"), _list_series(second, "second"))
    floors, lines, verdicts, rows = {}, {}, {}, []
    for (name, _, _, before), (*_, after) in pairs:
        units = [each.settings["input"].get("unit") for each in (before, after)]
        if all(units) and units[0] != units[1]:
            notes.append(
                f"{name!r} is not compared: its unit was {units[0]!r}, and is {units[1]!r}."
            )
        elif (floor := compare_floors(before, after)).empty:
            notes.append(f"{name!r} is not compared: the two bands have no frequency in common.")
        else:
            floors[name] = floor
            lines[name], verdicts[name] = (
                compare_lines(before, after),
                compare_verdicts(before, after),
            )
            rows.append({"series": name} | _describe_pair(before, after))
    if not rows:
        raise InputError(" ".join(["the reports have no series to compare.", *notes[:3]]))
    if any(is_migrated(each.tables.settings) for pair in pairs for each in pair):
        notes.append(
            "A report was stored in format 1: its floor is not compared in bins with lines, "
            "and it lists at most three lines per bin."
        )
    floor, line_table, verdict_table = map(_concatenate_tables, (floors, lines, verdicts))
    floor["changed"] = floor["p_value"] < _FALSE_ALARM_RATE / max(1, floor["p_value"].count())
    series = _rank_series(pd.DataFrame(rows), floor, line_table, verdict_table)
    return ReportComparison(series, floor, line_table, verdict_table, notes)


def _list_series(source: ReportSource, parameter: str) -> list[_NamedSeries]:
    if not isinstance(source, str | PathLike):
        from .report import Report, get_tables  # imports torch, which directories do not need

        if not isinstance(source, Report):
            message = f"{parameter} must be a Report or a directory, not {type(source).__name__}"
            raise InputError(message)
        tables = get_tables(source)
        members = _split_report(tables)
    elif is_batch_directory(directory := Path(source).expanduser()):
        rows = read_batch_summary(directory).query("result != ''").sort_values("result")
        stored = read_batch_series([directory / path for path in rows["result"]], TABLE_GROUPS)
        names = choose_series_labels(rows)
        members = [
            _NamedSeries(name, Path(row.file).stem, row.channel, report.tables)
            for name, row, report in zip(names, rows.itertuples(), stored, strict=True)
        ]
    else:
        members = _split_report(read_report(directory, TABLE_GROUPS).tables)
    if any("segment" in member.tables.table.dims for member in members):
        raise InputError(
            f"the {parameter} report has one result per segment; compare reports whose segments "
            "are pooled"
        )
    return members


def _split_report(tables: ReportTables) -> list[_NamedSeries]:
    file = Path(tables.settings["input"].get("file", "")).stem
    return [
        _NamedSeries(name, file, name, tables.select_series(index))
        for index, name in enumerate(tables.series_names)
    ]


def _pair_series(
    first: list[_NamedSeries], second: list[_NamedSeries]
) -> tuple[list[tuple[_NamedSeries, _NamedSeries]], list[str]]:
    """Return the pairs, and a note on each side's series that have no counterpart."""
    if len(first) == len(second) == 1:
        return [(first[0], second[0])], []
    pairs = []
    unpaired = [{member.name: member for member in side} for side in (first, second)]
    for fields in (("file", "channel"), ("channel",), ("file",), ("name",)):
        # A key must be unique among all series of its side, the paired ones included.
        before, after = (_index_unique_series(side, fields) for side in (first, second))
        for key in before:
            if key in after and before[key].name in unpaired[0] and after[key].name in unpaired[1]:
                pairs.append((unpaired[0].pop(before[key].name), unpaired[1].pop(after[key].name)))
    notes = [
        f"Only in the {side}: {comparison_text.format_names(list(names))}."
        for side, names in zip(("first", "second"), unpaired, strict=True)
        if names
    ]
    return pairs, notes


def _index_unique_series(
    members: list[_NamedSeries], fields: tuple[str, ...]
) -> dict[tuple[str, ...], _NamedSeries]:
    keys = [tuple(getattr(member, name) for name in fields) for member in members]
    counts = Counter(keys)
    return {key: member for key, member in zip(keys, members, strict=True) if counts[key] == 1}


def _describe_pair(first: ReportTables, second: ReportTables) -> dict[str, object]:
    return {
        "first": summarize_series(first)["verdict"][0],
        "second": summarize_series(second)["verdict"][0],
        "first_transients": len(first.transients),
        "second_transients": len(second.transients),
    }


def _concatenate_tables(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["series", None]).reset_index("series").reset_index(drop=True)


def _rank_series(
    series: pd.DataFrame, floor: pd.DataFrame, lines: pd.DataFrame, verdicts: pd.DataFrame
) -> pd.DataFrame:
    """Add the counts of each kind of change, and sort by their sum."""
    lines = lines[lines["significant"]]
    changes = {
        "moved_bins": floor[floor["changed"]],
        "appeared_lines": lines[lines["change"] == "appeared"],
        "vanished_lines": lines[lines["change"] == "vanished"],
        "changed_verdicts": verdicts,
    }
    for name, rows in changes.items():
        series[name] = rows["series"].value_counts().reindex(series["series"], fill_value=0).values
    total = series[list(changes)].sum(axis=1) + (series["first"] != series["second"])
    series["changed"] = total > 0
    return series.loc[total.sort_values(ascending=False, kind="stable").index].reset_index(
        drop=True
    )
