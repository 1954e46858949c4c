"""The factor by which lines raise the PSD above its floor: a hidden Markov chain over frequency.

State 0 is the floor, and state k multiplies it by 1 + 2^(k−1). A missed line costs a filter more
than a false one, so the PSD takes the posterior mean at every frequency, with no threshold.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...tensors import iter_chunks

_STATE_COUNT = 27
_BLOCK_LENGTH, _BLOCK_MARGIN = 32, 16  # frequencies in a block, and of context on each side
_ENTRY_DECAY = 0.5  # of the probability that a line starts, for each state higher
_EXIT_PROBABILITY, _EXIT_DECAY = 0.3, 0.45
_JUMP_SCALE = 1.5  # states
_RATE_FACTOR = 3.0  # lines that start, the weak included, for each one that is detected
_MIN_LINE_COUNT, _MAX_RATE, _EVEN_FRACTION = 0.1, 0.05, 0.5
_MIN_LOG_ODDS = -4.0  # of a line at a block's highest point, below which the block is all floor


class LineFactors(NamedTuple):
    """``[row, frequency]``: the posterior mean and 90% interval, and the probability of no line."""

    mean: Tensor
    low: Tensor
    high: Tensor
    floor_probability: Tensor


def infer_line_factors(
    ratio: Tensor, shape: Tensor, line_count: Tensor, first_index: int
) -> LineFactors:
    """Infer the states behind ``ratio``, the periodogram over its floor.

    Args:
        shape: The gamma shape of ``ratio``, ``[row, 1]``.
        line_count: How many lines were detected, ``[row, 1]``.
        first_index: The Fourier index at which ``ratio`` starts.
    """
    count = ratio.shape[-1]
    padded = pad(ratio, (_BLOCK_MARGIN, _BLOCK_MARGIN + -count % _BLOCK_LENGTH), value=1.0)
    blocks = padded.unfold(-1, _BLOCK_LENGTH + 2 * _BLOCK_MARGIN, _BLOCK_LENGTH)
    # Lines are spread partly evenly in frequency, and partly evenly in its logarithm.
    index = (
        first_index
        + _BLOCK_LENGTH * torch.arange(0.5, blocks.shape[1], device=ratio.device).double()
    )
    density = torch.lerp(
        1 / (index * math.log(1 + count / first_index)), index.new_tensor(1 / count), _EVEN_FRACTION
    )
    line_rate = ((_RATE_FACTOR * line_count + _MIN_LINE_COUNT) * density).clamp_(max=_MAX_RATE)
    peak = blocks[..., _BLOCK_MARGIN - 4 : 4 - _BLOCK_MARGIN].amax(-1)
    log_odds = shape * (peak - 1 - peak.log()) + line_rate.log()
    row, block = ((peak > 1) & (log_odds > _MIN_LOG_ODDS)).nonzero().unbind(-1)
    results = ratio.new_ones(len(LineFactors._fields), *blocks.shape[:2], _BLOCK_LENGTH)
    for chunk in iter_chunks(len(row), blocks.shape[-1] * _STATE_COUNT // 4, ratio.device):
        rows = row[chunk]
        inferred = _infer_blocks(
            blocks[rows, block[chunk]].T, shape[rows], line_rate[rows, block[chunk], None]
        )
        results[:, rows, block[chunk]] = inferred.transpose(1, 2)
    return LineFactors(*results.flatten(2)[..., :count])


def _infer_blocks(ratio: Tensor, shape: Tensor, line_rate: Tensor) -> Tensor:
    """Run the forward-backward algorithm on ``ratio[frequency, block]``."""
    state = torch.arange(_STATE_COUNT, dtype=ratio.dtype, device=ratio.device)
    factors = (1 + 2 ** (state - 1)).where(state > 0, 1)
    overflow = (ratio / factors[-1]).clamp(min=1)  # a louder point keeps its own height
    log_emission = (ratio / overflow)[..., None].div(factors).add_(factors.log()).mul_(-shape)
    emission = log_emission.softmax(-1).clamp_(min=1e-100)
    transition = _build_transition_matrix(state)

    # A row's own rate scales the entries into a line, so the matrix has a row 0 for rate 1.
    entry = torch.ones_like(emission[0]) * line_rate
    entry[:, 0] = 1 - line_rate[:, 0]
    entry *= transition[0]
    within = transition * (state > 0)[:, None]
    forward, backward = [entry], [torch.ones_like(entry)]
    for step in range(len(ratio) - _BLOCK_MARGIN - 1):
        filtered = forward[-1] * emission[step]
        filtered /= filtered.sum(-1, keepdim=True)
        forward.append((filtered @ within).addcmul_(filtered[:, :1], entry))
        following = backward[-1] * emission[-1 - step]
        following /= following.sum(-1, keepdim=True)
        backward.append(following @ within.T)
        backward[-1][:, 0] = torch.linalg.vecdot(following, entry)
    inner = slice(_BLOCK_MARGIN, -_BLOCK_MARGIN)
    posterior = torch.stack(forward[_BLOCK_MARGIN:]) * emission[inner]
    posterior *= torch.stack(backward[_BLOCK_MARGIN:][::-1])
    posterior /= posterior.sum(-1, keepdim=True)

    cumulative = posterior.cumsum(-1)
    low, high = (factors[(cumulative < level).sum(-1)] for level in (0.05, 0.95))
    heights = torch.stack([posterior @ factors, low, high]) * overflow[inner]
    return torch.cat([heights, posterior[None, ..., 0]])


def _build_transition_matrix(state: Tensor) -> Tensor:
    """Return P(next | current). Row 0 holds 1, then the distribution of a line's first state."""
    is_line = state > 0
    jumps = torch.exp(-(state[:, None] - state).abs() / _JUMP_SCALE) * is_line
    exit_probability = _EXIT_PROBABILITY * _EXIT_DECAY ** (state - 1)
    transition = jumps * ((1 - exit_probability) / jumps.sum(-1))[:, None]
    transition[:, 0] = exit_probability
    transition[0] = _ENTRY_DECAY**state * (1 - _ENTRY_DECAY) / _ENTRY_DECAY
    transition[0, 0] = 1
    return transition
