"""What a reader of the table should also be told."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from torch import Tensor

from ..inference.posterior import Posterior
from ..tensors import as_numpy
from .bin_statistics import BinStatistics

_WRONG_UNITS_RATIO, _WRONG_SHAPE_RATIO = 1e4, 5.0


def iter_notes(
    table: xr.Dataset,
    transients: pd.DataFrame,
    statistics: BinStatistics,
    relative_level: Tensor,
    posterior: Posterior,
) -> Iterator[str]:
    pipeline, dof, verdicts = statistics.pipeline, statistics.power.dof, table["verdict"].values
    if pipeline.estimates_csd:
        unused = ", and psd= was not used" if pipeline.config.psd is not None else ""
        yield f"The channels are correlated: their cross-spectra were estimated{unused}."
    elif pipeline.config.has_reference:
        yield from _iter_reference_notes(as_numpy(relative_level), verdicts)
    used = table["used"].values[verdicts != "unresolved"]
    if used.size and used.min() < 1:
        low, high = (f"{fraction:.1%}" for fraction in (used.min(), used.max()))
        yield f"The fit used {low if low == high else f'{low} to {high}'} of the samples."
    if pipeline.config.transients == "cut" and not transients["cut"].all():
        yield "The transients cover too much of the data to be cut out, and were kept in."
    if dof > 2 and (saturated_count := int(np.sum(table["saturated"].values))):
        yield (
            f"xi has saturated in {saturated_count} of {verdicts.size} bins: the scatter is more "
            f"than the model allows at d = {dof}. Read the excess variance instead."
        )
    if posterior.grid is None and posterior.diagnosis:
        yield posterior.diagnosis


def _iter_reference_notes(relative_level: np.ndarray, verdicts: np.ndarray) -> Iterator[str]:
    ratios = np.ma.masked_invalid(relative_level)
    typical_ratio = np.ma.median(ratios) if ratios.count() else 1
    if not 1 / _WRONG_UNITS_RATIO <= typical_ratio <= _WRONG_UNITS_RATIO:
        yield (
            f"The data have {typical_ratio:.0e} times the power of the reference spectrum. Check "
            "its units, and that an ASD was not given as psd= or the other way round."
        )
    flagged = ratios[np.isin(verdicts, ["non-gaussian", "both"]).any(-1)]
    spread = (flagged.max(-1) / flagged.min(-1)).filled(1).max() if flagged.size else 1
    if spread > _WRONG_SHAPE_RATIO:
        yield (
            f"The data's ratio to the reference differs {spread:.3g}-fold between bins, and a "
            "reference of the wrong shape reads as non-Gaussian. Check it, leave it out, or fit "
            "the difference with knots='auto'."
        )
