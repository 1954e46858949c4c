"""The loss of Barron (2019), "A General and Adaptive Robust Loss Function", for α in (0, 2).

    −ln p = (|α − 2|/α)·(((x/c)²/|α − 2| + 1)^(α/2) − 1) + ln c + ln Z(α)

ln Z is interpolated linearly from a table. With no spline and no branches for α = 0 and α = 2, a
step is as short as this loss allows.
"""

import math

import torch
from torch import nn

_CELL_COUNT, _ALPHA_MARGIN = 1024, 1e-3


def compute_penalty(x, alpha):
    distance = 2 - alpha
    return distance / alpha * ((x.square() / distance + 1) ** (alpha / 2) - 1)


def compute_alpha(fraction):
    return _ALPHA_MARGIN + (2 - 2 * _ALPHA_MARGIN) * fraction


def build_partition_table():
    """Return ln Z at evenly spaced α, by the trapezoidal rule in asinh x."""
    t = torch.linspace(-30, 30, 601, dtype=torch.float64)
    alpha = compute_alpha(torch.linspace(0, 1, _CELL_COUNT + 1, dtype=torch.float64))[:, None]
    return torch.trapezoid((-compute_penalty(t.sinh(), alpha)).exp() * t.cosh(), t).log().float()


class BarronLoss(nn.Module):
    """Learns α through a sigmoid and c through a softplus, both from 1, in the given shape."""

    def __init__(self, shape=()):
        super().__init__()
        self.latent_alpha = nn.Parameter(torch.zeros(shape))
        self.latent_scale = nn.Parameter(torch.full(shape, math.log(math.e - 1)))
        self.register_buffer("log_partition", build_partition_table())

    def forward(self, input, target):
        fraction, scale = self.latent_alpha.sigmoid(), nn.functional.softplus(self.latent_scale)
        position = fraction * _CELL_COUNT
        cell = position.long().clamp(max=_CELL_COUNT - 1)
        log_partition = self.log_partition[cell].lerp(self.log_partition[cell + 1], position - cell)
        penalty = compute_penalty((input - target) / scale, compute_alpha(fraction))
        return penalty.mean() + (scale.log() + log_partition).mean()
