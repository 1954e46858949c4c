"""The report's table: the estimates, p-values and verdicts of each bin."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from ..reporting.flags import FAMILY_WISE_LEVEL
from ..spectra.bins import MIN_POINTS_PER_BIN
from ..tensors import as_numpy
from .bin_statistics import BinStatistics
from .estimates import MIN_FLOOR_POINTS, Estimates
from .reasons import TransientOverlaps, find_transient_overlaps, format_reasons
from .stationarity import combine_p_values, compute_segment_level_p_value

_VERDICTS = np.array(["gaussian", "non-gaussian", "non-stationary", "both", "unresolved"])
_UNRESOLVED = 4
_TRANSIENT_P_VALUE = 1e-9  # the ceiling on `p_time` in the bins that a listed transient overlaps


class _TimeColumns(NamedTuple):
    p_time: Tensor
    p_time_residual: Tensor
    peak_time: Tensor


def build_table(
    statistics: BinStatistics,
    estimates: Estimates,
    lines: pd.DataFrame,
    transients: pd.DataFrame,
    axes: dict[str, np.ndarray],
) -> xr.Dataset:
    """Return the table. ``axes`` holds the name and the labels of each batch axis."""
    power, bins, shape = statistics.power, statistics.bins, estimates.p_value.shape
    overlaps = find_transient_overlaps(transients, as_numpy(bins.edges))
    time = _build_time_columns(statistics, estimates, transients, overlaps)

    threshold = FAMILY_WISE_LEVEL / len(bins)
    is_non_gaussian, is_nonstationary = (
        estimates.p_value < threshold,
        time.p_time_residual < threshold,
    )
    unresolved_reasons = _find_unresolved_reasons(statistics, is_non_gaussian)
    unresolved_reasons["the fit failed"] = estimates.p_value.isnan()
    is_resolved = ~torch.stack(list(unresolved_reasons.values())).any(0)
    # Heavy-tailed samples make the power uneven in time too, although they are stationary.
    is_heavy_tailed = statistics.pipeline.usage.is_heavy_tailed.view(*shape[:-1], -1).any(-1, True)
    is_heavy_tailed = is_heavy_tailed & is_nonstationary
    code = (is_non_gaussian | is_heavy_tailed) + 2 * (is_nonstationary & ~is_heavy_tailed)
    verdict = as_numpy(code.where(is_resolved, _UNRESOLVED))
    has_floor = is_resolved & (estimates.floor_count >= MIN_FLOOR_POINTS)
    floor_verdict = (estimates.floor_p_value < threshold).long().where(has_floor, _UNRESOLVED)

    def name_quantiles(name: str, quantiles: Tensor) -> dict[str, Tensor]:
        return dict(zip((name, f"{name}_low", f"{name}_high"), quantiles, strict=True))

    fitted = _convert_columns(
        is_resolved,
        **name_quantiles("psd", estimates.psd),
        **name_quantiles("level", estimates.level),
        **name_quantiles("xi", estimates.xi),
        p_value=estimates.p_value,
        **time._asdict(),
        excess_variance=estimates.excess_variance,
    )
    floor = _convert_columns(
        has_floor,
        **name_quantiles("floor_xi", estimates.floor_xi),
        floor_p_value=estimates.floor_p_value,
    )
    edges, line_count = as_numpy(bins.edges), np.zeros(shape, int)
    np.add.at(
        line_count.reshape(-1, len(bins)), (lines["series"].to_numpy(), lines["bin"].to_numpy()), 1
    )
    columns = {
        "f_low": edges[:-1],
        "f_high": edges[1:],
        "n": as_numpy(statistics.summary.count).astype(int),
        **{name: fitted.pop(name) for name in list(fitted)[:6]},
        "mean_psd": as_numpy(power.compute_bin_means(power.periodogram, bins)),
        **fitted,
        "saturated": fitted["excess_variance"] > (power.dof + 2) / (power.dof + 1),
        "used": as_numpy(power.used_fraction)[..., None],
        "verdict": _VERDICTS[verdict],
        "reason": format_reasons(
            verdict % 2 == 1,
            as_numpy(is_heavy_tailed),
            lines,
            overlaps,
            {reason: as_numpy(mask.expand(shape)) for reason, mask in unresolved_reasons.items()},
            power.invalid_series,
        ),
        "line_count": line_count,
        **floor,
        "floor_verdict": _VERDICTS[as_numpy(floor_verdict)],
    }
    labels = {**axes, "bin": np.arange(len(bins))}
    arrays = {name: np.broadcast_to(column, shape).copy() for name, column in columns.items()}
    return xr.Dataset(
        {name: xr.Variable(tuple(labels), array, fastpath=True) for name, array in arrays.items()},
        labels,
    )


def _convert_columns(is_valid: Tensor, **columns: Tensor) -> dict[str, np.ndarray]:
    """Copy the ``columns`` to the host in one transfer, with NaN where they are not valid."""
    stacked = torch.stack(list(columns.values())).where(is_valid, math.nan)
    return dict(zip(columns, as_numpy(stacked), strict=True))


def _build_time_columns(
    statistics: BinStatistics,
    estimates: Estimates,
    transients: pd.DataFrame,
    overlaps: TransientOverlaps,
) -> _TimeColumns:
    """Add to the tests in time the comparison of separate segments, and the transients."""
    shape = estimates.p_value.shape
    p_residual, peak_time = (
        statistics.time.p_value.view(shape),
        statistics.time.peak_time.view(shape),
    )
    if statistics.pipeline.config.segments == "apart":
        p_residual = combine_p_values(
            torch.stack([p_residual, compute_segment_level_p_value(estimates.psd)]), 0
        )
    if transients.empty:
        return _TimeColumns(p_residual, p_residual, peak_time)
    # The search also sees the ends of the data, which the taper hides from the tests in time.
    loudest_times = np.full(shape, np.nan)
    loudest_times.reshape(-1, shape[-1])[overlaps.series, overlaps.bin] = overlaps.time
    transient_time = p_residual.new_tensor(loudest_times)
    has_transient = transient_time.isfinite()
    p_time = p_residual.where(
        ~has_transient, p_residual.nan_to_num(1).clamp(max=_TRANSIENT_P_VALUE)
    )
    p_residual = p_residual.where(statistics.power.is_cut[..., None], p_time)
    # A cut transient is the largest departure unless what remains is flagged too.
    has_significant_residual = statistics.power.is_cut[..., None] & (
        p_residual < FAMILY_WISE_LEVEL / shape[-1]
    )
    return _TimeColumns(
        p_time,
        p_residual,
        transient_time.where(has_transient & ~has_significant_residual, peak_time),
    )


def _find_unresolved_reasons(
    statistics: BinStatistics, is_non_gaussian: Tensor
) -> dict[str, Tensor]:
    """Return where each reason applies. A line's own leakage leaves its bin resolved."""
    power, bins = statistics.power, statistics.bins
    included_count, kept_count = bins.count_flags(power.is_included), bins.count_flags(power.mask)
    tolerated_count = (included_count.sqrt() / 2).clamp(min=24).minimum(included_count / 4)
    is_leakage_dominated = (
        bins.count_flags(power.is_leakage_dominated & power.is_included) > tolerated_count
    )
    has_too_few = statistics.summary.count < MIN_POINTS_PER_BIN
    is_too_small = (included_count < MIN_POINTS_PER_BIN) & has_too_few
    return {
        "left out on request": (included_count < bins.sizes) & is_too_small,
        "hidden by leakage or rounding": is_leakage_dominated & ~is_non_gaussian,
        f"fewer than {MIN_POINTS_PER_BIN} frequencies": is_too_small,
        "the spectrum changes too sharply for this length of data": (
            has_too_few | (kept_count < included_count / 2) & ~is_non_gaussian
        ),
    }
