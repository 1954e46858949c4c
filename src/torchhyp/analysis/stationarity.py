"""The tests behind ``p_time``: is a bin's power the same at all times?

A glitch adds nearly the same modulus at every frequency, so no test across frequency can see it.
"""

import math

import torch
from torch import Tensor

from ..special.gamma_tail import compute_gamma_tail
from .band_power import BlockStatistics

_MAX_DRIFT_BLOCKS = 1024  # the test for slow changes uses no finer level
_MIN_PEAK_BLOCKS = 6  # and the time of a departure comes from no coarser one
_LEVEL_TOLERANCE = 0.02  # the relative error of a segment's fitted level that is not noise


def compute_block_p_value(
    blocks: BlockStatistics, block_counts: Tensor, sample_count: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the p-value of stationarity, and the fraction of the time at which power departs most.

    A Bonferroni correction joins three tests: for many small spikes, the largest burst at each
    scale, and slow changes. ``sample_count[row, band]`` counts the independent samples.
    """
    shape = sample_count[..., None] / block_counts
    burst_p_value = block_counts * compute_gamma_tail(blocks.extremes[0], shape)
    drift_p_value = _compute_bartlett_p_value(blocks.log_deficit, block_counts, shape)
    drift_p_value = drift_p_value.where(block_counts <= _MAX_DRIFT_BLOCKS, math.nan)
    spikes_p_value = _compute_greenwood_p_value(blocks.mean_square, sample_count)
    by_level_p_value = combine_p_values(torch.stack([burst_p_value, drift_p_value]), -1)
    p_value = combine_p_values(torch.cat([spikes_p_value[None], by_level_p_value]), 0)

    adjusted_deviance = _compute_deviance(blocks.extremes, shape) - block_counts.log()
    adjusted_deviance = adjusted_deviance.where(
        block_counts >= _MIN_PEAK_BLOCKS, -math.inf
    ).nan_to_num(-math.inf)
    best = adjusted_deviance.movedim(0, -1).flatten(-2).argmax(-1, keepdim=True)
    return p_value, blocks.positions.movedim(0, -1).flatten(-2).gather(-1, best)[..., 0]


def compute_segment_p_value(power: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    """Test a band's gamma-distributed ``power[..., segment]``, in which NaN marks no data.

    Returns the p-value, and the segment at which the power departs most.
    """
    # Segments with data come first, in order, and the blocks below count only those.
    order = power.isnan().byte().argsort(stable=True)
    power, block_length = power.gather(-1, order), 1
    p_values: list[Tensor] = []
    adjusted_deviances, positions = [], []
    while not p_values or power.shape[-1] >= 4:
        count = power.isfinite().sum(-1).double()
        power = power / power.nanmean(-1, keepdim=True)
        burst_p_value = count * compute_gamma_tail(power.nan_to_num(0).amax(-1), shape)
        drift_p_value = _compute_bartlett_p_value(-power.log().nanmean(-1), count, shape)
        p_values += [
            p_value.where(count >= 2, math.nan) for p_value in (burst_p_value, drift_p_value)
        ]
        deviance, block = _compute_deviance(power, shape[..., None]).nan_to_num(0).max(-1)
        adjusted_deviances.append(deviance - count.log())
        positions.append(block * block_length + block_length // 2)
        if power.shape[-1] < 4:
            break
        power, shape, block_length = power.unfold(-1, 4, 4).mean(-1), 4 * shape, 4 * block_length
    position = torch.stack(positions, -1).gather(
        -1, torch.stack(adjusted_deviances, -1).argmax(-1, True)
    )
    return combine_p_values(torch.stack(p_values), 0), order.gather(-1, position)[..., 0]


def compute_segment_level_p_value(quantiles: Tensor) -> Tensor:
    """Return the p-value that each segment's level is the median's.

    ``quantiles`` holds the median and the 90% interval, ``[3, ..., segment, bin]``.
    """
    level, low, high = quantiles
    segment_count = level.isfinite().sum(-2, keepdim=True)
    variance = ((high / low).log() / (2 * 1.645)) ** 2 + _LEVEL_TOLERANCE**2
    variance = variance + variance.nanmedian(-2, keepdim=True).values * (
        math.pi / 2 / segment_count
    )
    # The cube root of a mean of powers is nearly normal.
    deviation = 3 * ((level / level.nanquantile(0.5, -2, keepdim=True)) ** (1 / 3) - 1)
    return torch.special.erfc(deviation.abs() / (2 * variance).sqrt()).where(
        segment_count > 1, math.nan
    )


def combine_p_values(p_values: Tensor, dim: int) -> Tensor:
    """Return the Bonferroni-corrected minimum of ``p_values`` along ``dim``, ignoring NaN."""
    test_count = (~p_values.isnan()).sum(dim)
    return (test_count * p_values.nan_to_num(math.inf, math.inf).amin(dim)).clamp(max=1)


def _compute_deviance(ratio: Tensor, shape: Tensor) -> Tensor:
    """Return about −ln of the probability of a gamma variable this far from its mean of 1."""
    return shape * (ratio - 1 - ratio.log())


def _compute_greenwood_p_value(mean_square: Tensor, n: Tensor) -> Tensor:
    """Test for many small spikes, by a gamma law with the exact three moments; or one large one."""
    excess = mean_square - 2 * n / (n + 1)
    spread = ((n - 1) / ((n + 2) * (n + 3))).sqrt()
    skew = (10 * n - 4) / ((n + 4) * (n + 5) * spread)
    z_score = excess * (n + 1) / (2 * n * spread)
    many_p_value = compute_gamma_tail(1 + z_score * skew / 2, 4 / skew**2)
    return many_p_value + n * torch.exp(-2 - (2 + n * excess.clamp(min=0)).sqrt())


def _compute_bartlett_p_value(log_deficit: Tensor, count: Tensor, shape: Tensor) -> Tensor:
    """Test −mean ln of ``count`` gamma blocks, by a gamma law with its moments to 1/shape³."""
    leading, correction = (1 - 1 / count) / (2 * shape), (1 + 1 / count) / (6 * shape)
    mean, variance = leading * (1 + correction), leading * (1 + 2 * correction) / (count * shape)
    return compute_gamma_tail(log_deficit / mean, mean**2 / variance)
