"""A smoother whose resolution adapts: coarse where a spectrum is plain, fine at its features.

The thresholds are low on purpose. Structure that the baseline misses reads as non-Gaussian,
whereas noise that it follows does no harm (see `fitting`).
"""

import functools

import torch
from torch import Tensor

from ...numerics.stencils import get_neighbors, pad_by_reflection, sum_neighbors
from .grid import BaselineGrid

_LEVEL_COUNT = 6
_COARSER_WEIGHT = 0.15  # a feature seen at one scale is likely to have a part in the next finer


def smooth_adaptively(
    values: Tensor, variance: Tensor, grid: BaselineGrid
) -> tuple[Tensor, Tensor]:
    """Remove noise of the given variance from cell values, keeping what stands out from it.

    Returns the curve, and the weight that each cell has in its own point of the curve.
    """
    curve, details = _decompose_wavelets(values)
    inverse_variance, zero = variance.reciprocal(), values.new_zeros(())
    one, leverage = torch.ones_like(zero), torch.ones_like(values)
    coarser_evidence = None
    for level, inverse_threshold in reversed(list(enumerate(_compute_inverse_thresholds(grid)))):
        detail, distances = details[level], (2**level, max(1, 2**level // 2))
        weight = 1 / (9 * _compute_noise_fractions()[level])
        evidence = torch.addcmul(zero, detail * inverse_variance, detail, value=weight)
        evidence = pad_by_reflection(evidence, sum(distances))
        for distance in distances:
            evidence = sum_neighbors(evidence, distance).add_(evidence[..., distance:-distance])
        odds = (
            evidence.clone()
            if coarser_evidence is None
            else evidence.add(coarser_evidence, alpha=_COARSER_WEIGHT)
        )
        # A steep slope may hide a step, so there the threshold falls away.
        slope = torch.sub(*get_neighbors(curve, 2)).square_().mul_(inverse_variance)
        odds.addcmul_(slope.square_(), odds, value=1 / 25).mul_(inverse_threshold)
        odds.square_().square_()
        removed = torch.addcmul(one, odds, odds).reciprocal_()
        curve.add_(detail).addcmul_(detail, removed, value=-1)
        leverage.sub_(removed, alpha=0.5 ** (level + 1))
        coarser_evidence = evidence
    return curve, leverage


@functools.lru_cache(maxsize=4)
def _compute_inverse_thresholds(grid: BaselineGrid) -> list[Tensor]:
    """Return, for each level, 1 over the evidence at which half of a detail is kept."""
    # Every detail of this many frequencies or more is kept.
    always_kept = torch.minimum(grid.center / 2, 3 * grid.center.sqrt())
    inverse_thresholds = []
    for level in range(_LEVEL_COUNT):
        octaves_finer = torch.log2(always_kept / grid.width) - level
        threshold = (2 * octaves_finer).minimum(0.5 + 1.5 * octaves_finer).clamp_(1e-3, 10)
        # Below 8 frequencies a detail is more likely a line, and is left for the test to find.
        threshold *= (8 / (2**level * grid.width)).clamp_(min=1) ** 2
        inverse_thresholds.append(1 / threshold)
    return inverse_thresholds


def _decompose_wavelets(values: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Apply an undecimated transform: a coarse curve, and details that sum back, finest first."""
    details = []
    for level in range(_LEVEL_COUNT):
        step = 2**level
        padded = pad_by_reflection(values, 3 * step)
        near, far = (
            sum_neighbors(padded[..., 2 * step : -2 * step], step),
            sum_neighbors(padded, 3 * step),
        )
        # This kernel halves the resolution and leaves cubics unchanged.
        coarser = far.lerp_(near, 9 / 8).add_(values, alpha=2).div_(4)
        details.append(values - coarser)
        values = coarser
    return values, details


@functools.cache
def _compute_noise_fractions() -> list[float]:
    """Return the variance of each level's details, for white noise of unit variance."""
    impulse = torch.zeros(2 ** (_LEVEL_COUNT + 4), dtype=torch.float64, device="cpu")
    impulse[len(impulse) // 2] = 1
    return [float(detail.square().sum()) for detail in _decompose_wavelets(impulse)[1]]
