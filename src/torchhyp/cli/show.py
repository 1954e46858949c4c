"""``torchhyp show``."""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError
from .options import Overwrite
from .printing import print_report, print_summary

_FIGURE_SUFFIXES = (".png", ".pdf", ".svg")


def run_show(
    directory: Annotated[
        Path, typer.Argument(help="A directory that fit or demo wrote, or one series in it.")
    ],
    series: Annotated[
        str | None, typer.Option(help="Only this channel, file or series.", metavar="NAME")
    ] = None,
    figure: Annotated[
        Path | None, typer.Option(help="Also draw it, as .png, .pdf or .svg.", metavar="FILE")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Print a stored report, or the summary of a batch."""
    from ..io.atomic import validate_output_file, write_atomically
    from ..reporting import storage

    if storage.is_batch_directory(directory):
        if series is None and figure is None:
            print_summary(storage.read_batch_summary(directory), directory)
            return
        directory, series = storage.find_batch_series(directory, series), None
    tables = storage.read_report(directory, storage.TABLE_GROUPS).tables
    if series is not None:
        is_index = series.isdecimal() and series not in tables.series_names
        tables = tables.select_series(tables.find_series(int(series) if is_index else series))
    if figure:
        if figure.suffix.lower() not in _FIGURE_SUFFIXES:
            raise InputError(f"--figure {figure} must end in one of {', '.join(_FIGURE_SUFFIXES)}")
        from ..plots.report import plot_report

        with write_atomically(figure) as temporary_path:
            validate_output_file(figure, overwrite)
            plot_report(tables).savefig(temporary_path)
    print_report(tables)
