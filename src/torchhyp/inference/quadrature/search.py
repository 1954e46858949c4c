"""The search for the interval that contains the mass of a one-dimensional density."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

LOG_DENSITY_RANGE = 13.0  # the grid covers log densities down to this much below the maximum
BOUND_MARGIN = 1e-10  # keeps rounding from putting a point beyond a prior's bound
_DENSE_ROW_RADIUS = 2.0  # in ln shape; rows are densest this close to where the density changes
_MAX_ITERATIONS = 16


class Extent(NamedTuple):
    low: Tensor
    high: Tensor
    center: Tensor  # of where the density changes
    peak: Tensor


def find_extent(
    log_density: Callable[[Tensor], Tensor],
    low: Tensor,
    high: Tensor,
    point_count: int = 20,
    bisections: int = 0,
) -> Extent:
    """Shrink each range to the significant density, then bisect for its endpoints.

    ``log_density`` takes points along a new first axis.
    """
    state = torch.stack([low, high, low, low, low, high])
    is_converged, fraction = (
        torch.zeros_like(low, dtype=torch.bool),
        build_unit_grid(point_count, low),
    )
    for _ in range(_MAX_ITERATIONS):
        low, high = state[:2]
        x = low.lerp(high, fraction)
        log_values = log_density(x).nan_to_num(-math.inf, neginf=-math.inf)
        peak = log_values.amax(0)
        log_values -= peak
        is_significant, step = log_values > -LOG_DENSITY_RANGE - 1, x[1] - x[0]
        first, last = x.where(is_significant, high).amin(0), x.where(is_significant, low).amax(0)
        new_low, new_high = (first - step).maximum(low), (last + step).minimum(high)
        change = (log_values / 2).exp().diff(dim=0).abs() + 1e-9
        center = (change * x[1:]).sum(0) / change.sum(0) - step / 2

        # Freezing converged elements makes each independent of the rest of the batch.
        state = state.where(
            is_converged, torch.stack([new_low, new_high, center, peak, first, last])
        )
        is_converged = (
            is_converged | (new_high - new_low > (high - low) / 2) | ~is_significant.any(0)
        )
        if is_converged.all():
            break

    outer, (center, peak), inner = state.split(2)
    for _ in range(bisections):
        middle = (inner + outer) / 2
        is_significant = log_density(middle) > peak - LOG_DENSITY_RANGE - 1
        inner, outer = middle.where(is_significant, inner), outer.where(is_significant, middle)
    low, high = inner if bisections else outer
    return Extent(low, high, center, peak)


def distribute_rows(
    bounds: Tensor, center: Tensor, fraction: Tensor, fraction_per_row: Tensor | float
) -> tuple[Tensor, Tensor]:
    """Return y at each `fraction` of the way between ``bounds[2, element]``, and dy per row.

    Rows cluster at `center`, which is a narrow mode or the steep edge of a flat tail.
    """
    first, last = (bounds - center).div_(_DENSE_ROW_RADIUS).asinh_()
    x = first.lerp(last, fraction)
    y = center.add(x.sinh(), alpha=_DENSE_ROW_RADIUS).clamp_(bounds[0], bounds[1])
    return y, x.cosh_().mul_((last - first) * (_DENSE_ROW_RADIUS * fraction_per_row))


def build_unit_grid(count: int, like: Tensor) -> Tensor:
    """Return `count` uniform points on [0, 1], along a new first axis."""
    fraction = torch.linspace(0, 1, count, dtype=like.dtype, device=like.device)
    return fraction.view(-1, *[1] * like.ndim)
