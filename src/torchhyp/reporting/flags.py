"""What is wrong in each bin, as the text, the figures and the summary all show it."""

from typing import NamedTuple

import numpy as np
import xarray as xr

# Each of the two tests flags a bin below this, over the number of bins.
FAMILY_WISE_LEVEL = 0.005

# From the least to the most severe. A bin with several flags has the most severe as its category.
CATEGORIES = (
    "unresolved",
    "Gaussian",
    "Gaussian once a transient is cut",
    "lines on a Gaussian floor",
    "non-stationary",
    "non-Gaussian",
    "non-Gaussian and non-stationary",
)


class BinFlags(NamedTuple):
    """Boolean arrays ``[*batch, bin]``.

    Attributes:
        lines_only: Non-Gaussian, but Gaussian with its lines masked.
        non_gaussian: Non-Gaussian, and not known to be so only through its lines.
        transient_only: Non-stationary only until the transients are cut.
    """

    unresolved: np.ndarray
    lines_only: np.ndarray
    non_gaussian: np.ndarray
    non_stationary: np.ndarray
    transient_only: np.ndarray

    def compute_categories(self) -> np.ndarray:
        """Return each bin's index into `CATEGORIES`."""
        conditions = [
            self.non_gaussian & self.non_stationary,
            self.non_gaussian,
            self.non_stationary,
            self.lines_only,
            self.transient_only,
            ~self.unresolved,
        ]
        return np.select(conditions, range(len(conditions), 0, -1))


def compute_bin_flags(table: xr.Dataset) -> BinFlags:
    verdict, floor_verdict = table["verdict"].values, table["floor_verdict"].values
    is_non_gaussian = np.isin(verdict, ("non-gaussian", "both"))
    non_stationary = np.isin(verdict, ("non-stationary", "both"))
    threshold, residual = FAMILY_WISE_LEVEL / table.sizes["bin"], table["p_time_residual"].values
    # Uneven power that is not called non-stationary comes from heavy-tailed samples.
    has_heavy_tailed_samples = (residual < threshold) & ~non_stationary
    lines_only = is_non_gaussian & (floor_verdict == "gaussian") & ~has_heavy_tailed_samples
    lines_only &= table["line_count"].values > 0
    return BinFlags(
        unresolved=verdict == "unresolved",
        lines_only=lines_only,
        non_gaussian=(is_non_gaussian & ~lines_only) | (floor_verdict == "non-gaussian"),
        non_stationary=non_stationary,
        transient_only=(table["p_time"].values < threshold) & (residual >= threshold),
    )
