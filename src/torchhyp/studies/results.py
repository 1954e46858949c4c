"""The results of a study, with their Monte Carlo errors."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from ..io.atomic import write_atomically
from .scoring import RANK_COUNT

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FALSE_ALARM_RATE = 0.05
_INTERVAL_WIDTH_IN_SD = 3.2897  # standard deviations in a normal 90% interval


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The outcome of `calibrate`.

    Attributes:
        table: A row for each realisation and bin (or knot).
        settings: The settings that define the study.
    """

    table: pd.DataFrame
    settings: dict[str, Any]

    @functools.cached_property
    def null_rows(self) -> pd.DataFrame:
        """The rows with no departure injected, on which calibration is judged."""
        return self.table[self.table["strength"] == 0] if "strength" in self.table else self.table

    @property
    def _null_p_values(self) -> pd.Series | None:
        """The p-values of `null_rows`, or None if the true noise is non-Gaussian."""
        has_true_shape = self.table.columns.str.fullmatch(r"(.*_)?(xi|zeta|nu)_true").any()
        return None if has_true_shape else self.null_rows.get("p_value")

    @functools.cached_property
    def ranks(self) -> pd.DataFrame:
        """For each parameter, the counts of its true value's rank among the posterior quantiles."""
        columns = self.null_rows.filter(regex="_rank$").rename(columns=lambda name: name[:-5])
        return columns.apply(
            lambda ranks: ranks.value_counts().reindex(range(RANK_COUNT), fill_value=0)
        )

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """Rates and biases, their standard errors over realisations, and their ideal values."""
        rows, statistics = self.null_rows, {}

        def add_statistic(name: str, values: pd.Series, reference: pd.Series, ideal: float) -> None:
            means = (
                values.astype(float).where(reference.notna()).groupby(rows["realization"]).mean()
            )
            statistics[name] = (means.mean(), means.sem(), ideal)

        for name in self.ranks:
            rank, sd = (
                rows[f"{name}_rank"],
                (rows[f"{name}_high"] - rows[f"{name}_low"]) / _INTERVAL_WIDTH_IN_SD,
            )
            mean_sd = sd.where(sd > 0).groupby(rows["bin"]).transform("mean")
            error = (rows[name] - rows[f"{name}_true"]) / mean_sd
            add_statistic(f"{name} bias in posterior sd", error, rank, 0)
            add_statistic(f"{name} coverage", rank.between(1, RANK_COUNT - 2), rank, 0.9)
            statistics[f"{name} p of uniform ranks"] = (
                _compute_uniformity_p_value(self.ranks[name]),
                np.nan,
                np.nan,
            )
        if (p_values := self._null_p_values) is not None:
            for level in (_FALSE_ALARM_RATE, 0.01):
                add_statistic(f"p_value < {level}", p_values < level, p_values, level)
        add_statistic("converged", rows["converged"], rows["converged"], 1)
        return pd.DataFrame(statistics, ["value", "error", "ideal"]).T

    @functools.cached_property
    def power(self) -> pd.DataFrame:
        """Detection rates by strength, at a false-alarm rate of 5% on `null_rows`."""
        if "strength" not in self.table or "p_value" not in self.table or self.null_rows.empty:
            return pd.DataFrame()
        scores = self.table[["kurtosis", "rayleigh"]].assign(hyperbolic=-self.table["p_value"])
        bins = self.table["bin"]
        thresholds = scores.loc[self.null_rows.index].groupby(bins).quantile(1 - _FALSE_ALARM_RATE)
        detected = (scores > thresholds.loc[bins].to_numpy()).groupby(self.table["strength"])
        return detected.mean().join(detected.sem().add_suffix("_error"))

    def __repr__(self) -> str:
        tables = [table for table in (self.summary, self.power) if not table.empty]
        return "\n\n".join(
            table.to_string(float_format="{:.3g}".format, na_rep="") for table in tables
        )

    def plots(self) -> dict[str, "Figure"]:
        """Return the P-P plot, rank histograms and power curves that apply to this study."""
        from ..plots import calibration  # Matplotlib is slow to import

        figures = {"pp": calibration.plot_pp_curves(self.ranks, self._null_p_values)}
        if not self.ranks.empty:
            figures["ranks"] = calibration.plot_rank_histograms(self.ranks)
        if not self.power.empty:
            figures["power"] = calibration.plot_power_curves(
                self.power, self.settings.get("strength")
            )
        return figures

    def save(self, output_directory: str | Path) -> None:
        """Write the tables as CSV and the plots as PNG."""
        output_directory = Path(output_directory)
        tables = {"realizations": self.table, "summary": self.summary, "power": self.power}
        for name, table in tables.items():
            if not table.empty:
                with write_atomically(output_directory / f"{name}.csv") as path:
                    table.to_csv(path, index=table is not self.table)
        for name, figure in self.plots().items():
            with write_atomically(output_directory / f"{name}.png") as path:
                figure.savefig(path)


def _compute_uniformity_p_value(counts: pd.Series) -> float:
    """Return the p-value of Pearson's test that ``counts`` are uniform."""
    statistic = ((counts - counts.mean()) ** 2).sum() / max(counts.mean(), 1e-9)
    return float(chdtrc(len(counts) - 1, statistic))
