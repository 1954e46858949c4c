"""Ratios of gamma functions that stay accurate where ``lgamma`` differences cancel."""

import torch
from torch import Tensor

# At and above this argument, five terms of Stirling's series are exact to rounding.
_STIRLING_THRESHOLD = 16.0


def log_gamma_ratio(a: Tensor, step: Tensor | float) -> Tensor:
    """ln(Γ(a + step) / (Γ(a)·a^step)) for a > 0 and step ≥ 0; it tends to 0 as a grows.

    >>> log_gamma_ratio(torch.tensor(1e12, dtype=torch.float64), 2.0).item() < 2e-12
    True
    """
    low, high = (
        a.clamp(max=_STIRLING_THRESHOLD),
        a.clamp(_STIRLING_THRESHOLD, torch.finfo(a.dtype).max),
    )
    direct = torch.lgamma(low + step) - torch.lgamma(low) - step * low.log()
    series = (high + (step - 0.5)) * torch.log1p(step / high) - step
    series = series + _compute_stirling_remainder(high + step) - _compute_stirling_remainder(high)
    return torch.where(a < _STIRLING_THRESHOLD, direct, series)


def _compute_stirling_remainder(a: Tensor) -> Tensor:
    inverse_square = a.reciprocal().square()
    return (
        1 / 12
        + inverse_square
        * (
            -1 / 360
            + inverse_square * (1 / 1260 + inverse_square * (-1 / 1680 + inverse_square / 1188))
        )
    ) / a
