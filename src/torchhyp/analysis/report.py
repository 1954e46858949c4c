"""The result of `characterize`, and its stored form."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from ..inference.posterior import Posterior
from ..inference.storage import deserialize_posterior, serialize_posterior
from ..io import archive
from ..io.atomic import write_together
from ..reporting.display import format_report
from ..reporting.storage import FRAME_GROUPS, read_report
from ..reporting.tables import ReportTables

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(eq=False, repr=False)
class Report:
    """The spectrum of a series and how Gaussian it is, bin by bin.

    Attributes:
        table: The columns, with dimensions ``(*batch, "bin")``.
        posterior: The fit behind the table. Its variance and level are relative to the baseline.
        transients: A row for each loud one: its ``time``, ``start`` and ``end`` in seconds from
            the first sample, its band, its ``snr``, and whether it was ``cut`` from the fit.
        lines: Every narrow line: its ``bin``, ``frequency``, ``width``, and ``strength`` over the
            noise floor. Here and in ``transients``, ``series`` indexes the flattened batch.
        spectrum: The periodogram, the baseline and each bin's power over time, reduced for plots.
        settings: Everything needed to repeat the analysis, a hash of the input, and ``notes``.
        sample_statistics: The test of the whitened samples, one row per series.
    """

    table: xr.Dataset
    posterior: Posterior
    transients: pd.DataFrame
    lines: pd.DataFrame
    spectrum: xr.Dataset
    settings: dict[str, Any]
    sample_statistics: pd.DataFrame = field(default_factory=pd.DataFrame)

    def __post_init__(self) -> None:
        # As they will be stored, so that a loaded report equals the one that was saved.
        self.settings = json.loads(json.dumps(self.settings, default=lambda value: value.tolist()))

    def __repr__(self) -> str:
        return format_report(get_tables(self))

    def plot(self, series: int | str = 0) -> "Figure":
        """Plot the spectrum above ξ(f) or, for segments fitted apart, both over time and frequency.

        A series that is non-stationary, or has a transient, also shows its power over time.

        Args:
            series: Of a batch, a channel name or an index into the flattened batch.
        """
        from ..plots.report import plot_report  # Matplotlib is slow to import

        return plot_report(get_tables(self), series)

    def save(
        self, folder: str | Path, *, overwrite: bool = False, diagnostics: bool = False
    ) -> Path:
        """Write ``table.csv``, ``spectrum.png`` and ``result.nc``: all three, or none.

        ``diagnostics`` adds a corner plot and traces, of the spline or the least Gaussian bin.
        """
        directory = Path(folder).expanduser()
        with archive.reserve_directory(
            directory, archive.list_report_files(diagnostics), overwrite
        ):
            write_report(self, directory, diagnostics)
        return directory


def load(folder: str | Path) -> Report:
    """Open a report that `Report.save` wrote, or one series of a batch directory, on the CPU."""
    tables, posterior_groups = read_report(folder)
    return Report(posterior=deserialize_posterior(posterior_groups), **vars(tables))


def get_tables(report: Report) -> ReportTables:
    return ReportTables(*(getattr(report, each.name) for each in fields(ReportTables)))


def write_report(report: Report, directory: Path, diagnostics: bool) -> None:
    """Replace the result in ``directory``, which the caller has reserved."""
    figures = {archive.FIGURE_FILE: report.plot()}
    if diagnostics:
        figures |= zip(archive.DIAGNOSTIC_FILES, _plot_diagnostics(report), strict=True)
    with write_together(directory, archive.list_result_entries(directory)) as staging:
        archive.write_table(staging / archive.TABLE_FILE, report.table)
        for name, figure in figures.items():
            figure.savefig(staging / name)
        write_result_file(report, staging / archive.RESULT_FILE)


def write_result_file(report: Report, path: Path, max_draws: int | None = None) -> None:
    """Write the netCDF file. ``max_draws`` limits the stored draws of a quadrature posterior."""
    groups = {
        "table": report.table,
        "spectrum": report.spectrum,
        **{name: getattr(report, name).to_xarray() for name in FRAME_GROUPS},
        **serialize_posterior(report.posterior, report.table["n"].dims[:-1], max_draws),
    }
    archive.write_groups(path, groups, report.settings)


def _plot_diagnostics(report: Report) -> tuple["Figure", "Figure"]:
    from ..plots.corner import corner_plot
    from ..plots.trace import trace_plot

    element = int(report.table["p_value"].fillna(2).values.argmin())
    if report.settings["model"] == "spline":
        element //= report.table.sizes["bin"]
    posterior = report.posterior
    return corner_plot(posterior, element=element), trace_plot(posterior, element=element)
