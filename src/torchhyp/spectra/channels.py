"""Joint channels: whether they are correlated, and the matrices that make them independent."""

import torch
from torch import Tensor
from torch.nn.functional import pad

_COHERENCE_BLOCK_LENGTH = 32
_CSD_BLOCK_LENGTH = 4
# The cross-spectra are averaged over few frequencies, since a delay turns their phase.
_MIN_CSD_POINTS_PER_CHANNEL = 16
_CSD_RADIUS_FACTOR = 0.4  # times the root of the Fourier index


def has_correlated_channels(coefficients: Tensor, mask: Tensor, channel_count: int) -> bool:
    """Test ``coefficients[segment, series, frequency]``, in which channels are adjacent series."""
    phases = (coefficients.sgn() * mask).reshape(-1, channel_count, mask.shape[-1])
    blocks = phases.unfold(-1, _COHERENCE_BLOCK_LENGTH, _COHERENCE_BLOCK_LENGTH).transpose(1, 2)
    coherence = (blocks @ blocks.mH).abs().square().triu(1).nan_to_num() / _COHERENCE_BLOCK_LENGTH
    coherence = coherence.unflatten(0, (len(coefficients), -1)).sum(0)
    # The taper lifts this above its mean of 1 for independent phases, but not to 1.5.
    count = len(coefficients) * torch.arange(1, blocks.shape[1] + 1, device=blocks.device)
    return bool((coherence.cumsum(1) > 1.5 * (count + 8 * count.sqrt() + 8)[:, None, None]).any())


def estimate_mixing(
    coefficients: Tensor, mask: Tensor, first_index: int, channel_count: int
) -> Tensor:
    """Return whitening matrices ``[point, frequency, out, channel]`` from the local cross-spectra.

    The channels' ``coefficients[segment, series, frequency]`` must share one baseline, or its
    errors would undo a combination in which the noise cancels. A block's own data count half in its
    estimate: in full they would remove scatter, and left out they would add as much.
    """
    count, length = coefficients.shape[-1], _CSD_BLOCK_LENGTH
    mask = pad(mask.unflatten(0, (-1, channel_count)).all(1), (0, -count % length))
    points = pad(coefficients, (0, -count % length)).unflatten(1, (-1, channel_count))
    blocks = points.where(mask[:, None], 0).unflatten(-1, (-1, length))
    products = torch.einsum("gpabl,gpcbl->pbac", blocks, blocks.conj())
    sizes = len(coefficients) * mask.unflatten(-1, (-1, length)).sum(-1).double()[..., None, None]

    block = torch.arange(products.shape[1], device=products.device)
    index = (first_index + length * block).double()
    radius = _CSD_RADIUS_FACTOR * index.sqrt()
    radius = radius.clamp(min=_MIN_CSD_POINTS_PER_CHANNEL * channel_count / 2)
    radius = (radius / (length * len(coefficients) ** 0.5)).ceil().long()
    total, size = (_sum_nearby_blocks(term, radius) for term in (products, sizes))
    size = size.clamp(min=2 * channel_count)
    covariance = total * ((1 + channel_count / (2 * size)) / size)
    covariance = covariance.nan_to_num()
    diagonal = covariance.diagonal(dim1=-2, dim2=-1)
    diagonal.mul_(1 + 1e-14).add_(1e-100)
    identity = torch.eye(channel_count, dtype=covariance.dtype, device=covariance.device)
    mixing = torch.linalg.solve_triangular(
        torch.linalg.cholesky_ex(covariance).L, identity, upper=False
    )
    return mixing.repeat_interleave(length, 1)[:, :count]


def _sum_nearby_blocks(values: Tensor, radius: Tensor) -> Tensor:
    """Sum ``values[point, block, ...]`` within ``radius``, with half weight on the block itself.

    The window is built by doubling, since a cumulative sum would cancel away a tiny eigenvalue.
    """
    count = values.shape[1]
    block = torch.arange(count, device=values.device)
    start = (block - radius).clamp(min=0)
    length = (block + radius + 1).clamp(max=count) - start
    total, partial = -values / 2, values
    for bit in range(int(length.max()).bit_length()):
        is_taken = (length >> bit) & 1
        total = total + partial[:, start.clamp(max=count - 1)] * is_taken[:, None, None]
        start = start + (is_taken << bit)
        partial = partial + partial.roll(-(2**bit), 1)
    return total


def mix_channels(coefficients: Tensor, mixing: Tensor) -> Tensor:
    """Apply ``mixing[..., frequency, out, channel]`` to each run of adjacent series."""
    channels = coefficients.unflatten(1, (-1, mixing.shape[-1]))
    mixed = torch.zeros_like(channels)
    for channel, weights in zip(channels.split(1, 2), mixing.unbind(-1), strict=True):
        mixed.addcmul_(channel, weights.mT)
    return mixed.flatten(1, 2)
