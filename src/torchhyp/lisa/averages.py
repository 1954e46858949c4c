"""Logarithmic frequency bins for averaging spectra."""

import math

import torch
from torch import Tensor

_BINS_PER_DECADE = 100


def build_log_edges(low: float, high: float, device: torch.device) -> Tensor:
    """Return edges that cover ``low`` to ``high``, from a fixed grid with 2.3% spacing."""
    first, last = (math.floor(_BINS_PER_DECADE * math.log10(f) + 1e-9) for f in (low, high))
    steps = torch.arange(first, last + 2, dtype=torch.float64, device=device)
    return 10 ** (steps / _BINS_PER_DECADE)


def locate_bins(values: Tensor, edges: Tensor) -> Tensor:
    return torch.bucketize(values.contiguous(), edges[1:-1].contiguous(), right=True)
