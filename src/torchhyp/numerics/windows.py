"""The Tukey window, sampled at the midpoints of the samples."""

import math

import torch
from torch import Tensor


def compute_taper_ramp(index: Tensor, ramp_length: Tensor | float) -> Tensor:
    """Return a Hann ramp that rises from 0 to 1 over ``ramp_length`` samples, and then stays 1."""
    offset = (index + 0.5).clamp_(max=ramp_length)
    return offset.mul_(math.pi / 2).div_(ramp_length).sin_().square_()


def build_tukey_window(length: int, taper: float, device: torch.device) -> Tensor:
    """Return ``length`` samples, of which the fraction ``taper`` lies in the two ramps."""
    index = torch.arange(length, dtype=torch.float64, device=device)
    return compute_taper_ramp(index.minimum(length - 1 - index), max(taper * length, 1) / 2)
