"""Comparison of a chunk's posteriors with the truths: one row per realisation and bin."""

from collections.abc import Mapping

import pandas as pd
import torch
from torch import Tensor

from ..analysis.estimates import widen_interval
from ..analysis.significance import compute_gaussian_p_value
from ..errors import InputError
from ..inference.posterior import Posterior
from ..models.base import Model
from ..models.protocols import SupportsBinSummary
from ..tensors import as_numpy

RANK_COUNT = 20  # a truth's rank is the number of the quantiles 5%, 10%, ..., 95% that lie below it
_LEVELS = [step / RANK_COUNT for step in range(1, RANK_COUNT)]


def score_posterior(
    first: int, model: Model, posterior: Posterior, truths: Mapping[str, Tensor]
) -> pd.DataFrame:
    columns: dict[str, Tensor] = {}
    for name in dict.fromkeys([*truths, *(["xi"] if "xi" in posterior else [])]):
        if name == "strength":
            columns[name] = truths[name]
            continue
        if name not in posterior:
            raise InputError(f"the truth {name!r} is not one of {', '.join(posterior)}")
        quantiles = posterior.quantile(name, _LEVELS)
        if isinstance(model, SupportsBinSummary) and name in ("variance", "level"):  # as in reports
            quantiles = widen_interval(quantiles, model.summary.inflation)
        quantiles = quantiles.reshape(len(_LEVELS), model.batch_shape[0], -1)
        low, median, high = quantiles[:: RANK_COUNT // 2 - 1]
        columns |= {name: median, f"{name}_low": low, f"{name}_high": high}
        if name in truths:
            truth = truths[name].reshape(len(median), -1)
            rank = (quantiles < truth).sum(0).where(median.isfinite(), torch.nan)
            columns |= {f"{name}_true": truth, f"{name}_rank": rank}
    if isinstance(model, SupportsBinSummary):
        summary = model.summary
        mean_modulus = summary.weights @ summary.nodes.sqrt() / summary.count
        mean_square = summary.weights @ summary.nodes / summary.count
        columns |= {
            "p_value": compute_gaussian_p_value(posterior.likelihood_ratio, summary),
            "kurtosis": summary.excess,
            "rayleigh": (mean_square / mean_modulus**2 - 1).sqrt(),
        }
    columns["converged"] = posterior.converged

    series_count = model.batch_shape[0]
    flat = torch.broadcast_tensors(
        *(column.reshape(series_count, -1) for column in columns.values())
    )
    index_levels = [range(first, first + series_count), range(flat[0].shape[-1])]
    rows = pd.MultiIndex.from_product(index_levels, names=["realization", "bin"])
    values = as_numpy(torch.stack([column.double() for column in flat], -1))  # the only transfer
    table = pd.DataFrame(values.reshape(len(rows), -1), rows, list(columns))
    dtypes = {name: str(column.dtype).removeprefix("torch.") for name, column in columns.items()}
    return table.astype(dtypes).reset_index()
