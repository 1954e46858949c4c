"""Piecewise-linear interpolation."""

import torch
from torch import Tensor

_NODE_TOLERANCE = 1e-6  # of an interval


def locate_intervals(nodes: Tensor, x: Tensor) -> Tensor:
    """Return the index of the interval of ``nodes`` that holds each ``x``, or of the nearest."""
    return torch.searchsorted(nodes.contiguous(), x.contiguous()).clamp_(1, len(nodes) - 1) - 1


def blend_neighbors(values: Tensor, interval_index: Tensor, fraction: Tensor) -> Tensor:
    """Interpolate ``values[..., node]`` at a ``fraction`` of each interval, clamped to [0, 1].

    A point on a node takes nothing from the next node, whose value may be infinite or NaN.
    """
    low, high = values[..., interval_index], values[..., interval_index + 1]
    blended = low + (high - low) * fraction
    return blended.where(fraction > _NODE_TOLERANCE, low).where(
        fraction < 1 - _NODE_TOLERANCE, high
    )


def interpolate_linear(nodes: Tensor, values: Tensor, x: Tensor) -> Tensor:
    """Interpolate finite ``values[..., node]`` at ``x``; constant beyond the end ``nodes``."""
    if len(nodes) == 1:
        return values.expand(*values.shape[:-1], *x.shape)
    index = locate_intervals(nodes, x)
    fraction = ((x - nodes[index]) / nodes.diff()[index]).clamp_(0, 1)
    return values[..., index].lerp_(values[..., index + 1], fraction)
