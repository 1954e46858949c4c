"""The priors of a user's function: their short form, and reproducible draws from them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Uniform

from ..errors import InputError
from ..tensors import as_float64
from .priors import map_tensors, prepare_prior


def parse_prior(name: str, prior: Any, device: torch.device) -> Distribution:
    """Convert a pair to a float64 `Uniform`; torch would round Python floats to float32."""
    if isinstance(prior, tuple | list) and len(prior) == 2:
        low, high = (as_float64(end, f"the prior on {name}", device) for end in prior)
        if not ((low < high) & (high - low).isfinite()).all():
            raise InputError(f"the prior on {name} must be (low, high), finite and increasing")
        prior = Uniform(low, high)
    return prepare_prior(name, prior, device)


def sample_priors(
    priors: Mapping[str, Distribution], count: int, batch_rank: int, device: torch.device
) -> dict[str, Tensor]:
    """Return draws ``[count, *batch, ...]``; a batch axis has size 1 if the prior lacks it.

    The seed is fixed, so a model is a deterministic function of its arguments.
    """
    values = {}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        rank = max(batch_rank, *(len(prior.batch_shape) for prior in priors.values()))
        for name, prior in priors.items():
            ones = [1] * (rank - len(prior.batch_shape))
            values[name] = map_tensors(prior, Tensor.cpu).sample((count, *ones)).to(device)
    return values
