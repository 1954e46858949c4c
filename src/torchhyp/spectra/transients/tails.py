"""Stationary noise with heavy tails, whose largest values are not transients."""

import math

import torch
from torch import Tensor

from .layout import BLOCK_LENGTH
from .pyramid import WhitenedPyramid

# Geary's ratio Σ|x| / √(32·Σx²) of 32 Gaussian samples, clipped to this range, has these moments.
RATIO_RANGE = (0.75, 0.86)
RATIO_MEAN, RATIO_DEVIATION = 0.8049, 0.0322
_MIN_Z_SCORE = 4.0
_MIN_SHIFT = 0.005  # of the mean ratio; glitches would have to be in a tenth of all blocks
_MAX_BLOCK_COUNT = 2048
_MIN_RANK, _RANK_RATIO = 8, 6


def detect_heavy_tails(pyramid: WhitenedPyramid) -> Tensor:
    """Return ``is_heavy_tailed[row]``. Each block's ratio is independent of its noise level."""
    top = pyramid.layout.top_blocks
    selection = slice(top.start, top.stop, -(-(top.stop - top.start) // _MAX_BLOCK_COUNT))
    blocks = pyramid.samples.unflatten(-1, (-1, BLOCK_LENGTH))[:, selection]
    ratio = blocks.abs().sum(-1) / torch.linalg.vector_norm(blocks, dim=-1)
    shift = RATIO_MEAN - ratio.div_(math.sqrt(BLOCK_LENGTH)).clamp_(*RATIO_RANGE)
    # The block after a gap holds attenuated samples.
    pair_size = pyramid.block_size + pyramid.block_size.roll(1, -1)
    shift.masked_fill_(pair_size[:, selection] < 2 * BLOCK_LENGTH, math.nan)
    min_shift = _MIN_Z_SCORE * RATIO_DEVIATION * shift.isfinite().sum(-1).rsqrt()
    return shift.nanmean(-1) > min_shift.clamp_(min=_MIN_SHIFT)


def extrapolate_tail(pyramid: WhitenedPyramid, peak: Tensor, probability: float) -> Tensor:
    """Return the value that a row's ``peak[row, block]`` exceeds with ``probability``.

    The tail is a power law through two order statistics, which overestimates lighter tails.
    """
    peak = peak[:, pyramid.layout.top_blocks]
    block_count = (pyramid.block_size[:, pyramid.layout.top_blocks] > 0).sum(-1, keepdim=True)
    upper_rank = block_count.sqrt().clamp_(min=_MIN_RANK).minimum(block_count / 8).ceil_()
    ranks = torch.cat([upper_rank, _RANK_RATIO * upper_rank], -1).long()
    max_rank = _RANK_RATIO * math.ceil(max(math.sqrt(peak.shape[-1]), _MIN_RANK))
    largest = peak.topk(min(max_rank, peak.shape[-1])).values
    upper, lower = largest.gather(-1, (ranks - 1).clamp_(0, largest.shape[-1] - 1)).double().T
    exponent = (upper / lower).log_() / math.log(_RANK_RATIO)
    return upper * (upper_rank[:, 0] / probability) ** exponent
