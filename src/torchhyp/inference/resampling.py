"""Resampling of weighted draws."""

import torch
from torch import Tensor

from .target import sample_uniform


def resample_indices(weights: Tensor, draws: int, generator: torch.Generator) -> Tensor:
    """Resample ``weights[element, proposal]`` systematically, to minimize duplicates."""
    order = sample_uniform((draws,), weights, generator).argsort()
    levels = (sample_uniform((len(weights), 1), weights, generator) + order) / draws
    return torch.searchsorted(weights.cumsum(-1), levels).clamp_(max=weights.shape[-1] - 1)
