"""The Jensen–Shannon divergence between two sets of draws."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import InputError
from ..tensors import as_float64
from .posterior import compute_sample_quantile

_BLOCK_COUNT, _MIN_TAIL_DRAWS = 32, 10


class Divergence(NamedTuple):
    """A Jensen–Shannon divergence in nats, from 0 to ln 2.

    Attributes:
        value: The estimate. Sampling noise adds about ``floor`` to it.
        floor: What it would be on average if both sets came from one distribution. Up to about
            twice this is no sign of a difference.
    """

    value: Tensor
    floor: Tensor


def js_divergence(first: Any, second: Any) -> Divergence:
    """Return the divergence of the marginals of draws ``[chain, draw, ...]`` or ``[draw]``.

    The histograms' edges are quantiles of all the draws, so neither units nor a logarithm change
    the result. The floor comes from the scatter between blocks of the chains, so it allows
    for their autocorrelation.

    Example:
        >>> x, y = torch.randn(2, 40_000, generator=torch.Generator().manual_seed(0))
        >>> [f"{each:.0e}" for each in js_divergence(x, 2 * y)]
        ['9e-02', '2e-04']
    """
    first, second = _concatenate_chains(first), _concatenate_chains(second)
    try:
        shape = torch.broadcast_shapes(first.shape[:-1], second.shape[:-1])
    except RuntimeError:
        raise InputError(
            f"after [chain, draw], the shapes {tuple(first.shape[:-1])} and "
            f"{tuple(second.shape[:-1])} do not broadcast"
        ) from None
    first, second = (item.to(first.device).expand(*shape, -1) for item in (first, second))
    pooled = torch.cat([first, second], -1)
    quantiles = _compute_quantile_edges(pooled, min(first.shape[-1], second.shape[-1]))
    edges = torch.cat([quantiles, _compute_overlap_edges(first, second, pooled)], -1).sort().values
    (p, p_variance), (q, q_variance) = (
        _compute_histogram(first, edges),
        _compute_histogram(second, edges),
    )
    mean = ((p + q) / 2).clamp(min=1e-300)
    value = (p.xlogy(p / mean) + q.xlogy(q / mean)).sum(-1).clamp(min=0) / 2
    floor = ((p_variance + q_variance) / mean).sum(-1) / 8
    is_valid = ~pooled.isnan().any(-1)
    return Divergence(value.where(is_valid, math.nan), floor.where(is_valid, math.nan))


def js_divergences(
    first: Mapping[str, Any], second: Mapping[str, Any], names: Sequence[str] | None = None
) -> dict[str, Divergence]:
    """`js_divergence` for each parameter of two posteriors: by default, all that they share."""
    names = [name for name in first if name in second] if names is None else names
    if not names:
        raise InputError("the posteriors have no parameter in common")
    return {name: js_divergence(first[name], second[name]) for name in names}


def _concatenate_chains(draws: Any) -> Tensor:
    """Return ``[..., draw]``, with the chains concatenated."""
    draws = as_float64(draws, "draws")
    draws = draws.flatten(0, 1).movedim(0, -1) if draws.ndim > 1 else draws.flatten()
    if draws.shape[-1] < 2 * _BLOCK_COUNT:
        raise InputError(
            f"a divergence needs {2 * _BLOCK_COUNT} draws or more, not {draws.shape[-1]}"
        )
    return draws


def _compute_quantile_edges(pooled: Tensor, count: int) -> Tensor:
    """Return edges uniform in the normal score, which resolves the tails."""
    max_score = -NormalDist().inv_cdf(_MIN_TAIL_DRAWS / count)
    levels = torch.special.ndtr(
        torch.linspace(-max_score, max_score, round(count ** (1 / 3)), device=pooled.device).to(
            pooled
        )
    )
    return compute_sample_quantile(pooled.movedim(-1, 0)[None], levels).movedim(0, -1)


def _compute_overlap_edges(first: Tensor, second: Tensor, pooled: Tensor) -> Tensor:
    """Return the limits of the samples' overlap; infinite if few draws lie outside."""
    low = first.amin(-1, keepdim=True).maximum(second.amin(-1, keepdim=True))
    high = first.amax(-1, keepdim=True).minimum(second.amax(-1, keepdim=True))
    min_count = 5 * _MIN_TAIL_DRAWS
    low = low.where((pooled < low).sum(-1, keepdim=True) > min_count, -math.inf)
    return torch.cat(
        [low, high.where((pooled > high).sum(-1, keepdim=True) > min_count, math.inf)], -1
    )


def _compute_histogram(draws: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
    """Return the fraction of draws in each bin, and its batch-means variance."""
    size, bin_count, draws = draws.shape[-1], 2 * edges.shape[-1] + 1, draws.contiguous()
    # A value that many draws share, such as a fixed one, falls on an edge and gets its own bin.
    index = torch.searchsorted(edges, draws) + torch.searchsorted(edges, draws, right=True)
    index += bin_count * (torch.arange(size, device=draws.device) * _BLOCK_COUNT // size)
    counts = draws.new_zeros(*draws.shape[:-1], _BLOCK_COUNT * bin_count)
    counts = counts.scatter_add_(-1, index, torch.ones_like(draws)).unflatten(
        -1, (_BLOCK_COUNT, bin_count)
    )
    return counts.sum(-2) / size, counts.var(-2) * _BLOCK_COUNT / size**2
