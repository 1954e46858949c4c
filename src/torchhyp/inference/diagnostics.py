"""R-hat, effective sample size and Pareto k, for a whole batch at once.

R-hat and ESS are the rank-normalised, split forms of Vehtari et al. (2021), arXiv:1903.08008.
"""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ..errors import InputError, validate_choice
from ..tensors import as_float64, iter_chunks


class ChainDiagnostics(NamedTuple):
    r_hat: Tensor
    bulk: Tensor
    tail: Tensor


def r_hat(draws: Any) -> Tensor:
    """The rank-normalised split R-hat of ``draws[chain, draw, ...]``. Above 1.01, chains disagree.

    >>> draws = torch.randn(4, 1000, generator=torch.Generator().manual_seed(0))
    >>> bool(r_hat(draws) < 1.01), bool(r_hat(draws + torch.arange(4)[:, None]) < 1.01)
    (True, False)
    """
    return compute_chain_diagnostics(draws).r_hat


def ess(draws: Any, kind: Literal["bulk", "tail"] = "bulk") -> Tensor:
    """The effective sample size of ``draws[chain, draw, ...]``; in the tails, at 5% and 95%."""
    validate_choice(kind, "kind", ("bulk", "tail"))
    return getattr(compute_chain_diagnostics(draws), kind)


def compute_chain_diagnostics(draws: Any) -> ChainDiagnostics:
    """Return R-hat and both ESS; NaN for fewer than 8 draws or any NaN draw."""
    draws = as_float64(draws, "draws")
    if draws.ndim < 2:
        raise InputError(f"draws must have shape [chain, draw, ...], not {tuple(draws.shape)}")
    chain_count, length = draws.shape[:2]
    series = draws.reshape(chain_count, length, -1).permute(2, 0, 1)
    diagnostics = series.new_full((3, len(series)), math.nan)
    for chunk in iter_chunks(
        len(series) if length >= 8 else 0, 4 * chain_count * length, draws.device
    ):
        part = series[chunk]
        halves = torch.cat([part[..., : length // 2], part[..., -(length // 2) :]], 1)
        diagnostics[:, chunk] = _compute_diagnostics(halves).where(
            ~halves.isnan().flatten(1).any(1), math.nan
        )
    return ChainDiagnostics(*diagnostics.view(3, *draws.shape[2:]))


def _compute_diagnostics(x: Tensor) -> Tensor:
    """Return R-hat, bulk ESS and tail ESS of ``x[series, chain, draw]``."""
    sorted_values, scores = _compute_normal_scores(x)
    size = sorted_values.shape[-1]
    median = sorted_values[:, size // 2 - 1 : size // 2 + 1].mean(-1)
    _, folded = _compute_normal_scores((x - median[:, None, None]).abs_())
    tails = (x <= sorted_values[:, int(q * (size - 1)), None, None] for q in (0.05, 0.95))
    low, high = (_compute_ess(below.float()) for below in tails)
    return torch.stack(
        [
            _compute_r_hat(scores).maximum(_compute_r_hat(folded)),
            _compute_ess(scores),
            low.minimum(high),
        ]
    )


def _compute_normal_scores(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sorted values and the normal quantiles of their (tie-averaged) ranks."""
    sorted_values, order = x.flatten(1).sort()
    size = sorted_values.shape[-1]
    index = torch.arange(size, device=x.device)
    is_boundary = torch.nn.functional.pad(
        sorted_values[:, 1:] > sorted_values[:, :-1], (1, 1), value=True
    )
    first = (index * is_boundary[:, :-1]).cummax(-1).values
    from_end = (index * is_boundary[:, 1:].flip(-1)).cummax(-1).values.flip(-1)
    ranks = torch.arange(2 * size, dtype=x.dtype, device=x.device) / 2 + 1
    table = torch.special.ndtri((ranks - 3 / 8) / (size + 1 / 4))
    scores = table[first.sub_(from_end).add_(size - 1)]
    return sorted_values, torch.empty_like(sorted_values).scatter_(-1, order, scores).view_as(x)


def _compute_r_hat(x: Tensor) -> Tensor:
    length, mean = x.shape[-1], x.mean(-1, keepdim=True)
    within = (x - mean).square_().mean((1, 2)) * length / (length - 1)
    return ((length - 1) / length + mean.var((1, 2)) / within).sqrt()


def _compute_ess(x: Tensor) -> Tensor:
    """Estimate the ESS with Geyer's initial monotone sequence."""
    _, chain_count, length = x.shape
    mean = x.mean(-1, keepdim=True)
    spectrum = torch.fft.rfft(x - mean, 2 * length)
    power = (spectrum * spectrum.conj()).real.mean(1)
    covariance = torch.fft.irfft(power)[:, :length].double() / length
    within, total = covariance[:, :1] * length / (length - 1), covariance[:, :1] + mean.var(1)
    correlation = 1 - (within - covariance) / total
    correlation[:, 0] = 1

    even, odd = correlation[:, : (length - 1) // 2 * 2].unflatten(-1, (-1, 2)).unbind(-1)
    pairs = (even + odd).cummin(-1).values
    is_included = pairs > 0
    is_included[:, -1] = False
    next_term = even.gather(-1, is_included.sum(-1, keepdim=True))[:, 0].clamp(min=0)
    autocorrelation_time = 2 * pairs.where(is_included, 0).sum(-1) - 1 + next_term
    size = chain_count * length
    return size / autocorrelation_time.clamp(min=1 / math.log10(size)).where(total[:, 0] > 0, 1)


def estimate_pareto_k(log_weights: Tensor) -> Tensor:
    """The shape of a generalised Pareto fit to the largest of ``log_weights[element, draw]``.

    Above 0.7, importance sampling cannot be trusted (Vehtari et al. 2024, arXiv:1507.02646).
    """
    draws = log_weights.shape[-1]
    tail_size = math.ceil(min(draws / 5, 3 * math.sqrt(draws)))
    trial_count = 30 + math.isqrt(tail_size)
    spread = 1 - (trial_count / (log_weights.new_tensor(range(trial_count)) + 0.5)).sqrt()
    chunks = []
    for chunk in iter_chunks(len(log_weights), tail_size * trial_count, log_weights.device):
        top = log_weights[chunk].topk(tail_size + 1).values
        weights = (top - top[:, :1]).exp()
        x = weights[:, :-1] - weights[:, -1:]
        # Zhang and Stephens' estimate averages trial values of −k/σ by their profile likelihood.
        theta = 1 / x[:, :1] + spread / (3 * x[:, -int(tail_size / 4 + 0.5), None])
        k = torch.log1p(-theta[..., None] * x[:, None]).mean(-1)
        profile = tail_size * ((-theta / k).log() - k - 1)
        theta_mean = (theta * profile.softmax(-1)).sum(-1, keepdim=True)
        chunks.append((torch.log1p(-theta_mean * x).sum(-1) + 5) / (tail_size + 10))
    return torch.cat(chunks)
