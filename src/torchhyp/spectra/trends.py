"""Removal of offsets and drifts, which would otherwise shape the filter and leak."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..tensors import allocate_buffer, iter_chunks
from .intervals import SampleIntervals

_DEGREE = 3
_BLOCKS_PER_INTERVAL = 32
_OUTLIER_DEVIATIONS = 10.0  # median absolute deviations, beyond which a block holds a transient


def remove_trend(rows: Tensor, intervals: SampleIntervals, out: Tensor) -> Tensor:
    """Write to ``out`` the ``rows`` less a cubic in time and an offset for each interval.

    The fit is least squares on the means of blocks, so any such trend is removed exactly. Samples
    outside the ``intervals`` become zero. Returns the trend's largest magnitude, ``[row, 1]``.
    """
    steps = torch.arange(_BLOCKS_PER_INTERVAL + 1, device=rows.device)
    edges = (
        intervals.start[:, None]
        + (intervals.stop - intervals.start)[:, None] * steps // _BLOCKS_PER_INTERVAL
    )
    means = _compute_block_means(rows, intervals.row, edges)
    basis = _compute_mean_powers(edges.double(), rows.shape[-1])
    coefficients = rows.new_zeros(len(rows), _DEGREE, 1)
    for _ in range(2):  # the first pass must reject what would ruin the fit, the second the rest
        residual = means - (basis @ coefficients[intervals.row])[..., 0]
        deviation = (residual - residual.nanmedian(-1, keepdim=True).values).abs_()
        is_inlier = deviation <= _OUTLIER_DEVIATIONS * deviation.nanmedian(-1, keepdim=True).values
        weights = (edges.diff() * is_inlier).double()[..., None]
        data = torch.cat([basis, means[..., None]], -1).where(is_inlier[..., None], 0)
        center = (weights * data).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
        data -= center
        moments = rows.new_zeros(len(rows), _DEGREE + 1, _DEGREE + 1)
        moments.index_add_(0, intervals.row, (weights * data).mT @ data)
        gram = moments[:, :-1, :-1]
        gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-15).add_(1e-300)
        coefficients = torch.linalg.solve_ex(gram, moments[:, :-1, -1:]).result.nan_to_num(0, 0, 0)
    offsets = (center[..., -1:] - center[..., :-1] @ coefficients[intervals.row]).flatten()
    _subtract_trend(rows, intervals, offsets, coefficients, out)
    magnitudes = means.where(is_inlier, 0).abs().amax(-1)
    return rows.new_zeros(len(rows)).scatter_reduce_(0, intervals.row, magnitudes, "amax")[:, None]


def _compute_block_means(rows: Tensor, row: Tensor, edges: Tensor) -> Tensor:
    """Return the means between ``edges[interval, block + 1]``. An empty block gives NaN."""
    stride = rows.stride(0) if len(rows) > 1 else rows.shape[-1]
    if rows.stride(-1) != 1 or stride < rows.shape[-1]:
        rows, stride = rows.contiguous(), rows.shape[-1]
    flat = rows.as_strided(((len(rows) - 1) * stride + rows.shape[-1],), (1,))
    offsets = (edges + row[:, None] * stride).flatten()
    means = torch.segment_reduce(flat, "mean", offsets=offsets, unsafe=True)
    return pad(means, (0, 1)).view(edges.shape)[:, :-1]


def _compute_mean_powers(edges: Tensor, length: int) -> Tensor:
    """Return the means of t, t² and t³ between the ``edges``, with t from −1 to 1 in a row."""
    center = (edges[:, 1:] + edges[:, :-1] - 1) / length - 1
    spread = (edges.diff() ** 2 - 1) / length**2
    return torch.stack([center, center**2 + spread / 3, center * (center**2 + spread)], -1)


def _subtract_trend(
    rows: Tensor, intervals: SampleIntervals, offsets: Tensor, coefficients: Tensor, out: Tensor
) -> None:
    length = rows.shape[-1]
    if intervals.is_whole:
        offsets = offsets[:, None].expand_as(rows)
    else:
        offsets = intervals.expand_values(
            offsets, allocate_buffer(len(rows), length + 1, like=rows)
        )
    linear, quadratic, cubic = coefficients.unbind(1)
    for chunk in iter_chunks(length, 4 * len(rows), rows.device):
        time = torch.arange(chunk.start, chunk.stop, dtype=rows.dtype, device=rows.device)
        time.mul_(2 / length).sub_(1)
        slope = torch.addcmul(linear, torch.addcmul(quadratic, cubic, time), time)
        torch.sub(rows[:, chunk], offsets[:, chunk], out=out[:, chunk]).addcmul_(
            slope, time, value=-1
        )
    if not intervals.is_whole:
        out.masked_fill_(~intervals.to_mask(), 0)
