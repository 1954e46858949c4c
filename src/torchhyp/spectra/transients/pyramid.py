"""A series at every rate, each whitened to unit variance by its own causal filter.

A short filter resolves only the top octaves of a spectrum, hence one for each rate. Being causal
and finite, it does not ring at the ends of the data or at gaps, however strong the lines are.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ...tensors import allocate_buffer, iter_chunks
from ..intervals import SampleIntervals
from ..prewhitening import apply_filter, sample_blocks
from .layout import BLOCK_LENGTH, DECIMATION, KERNEL_LENGTH, PyramidLayout

_MAX_FRAME_LENGTH, _MAX_SHORT_FRAME_LENGTH, _SHORT_ROW_LENGTH = 512, 256, 2**15
_SAMPLES_PER_TAP = 8  # of the longest frame
_ORDER_PENALTY = 5.0  # per tap, in units of -2 ln L
_MIN_FRAME_LIMIT, _MAX_FRAME_LIMIT = 16, 32
_MAX_FRAME_SCORE = 1.4  # times the median; a frame above this is down-weighted


@dataclass(frozen=True)
class WhitenedPyramid:
    """The whitened levels, in the order of ``layout``.

    Attributes:
        samples: In float32, where an outlier may be infinite, and zero in gaps. ``[row, index]``.
        block_size: The number of samples outside gaps, ``[row or 1, block]``.
        samples_per_tap: The data that each filter was fitted to, ``[row, level]``.
    """

    layout: PyramidLayout
    samples: Tensor
    block_size: Tensor
    samples_per_tap: Tensor

    def gather_windows(self, row: Tensor, start: Tensor, length: int) -> Tensor:
        """Return ``length`` finite samples from each ``start``, along a new last axis."""
        windows, limit = self.samples.unfold(-1, length, 1), torch.finfo(torch.float32).max
        return windows[row, start.clamp(0, windows.shape[1] - 1)].clamp_(-limit, limit)


@dataclass(frozen=True)
class _Level:
    """``samples[row, time]`` is zero outside ``intervals``, which is None if there are no gaps."""

    samples: Tensor
    intervals: SampleIntervals | None = None
    is_gap: Tensor | None = None


def build_pyramid(
    series: Tensor, is_valid: Tensor | None, rounding_taps: Tensor, layout: PyramidLayout
) -> WhitenedPyramid:
    levels = [_Level(series)]
    if is_valid is not None:
        levels = [_Level(series.where(is_valid, 0), SampleIntervals.from_mask(is_valid), ~is_valid)]
    for length in layout.lengths[1:]:
        levels.append(_decimate_level(levels[-1], length))
    spectra, sample_count = _estimate_spectra(levels)
    spectra += _compute_rounding_spectra(rounding_taps, layout, spectra.shape[-1])
    matrices, order = _compute_whitening_matrices(spectra, sample_count)

    length = len(layout.block_level) * BLOCK_LENGTH
    samples = allocate_buffer(len(series), length, like=layout.block_size)
    samples.index_fill_(-1, layout.padding_index, 0)
    for level, matrix, offset in zip(levels, matrices, layout.offsets, strict=True):
        _whiten_level(level, matrix, out=samples[:, offset : offset + level.samples.shape[-1]])
    block_size = layout.block_size
    if is_valid is not None:
        block_size = samples.unflatten(-1, (-1, BLOCK_LENGTH)).count_nonzero(-1).float()
    return WhitenedPyramid(layout, samples, block_size, sample_count / (order + 1))


@functools.cache
def _build_decimation_matrix(device: torch.device) -> Tensor:
    """Return ``[time, output]``: the low-pass kernel at the 8 decimated positions in one block."""
    options: dict[str, Any] = {"dtype": torch.float64, "device": device}
    time = torch.arange(KERNEL_LENGTH, **options) - (KERNEL_LENGTH - 1) / 2
    window = torch.kaiser_window(KERNEL_LENGTH, periodic=False, beta=8.0, **options)
    kernel = pad(window * (time / DECIMATION).sinc(), (0, KERNEL_LENGTH))
    kernel *= math.sqrt(DECIMATION) / kernel.sum()  # which preserves the level of a spectrum
    return torch.stack([kernel.roll(shift) for shift in range(0, KERNEL_LENGTH, DECIMATION)], -1)


def _decimate_level(level: _Level, length: int) -> _Level:
    """Return the next level, of ``length`` samples. Those whose kernel overlaps a gap are gaps."""
    source, width = level.samples, KERNEL_LENGTH // DECIMATION
    matrix = _build_decimation_matrix(source.device)
    halves = torch.cat(matrix.chunk(2), -1)
    blocks = source.unfold(-1, KERNEL_LENGTH, KERNEL_LENGTH)
    samples = allocate_buffer(len(source), blocks.shape[1], width, like=source)
    for chunk in iter_chunks(blocks.shape[1], KERNEL_LENGTH * len(source), source.device):
        # Each block completes the outputs of the block before, and starts its own.
        products = blocks[:, chunk] @ halves
        samples[:, chunk] = products[..., :width]
        first = max(chunk.start, 1)
        samples[:, first - 1 : chunk.stop - 1].add_(products[:, first - chunk.start :, width:])
    remainder = source[:, None, blocks.shape[1] * KERNEL_LENGTH :]
    samples[:, -1:] += remainder @ matrix[KERNEL_LENGTH:][: remainder.shape[-1]]
    samples = samples.flatten(1)[:, :length]
    if (intervals := level.intervals) is None:
        return _Level(samples)
    start = -(-intervals.start // DECIMATION)
    stop = (intervals.stop - KERNEL_LENGTH) // DECIMATION + 1
    intervals = replace(intervals, start=start, stop=stop, row_length=length).select(stop > start)
    is_gap = ~intervals.to_mask()
    return _Level(samples.masked_fill_(is_gap, 0), intervals, is_gap)


class _FramePlan(NamedTuple):
    """The frames of all levels in sequence. ``membership[level, frame]`` is 1 or 0."""

    counts: list[int]
    lengths: list[int]
    window: Tensor
    membership: Tensor
    sample_count: Tensor  # the effective number that one frame contributes, ``[level]``


@functools.lru_cache(maxsize=8)
def _plan_frames(lengths: tuple[int, ...], device: torch.device) -> _FramePlan:
    max_length = _MAX_FRAME_LENGTH if lengths[0] > _SHORT_ROW_LENGTH else _MAX_SHORT_FRAME_LENGTH
    max_count = min(max(lengths[0] // 2048, _MIN_FRAME_LIMIT), _MAX_FRAME_LIMIT)
    sizes = [min(max(length // 4, 16), max_length) for length in lengths]
    counts = [min(2 * n // size, max_count) for n, size in zip(lengths, sizes, strict=True)]
    options: dict[str, Any] = {"dtype": torch.float64, "device": device}
    frame_level = torch.tensor([k for k, n in enumerate(counts) for _ in range(n)], device=device)
    size = torch.tensor(sizes, **options)
    phase = torch.arange(0.5, 1 << (sizes[0] - 1).bit_length(), **options) / size[frame_level, None]
    window = normalize((math.pi * phase).sin().square() * (phase < 1), dim=-1)
    membership = torch.eye(len(lengths), **options)[:, frame_level]
    return _FramePlan(counts, sizes, window, membership, size / 2)


def _estimate_spectra(levels: Sequence[_Level]) -> tuple[Tensor, Tensor]:
    """Return Welch's estimate ``[row, level, frequency]``, and its effective sample count.

    Frames that hold a transient, or leak because of a gap, are down-weighted.
    """
    top = levels[0].samples
    plan = _plan_frames(tuple(level.samples.shape[-1] for level in levels), top.device)
    counts, window, membership = plan.counts, plan.window, plan.membership
    frames = top.new_zeros(len(top), *window.shape)
    for level, length, out in zip(levels, plan.lengths, frames.split(counts, 1), strict=True):
        out[..., :length] = sample_blocks(level.samples, level.intervals, out.shape[1], length)
    coverage = torch.ones_like(frames[..., 0])
    if levels[0].intervals is not None:
        coverage = (window.square() * (frames != 0)).sum(-1)
    coefficients = torch.fft.rfft(frames.mul_(window))
    power = coefficients.real.square().addcmul_(coefficients.imag, coefficients.imag)

    def average_frames(values: Tensor, weight: Tensor, total_weight: Tensor) -> Tensor:
        total = (total_weight @ membership.T).clamp_(min=1e-30)
        return ((membership * weight[:, None]) @ values).div_(total[..., None])

    # A frame's score is its mean power relative to the geometric mean of its level's frames.
    log_mean = average_frames(power.clamp_(min=1e-280).log(), coverage, coverage)
    scores = (log_mean.neg_().exp_() @ power.mT).mul_(membership).sum(1).div_(coverage)
    scores.masked_fill_(coverage < 0.05, math.nan)
    medians = torch.stack([part.nanmedian(-1).values for part in scores.split(counts, 1)], -1)
    ratio = (_MAX_FRAME_SCORE * medians.nan_to_num_() @ membership).div_(scores)
    weight = ratio.nan_to_num_().clamp_(max=1).pow_(4).mul_(coverage)
    spectra = average_frames(power, weight, weight * coverage)
    # A level with less than one frame of data is whitened to nearly zero, and so is not searched.
    frame_count = coverage @ membership.T
    sample_count = frame_count * plan.sample_count
    if levels[0].intervals is not None:  # then frames may coincide, and partial ones leak
        valid_counts = [level.intervals.sample_count for level in levels if level.intervals]
        sample_count = sample_count.minimum(torch.stack(valid_counts, -1))
        sample_count *= frame_count / membership.sum(-1)
    return spectra.masked_fill_(frame_count[..., None] < 1, 1e200), sample_count


def _compute_rounding_spectra(taps: Tensor, layout: PyramidLayout, frequency_count: int) -> Tensor:
    """Return the gain of ``taps`` at the frequencies of each level, ``[row, level, frequency]``."""
    options: dict[str, Any] = {"dtype": taps.dtype, "device": taps.device}
    frequency = torch.linspace(0, math.pi, frequency_count, **options) / layout.scale[:, None]
    phase = torch.arange(taps.shape[-1], **options)[:, None] * frequency.flatten()
    imaginary = taps @ phase.sin()
    return (taps @ phase.cos()).square_().addcmul_(imaginary, imaginary).view(-1, *frequency.shape)


def _compute_whitening_matrices(
    spectra: Tensor, sample_count: Tensor
) -> tuple[list[Tensor], Tensor]:
    """Return a triangular matrix ``[row, time, time]`` per level, and the orders ``[row, level]``.

    Row t of a matrix is the prediction-error filter for sample t of an interval. That has only t
    predecessors, so its order is at most t. The last row serves all later samples.
    """
    covariance = torch.fft.irfft(spectra)
    covariance[..., 0].mul_(1 + 1e-13).add_(1e-280)
    max_order = max(covariance.shape[-1] // _SAMPLES_PER_TAP, 8)
    lag = torch.arange(max_order + 1, device=spectra.device)
    triangle = pad(covariance[..., : max_order + 1], (max_order, 0)).unfold(-1, max_order + 1, 1)
    factor = torch.linalg.cholesky_ex(triangle.flip(-1)).L  # which reads only the lower triangle
    deviation = factor.diagonal(dim1=-2, dim2=-1)  # of the prediction error at each order
    cost = (2 * sample_count[..., None] * deviation.log()).add_(lag, alpha=_ORDER_PENALTY)
    order = cost.nan_to_num_(math.inf).argmin(-1)

    sizes = (order.amax(0) + 1).tolist()
    size, lag = max(sizes), lag[: max(sizes)]
    identity = torch.eye(size, dtype=factor.dtype, device=factor.device)
    inverse = torch.linalg.solve_triangular(factor[..., :size, :size], identity, upper=False)
    # The first samples show the strongest components, such as a drift, whose variance is the
    # least certain. They are attenuated by as much as their filters are worse than the last.
    inverse *= (deviation.gather(-1, order[..., None]) / deviation[..., :size])[..., None]
    source_row = lag.minimum(order[..., None])
    source_column = lag - (lag - source_row)[..., None]
    index = source_column.add(source_row[..., None], alpha=size).clamp_(min=0)
    matrices = inverse.flatten(2).gather(-1, index.flatten(2)).view_as(index)
    matrices.masked_fill_(source_column < 0, 0)
    return [matrices[:, level, :n, :n] for level, n in enumerate(sizes)], order


def _whiten_level(level: _Level, matrix: Tensor, out: Tensor) -> None:
    samples, intervals, order = level.samples, level.intervals, matrix.shape[-1] - 1
    if order == 0:
        for chunk in iter_chunks(out.shape[-1], 4 * len(out), out.device):
            out[:, chunk] = samples[:, chunk] * matrix[:, 0]
        return
    apply_filter(matrix[:, -1].flip(-1), samples, out=out[:, order:])
    head_matrix = matrix[:, :order, :order]
    if intervals is None or level.is_gap is None:
        out[:, :order] = (head_matrix @ samples[:, :order, None])[..., 0]
        return
    lag = torch.arange(order, device=out.device)
    for chunk in iter_chunks(len(intervals.row), order**2, out.device):
        row, index = intervals.row[chunk, None], intervals.start[chunk, None] + lag
        heads = samples[row, index.clamp(max=samples.shape[-1] - 1)]
        whitened = (head_matrix[row[:, 0]] @ heads[..., None])[..., 0]
        inside = (index < intervals.stop[chunk, None]).nonzero(as_tuple=True)
        out[row[inside[0], 0], index[inside]] = whitened[inside].float()
    out.masked_fill_(level.is_gap, 0)
