"""A short filter that flattens a spectrum, so that its peaks do not leak into other frequencies.

The filter need not be optimal, only known: its gain is divided out again after the transform.
All functions take one series, or one filter, per row.
"""

import math

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import pad

from ..tensors import allocate_buffer, iter_chunks
from .intervals import SampleIntervals

_EQUATIONS_PER_BLOCK = 32
_MIN_BLOCK_COUNT, _MAX_BLOCK_COUNT = 32, 128
_PILOT_EQUATION_COUNT = 96
_RIDGE = 1e-12  # relative to the samples; it keeps the filter's own rounding far below its output
_MAX_QUALITY, _MAX_DAMPING = 10.0, 0.02
_MIN_BAND_WIDTH = 16


def fit_filter(series: Tensor, valid: Tensor | None = None, max_order: int = 16) -> Tensor:
    """Return the taps ``[row, order + 1]`` of a prediction-error filter for the ``valid`` samples.

    This is a least-squares fit to short blocks spread over the row, half of them reversed in time.
    """
    sample_count = series.shape[-1]
    order = min(max_order, sample_count // 16)
    block_count = min(max(sample_count // 256, _MIN_BLOCK_COUNT), _MAX_BLOCK_COUNT)
    block_count = min(block_count, 2 * sample_count // _EQUATIONS_PER_BLOCK)
    intervals = None if valid is None else SampleIntervals.from_mask(valid)

    def select_blocks(values: Tensor) -> Tensor:
        blocks = sample_blocks(values, intervals, block_count, _EQUATIONS_PER_BLOCK + order)
        return torch.cat([blocks[:, ::2], blocks[:, 1::2].flip(-1)], 1)

    blocks, is_complete = select_blocks(series), None
    if valid is not None:
        is_valid = select_blocks(valid)
        blocks, is_complete = blocks.where(is_valid, 0), is_valid.unfold(-1, order + 1, 1).all(-1)
    chunks = iter_chunks(len(series), blocks[0].numel() * order, series.device, retain_heap=True)
    parts = [
        _fit_blocks(blocks[rows], None if is_complete is None else is_complete[rows])
        for rows in chunks
    ]
    return torch.cat(parts)


def sample_blocks(
    series: Tensor, intervals: SampleIntervals | None, block_count: int, block_length: int
) -> Tensor:
    """Return ``[row, block, time]``, spread evenly over ``intervals`` or else over the row."""
    last_start = series.shape[-1] - block_length
    if intervals is None:
        step = max(1, last_start // max(1, block_count - 1))
        return series.unfold(-1, block_length, step)[:, :block_count]
    fraction = torch.linspace(0, 1, block_count, dtype=torch.float64, device=series.device)
    last_rank = (intervals.sample_count[:, None] - block_length).clamp(min=0)
    starts = intervals.locate_ranks(fraction * last_rank).clamp_(0, last_start)
    row = torch.arange(len(series), device=series.device)[:, None]
    return series.unfold(-1, block_length, 1)[row, starts]


def _fit_blocks(blocks: Tensor, is_complete: Tensor | None) -> Tensor:
    """Fit the equations of ``blocks[row, block, time]`` for which ``is_complete`` is true.

    A glitch can be far below the samples and still far above the prediction error, so the
    blocks are weighted by their errors under a pilot filter.
    """
    blocks = blocks / vector_norm(blocks, dim=-1, keepdim=True).amax(1, True).clamp_(min=1e-300)
    design = blocks.unfold(-1, _EQUATIONS_PER_BLOCK, 1).transpose(1, 2).contiguous()
    if is_complete is not None:
        design *= is_complete[:, None]
    step = max(1, design[0, 0].numel() // _PILOT_EQUATION_COUNT)
    pilot_design = design[..., ::step] * _compute_block_weights(blocks)
    pilot_taps = _solve_prediction(pilot_design.flatten(2))
    errors = (pilot_taps.flip(-1)[:, None] @ design.flatten(2)).view_as(design[:, 0])
    return _solve_prediction(design.mul_(_compute_block_weights(errors)).flatten(2))


def _compute_block_weights(blocks: Tensor) -> Tensor:
    """Return ``[row, 1, block, 1]``: 1 up to twice the median norm, then falling as its square."""
    norm = vector_norm(blocks, dim=-1)
    median = norm.where(norm > 0, math.nan).nanmedian(-1, keepdim=True).values
    return (2 * median / norm).nan_to_num_(1).clamp_(max=1).square_()[:, None, :, None]


def _solve_prediction(design: Tensor) -> Tensor:
    """Return the taps that best predict the last lag of ``design[row, lag, equation]``.

    A QR factorisation resolves a dynamic range of 1e30, where the normal equations stop at 1e15.
    """
    factor = torch.linalg.qr(design.mT, mode="r").R
    ridge = (_RIDGE * factor[:, :1, :1].abs()).clamp_(min=1e-150)
    identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    factor = torch.linalg.qr(torch.cat([factor, ridge * identity], 1), mode="r").R
    solution = torch.linalg.solve_triangular(factor[:, :-1, :-1], factor[:, :-1, -1:], upper=True)
    return pad(-solution[..., 0].flip(-1), (1, 0), value=1.0)


def damp_filter_zeros(taps: Tensor, sample_count: int) -> Tensor:
    """Move inward the zeros near the unit circle, which would cancel a line beyond recovery."""
    rows = _has_outer_zeros(taps, math.exp(-_MAX_DAMPING)).nonzero().flatten()
    if not len(rows):
        return taps
    selected, order = taps[rows], taps.shape[-1] - 1
    companion = torch.diag(taps.new_ones(order - 1), -1).repeat(len(rows), 1, 1)
    companion[:, 0] = -selected[:, 1:]
    zeros = torch.linalg.eigvals(companion.cpu()).to(taps.device)
    angle = zeros.angle().abs()
    max_radius = torch.exp(-(angle / _MAX_QUALITY).clamp(max=_MAX_DAMPING))
    is_sharp = (zeros.abs() > max_radius) & (angle * sample_count > 2 * math.pi * 8)
    zeros = torch.where(is_sharp, zeros.sgn() * max_radius, zeros)
    # The taps are the inverse transform of the response at order + 1 frequencies.
    index = torch.arange(order + 1, dtype=taps.dtype, device=taps.device)
    delay = torch.exp(index * (-2j * math.pi / (order + 1)))
    damped = torch.fft.ifft((1 - zeros[..., None] * delay).prod(1)).real
    return taps.index_copy(0, rows, damped.where(is_sharp.any(-1, keepdim=True), selected))


def _has_outer_zeros(taps: Tensor, radius: float) -> Tensor:
    """Return whether a zero may lie outside ``radius``, by the Schur-Cohn test."""
    order = taps.shape[-1] - 1
    scaled = taps / radius ** torch.arange(order + 1, dtype=taps.dtype, device=taps.device)
    ends = torch.stack([scaled[:, :-1], scaled[:, 1:].flip(-1)])
    triangular = pad(ends, (order - 1, 0)).unfold(-1, order, 1).contiguous()
    leading, trailing = triangular @ triangular.mT
    matrix = leading - trailing
    matrix.diagonal(dim1=1, dim2=2).sub_(leading[:, -1:, -1], alpha=1e-10)  # covers the rounding
    return torch.linalg.cholesky_ex(matrix).info > 0


def apply_filter(taps: Tensor, series: Tensor, out: Tensor) -> None:
    """Write to ``out`` the filtered values that need no data from before the first sample."""
    order = taps.shape[-1] - 1
    width = max(order, _MIN_BAND_WIDTH)
    # As a product with a banded matrix, this runs several times faster than a convolution.
    band = pad(taps.flip(-1), (width - 1, 2 * width - 1 - order)).unfold(-1, width, 1).flip(-1)
    current, following = band.contiguous().chunk(2, -2)
    for chunk in iter_chunks(out.shape[-1], 2 * len(taps), out.device):
        count = chunk.stop - chunk.start
        samples = series[:, chunk.start : chunk.stop + order]
        blocks = pad(samples, (0, -count % width + width - order)).unflatten(-1, (-1, width))
        filtered = (blocks[:, :-1] @ current).baddbmm_(blocks[:, 1:], following)
        out[:, chunk] = filtered.flatten(1)[:, :count]


def compute_filter_gain(taps: Tensor, length: int) -> Tensor:
    """Return the filter's |A(f)|² at the frequencies of a real transform of ``length`` samples."""
    count = length // 2 + 1
    width = math.isqrt(count) + 1
    # With k = width·i + j, the sum over taps is a matrix product, far cheaper than a transform.
    steps = torch.arange(width, dtype=taps.dtype, device=taps.device)
    lags = torch.arange(taps.shape[-1], dtype=taps.dtype, device=taps.device)
    phase = (2 * math.pi / length) * steps[:, None] * lags
    cos, sin = (taps[:, None] * wave(width * phase) for wave in (torch.cos, torch.sin))
    coarse = torch.cat([cos, sin], -1)
    to_real = torch.cat([phase.cos(), -phase.sin()], -1).T
    to_imaginary = torch.cat([phase.sin(), phase.cos()], -1).T
    squared = allocate_buffer(len(taps), width, width, like=taps)
    for chunk in iter_chunks(width, len(taps) * width, taps.device):
        real, imaginary = coarse[:, chunk] @ to_real, coarse[:, chunk] @ to_imaginary
        torch.addcmul(real.square_(), imaginary, imaginary, out=squared[:, chunk])
    return squared.flatten(1)[:, :count]
