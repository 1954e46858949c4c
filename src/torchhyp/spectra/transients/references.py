"""The noise variance of a template, measured by applying it at other times.

These references show what the whitening filter does not resolve, such as lines, and slow changes
of power in the template's own band.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...tensors import iter_chunks
from .layout import BLOCK_LENGTH
from .pyramid import WhitenedPyramid
from .templates import BANK_ORIGIN, SNIPPET_LENGTH, build_bank, find_broad_templates

MIN_VARIANCE = 0.9  # at a gap, the filter's order restarts, so a deficit cannot be relied on
_GROUP_SIZE, _GROUP_COUNT = 16, 32  # of consecutive references
_PRIOR_COUNT_RANGE = (3, 48)  # the weight of the filter's unit variance, in references
_MAX_REFERENCE = 6.0  # times the mean; a larger one is another transient
_FINER_LEVEL_COUNT = 2  # in which a modulation is sought, besides the template's own level


class TemplateVariance(NamedTuple):
    """Tensors are ``[candidate]``.

    Attributes:
        mean: Over time, relative to the local variance.
        bound: At the candidate's time, allowing for every change of power that the data suggest.
        reference_count: The effective number of references.
    """

    mean: Tensor
    bound: Tensor
    reference_count: Tensor


class _Placement(NamedTuple):
    """Templates centered on buffer indices. References are at least ``guard`` samples away."""

    row: Tensor
    level: Tensor
    center: Tensor
    template: Tensor
    guard: Tensor


def estimate_variance(
    pyramid: WhitenedPyramid, local_variance: Tensor, row: Tensor, block: Tensor, template: Tensor
) -> TemplateVariance:
    """Return the variance of each block's ``template``."""
    bank, layout = build_bank(row.device), pyramid.layout
    level = layout.block_level[block]
    center = block * BLOCK_LENGTH + bank.offset[template].long()
    duration = bank.duration[template]
    placement = _Placement(row, level, center, template, (3.5 * duration).long() + 3)
    prior_count = (pyramid.samples_per_tap[row, level] / 2).clamp_(*_PRIOR_COUNT_RANGE)
    sums, counts = _sum_references(pyramid, local_variance, placement, slice(0, SNIPPET_LENGTH))
    mean, bound, count = _average_references(sums, counts, prior_count)
    modulation = _measure_modulation(sums, counts)

    # A change that is too fast for a long template to follow is slow for a short one at the same
    # frequency, above all at a finer level.
    time = center * layout.scale[level] + layout.origin[level]
    finer = (level - torch.arange(_FINER_LEVEL_COUNT + 1, device=row.device)[:, None]).clamp_(min=0)
    finer = torch.cat([finer, torch.zeros_like(finer[:1])])
    center = ((time - layout.origin[finer]) / layout.scale[finer]).long()
    center.clamp_(layout.start[finer], layout.stop[finer] - 1)
    ratio = layout.scale[level] / layout.scale[finer]
    broad = find_broad_templates(bank.frequency[template] / ratio)
    columns = (row.expand_as(finer), finer, center, broad, (1.8 * duration * ratio).long() + 12)
    placement = _Placement(*(column[:-1].flatten() for column in columns))
    support = slice(BANK_ORIGIN, BANK_ORIGIN + BLOCK_LENGTH)
    broad_modulation = _measure_modulation(
        *_sum_references(pyramid, local_variance, placement, support)
    )
    modulation = modulation.maximum(broad_modulation.view(-1, len(row)).amax(0))

    broadband = local_variance[row, center // BLOCK_LENGTH].amax(0)
    return TemplateVariance(mean, bound * (1 + 1.7 * modulation) * broadband, count)


def _sum_references(
    pyramid: WhitenedPyramid, local_variance: Tensor, placement: _Placement, support: slice
) -> tuple[Tensor, Tensor]:
    """Return the power ``[template, group, quadrature]`` and count ``[template, group]``.

    The power is relative to ``local_variance``. A reference that overlaps a gap counts in part.
    The waveforms must be negligible outside the indices ``support``.
    """
    device, layout = placement.row.device, pyramid.layout
    bank, groups = build_bank(device), (_GROUP_COUNT, _GROUP_SIZE)
    steps = torch.arange(_GROUP_COUNT * _GROUP_SIZE, device=device) - (math.prod(groups) - 1) / 2
    sums = bank.offset.new_empty(len(placement.row), _GROUP_COUNT, 2)
    counts = torch.empty_like(sums[..., 0])
    length = support.stop - support.start
    for chunk in iter_chunks(len(sums), len(steps) * length // 2, device):
        row, level, center, template, guard = (column[chunk, None] for column in placement)
        spacing = (math.sqrt(math.pi) * bank.duration[template]).ceil_().clamp_(min=3)
        center = center + (guard * steps.sign() + spacing * steps.trunc()).long()
        inside = center.clamp(layout.start[level], layout.stop[level] - 1)
        start = inside - bank.offset[template].long() + (support.start - BANK_ORIGIN)
        snippets = pyramid.gather_windows(row, start, length)
        waveforms = bank.waveforms[:, template[:, 0], support].permute(1, 2, 0)
        power = (snippets @ waveforms).square_() / local_variance[row, inside // BLOCK_LENGTH, None]
        coverage = (snippets.ne_(0) @ waveforms.square().mean(-1, keepdim=True))[..., 0]
        mean_power = power.mean(-1).where((coverage > 0.5) & (center == inside), math.nan)
        mean = mean_power.nanmedian(-1, keepdim=True).values / math.log(2)
        is_used = mean_power < _MAX_REFERENCE * mean.clamp(min=1)
        sums[chunk] = power.where(is_used[..., None], 0).unflatten(1, groups).sum(2)
        counts[chunk] = (coverage * is_used).unflatten(1, groups).sum(2)
    return sums, counts


def _average_references(sums: Tensor, counts: Tensor, prior_count: Tensor) -> TemplateVariance:
    """Average the references with a prior of 1, which is the whitening filter's estimate."""
    total, count = sums.mean(-1).sum(-1), counts.sum(-1)
    z_score = ((total - count) / count.sqrt()).nan_to_num_().clamp_(min=0)
    prior_count = prior_count / (1 + (z_score / 1.5) ** 4)  # the data may contradict the prior
    mean = ((total + prior_count) / (count + prior_count)).clamp_(min=MIN_VARIANCE)
    # The nearest groups, or one quadrature alone, count where they exceed their own scatter.
    nearest = slice(_GROUP_COUNT // 2 - 1, _GROUP_COUNT // 2 + 1)
    near_total, near_count = sums[:, nearest].mean(-1).sum(-1), counts[:, nearest].sum(-1)
    bound = mean.fmax(near_total / (near_count + 1.5 * near_count.sqrt()))
    bound = bound.fmax(sums.sum(1).amax(-1) / (count + 2.5 * count.sqrt()))
    return TemplateVariance(mean, bound, count + prior_count)


def _measure_modulation(sums: Tensor, counts: Tensor) -> Tensor:
    """Return the relative standard deviation of the groups' means that chance does not explain."""
    sums, count = sums.mean(-1), counts.sum(-1)
    mean = sums.sum(-1) / count
    chi_square = ((sums / mean[:, None] - counts).square() / counts).nansum(-1)
    dof = (counts > 0).sum(-1).sub_(1).clamp_(min=1)
    return ((chi_square - dof - 3 * (2 * dof).sqrt()).clamp_(min=0) / count.clamp(min=1)).sqrt_()
