"""Interpolation along the last axis of values on a uniform grid."""

import numpy as np
import torch
from torch import Tensor

from ...kernels.constants import cache_constant

REFINEMENT = 4
_STENCIL_SIZE = 6


def refine_values(values: Tensor, factor: int = REFINEMENT) -> Tensor:
    """Interpolate `values` to `factor` times the resolution, endpoints included."""
    return values @ _build_lagrange_matrix(
        values.shape[-1], factor, False, values.dtype, values.device
    )


def refine_midpoints(values: Tensor, factor: int = REFINEMENT) -> Tensor:
    """Interpolate `values` to the midpoint of each refined interval."""
    return values @ _build_lagrange_matrix(
        values.shape[-1], factor, True, values.dtype, values.device
    )


@cache_constant
def _build_lagrange_matrix(
    count: int, factor: int, midpoints: bool, dtype: torch.dtype, device: torch.device
) -> Tensor:
    targets = np.arange(midpoints / 2, (count - 1) * factor + 0.25) / factor
    first = np.clip(targets.astype(int) - _STENCIL_SIZE // 2 + 1, 0, count - _STENCIL_SIZE)
    inverse = np.linalg.inv(np.vander(np.arange(_STENCIL_SIZE) - _STENCIL_SIZE / 2))
    weights = np.vander(targets - first - _STENCIL_SIZE / 2, _STENCIL_SIZE) @ inverse
    matrix = np.zeros((len(targets), count))
    np.put_along_axis(matrix, first[:, None] + np.arange(_STENCIL_SIZE), weights, axis=1)
    return torch.tensor(matrix.T, dtype=dtype, device=device)


def compute_cdf(mass: Tensor) -> Tensor:
    """Return the CDF at the edges of intervals with the given `mass`."""
    total = torch.nn.functional.pad(mass, (1, 0)).cumsum_(-1)
    return total.div_(total[..., -1:].clone())


def interpolate_at(table: Tensor, position: Tensor) -> Tensor:
    """Interpolate linearly at fractional indices, holding the end values beyond them."""
    last = table.shape[-1] - 1
    position = position.clamp(0, last)
    index = position.long().clamp_(0, last - 1)
    return table.gather(-1, index).lerp_(table[..., 1:].gather(-1, index), position.sub_(index))


def invert_table(table: Tensor, value: Tensor) -> Tensor:
    """Invert `interpolate_at` for a non-decreasing ``table[element, entry]``."""
    value = value.expand(len(table), -1).contiguous()
    index = torch.searchsorted(table, value).sub_(1).clamp_(0, table.shape[-1] - 2)
    low, high = table.gather(-1, index), table[:, 1:].gather(-1, index)
    return (value - low).div_(high.sub_(low).clamp_(min=1e-300)).add_(index)
