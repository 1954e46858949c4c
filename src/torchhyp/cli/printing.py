"""Print reports and summaries in color."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..io.escaping import escape_control_characters
from .error_translation import translate_message

if TYPE_CHECKING:
    import pandas as pd

    from ..analysis.report import Report
    from ..reporting.tables import ReportTables

# The parameters that a report's notes mention, as options of `fit`.
_NOTE_OPTIONS = {
    "psd": "--psd",
    "amplitude": "--asd",
    "knots": "--knots",
    "band": "--band",
    "segment_duration": "--segment",
    "transients": "--keep-transients",
    "transient_snr": "--transient-snr",
}
# A later pattern overrides an earlier one.
_STYLES_BY_PATTERN = {
    r"\A.*": "bold",
    r"(?<=  )(non-gaussian|non-stationary|both|error)\b": "bold red",
    r"(?m)(?<=  )non-gaussian: lines? on a Gaussian floor$": "not bold green",
    r"(?m)(?<=  )unresolved\b.*$": "yellow",
}


def write_and_print_report(report: "Report", out: Path, diagnostics: bool = False) -> None:
    """Write to the reserved directory before printing, so that a failure prints only its error."""
    from ..analysis.report import get_tables, write_report

    write_report(report, out, diagnostics)
    print_report(get_tables(report))
    print(f"Wrote table.csv, spectrum.png and result.nc to {escape_control_characters(str(out))}")


def print_report(tables: "ReportTables") -> None:
    from ..reporting.display import format_report

    notes = [translate_message(note, _NOTE_OPTIONS) for note in tables.settings["notes"]]
    print_styled(format_report(replace(tables, settings=tables.settings | {"notes": notes})))


def print_summary(summary: "pd.DataFrame", directory: Path) -> None:
    from ..reporting.display import format_summary

    worst = directory / next(filter(None, summary["result"]))
    command = escape_control_characters(
        f"torchhyp show {shlex.quote(str(worst))} --figure FILE.png"
    )
    print_styled(f"{format_summary(summary)}\n\nFor one series' report and figure: {command}")


def print_styled(text: str) -> None:
    from rich.console import Console
    from rich.text import Text

    styled = Text(text)
    for pattern, style in _STYLES_BY_PATTERN.items():
        styled.highlight_regex(pattern, style)
    Console(soft_wrap=True).print(styled)
