"""A rotation of a whitened band that stops loud transients from ringing in time.

The whitening filter has a notch at each spectral line, so a whitened glitch rings for as long as
the line is narrow, and hides whatever lies near it. The rotation takes the notched impulses at the
samples of each loud transient to plain impulses. It is orthogonal, so it cuts nothing, and leaves
white noise white and every Gaussian likelihood unchanged.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from .impulses import MAX_MATRIX_SIZE, FilteredImpulses

_MIN_PEAK = 200.0  # times the median power; a weaker transient rings below the noise
_CORE_FRACTION = 0.02  # of the power at a transient's peak; its ringing is weaker
_PEAK_BLOCKS = 32  # in which the envelope is divided to find the peak near each sample
_MAX_CORE_SAMPLES = 512
_DEGREE_PER_OCTAVE, _MAX_DEGREE = 2.5, 20  # of the smooth part of the filter, in ln f
_NOTCH_DEPTH = 0.05  # in ln amplitude; the smooth fit ignores points that are far deeper
_FIT_ITERATIONS = 12
_NOTCH_RANGE = (0.02, 3.0)


@dataclass(frozen=True)
class TransientRotation:
    """The smallest rotation that takes the span of ``notched`` to the span of ``plain``.

    Attributes:
        matrix: From the inner products with both sets of impulses, to the amplitudes to add.
    """

    notched: FilteredImpulses
    plain: FilteredImpulses
    matrix: Tensor

    def __call__(self, band: Tensor) -> Tensor:
        overlaps = torch.cat([x.correlate_band(band) for x in (self.notched, self.plain)], -1)
        notched, plain = torch.einsum("...jk,...k->...j", self.matrix, overlaps).chunk(2, -1)
        return self.plain.add_to_band(self.notched.add_to_band(band, notched), plain)


def build_transient_rotation(
    whitened: Tensor, whitening: Tensor, first_index: int
) -> TransientRotation | None:
    """Return the rotation for ``whitened[*batch, frequency]``, or None if it has no transient.

    Args:
        whitening: The filter's real gain, in the same shape; zero at missing frequencies.
        first_index: The first frequency in cycles.
    """
    count = whitened.shape[-1]
    is_core = _find_cores(torch.fft.ifft(whitened.reshape(-1, count)).abs().square())
    if not is_core.any():
        return None
    notches = _isolate_notches(whitening, first_index).to(whitened.dtype) / math.sqrt(count)
    notched = FilteredImpulses.from_mask(notches, is_core.view(whitened.shape))
    plain = replace(notched, response=torch.full_like(notches, 1 / math.sqrt(count)))

    # The principal vectors a and b of the two spans, and the cosines of the angles between them.
    factor = torch.linalg.cholesky_ex(notched.compute_gram_matrix(notches)).L
    cosines = torch.linalg.solve_triangular(
        factor.mH, plain.compute_gram_matrix(notches), upper=True, left=False
    )
    b, cosines, right = torch.linalg.svd(cosines.nan_to_num(0))
    a = torch.linalg.solve_triangular(factor.mH, right.mH, upper=True)
    # R = 1 − (a + b)(a + b)ᴴ/(1 + cos) + 2·b·aᴴ
    sums, size = torch.cat([a, b], -2), a.shape[-1]
    matrix = pad(2 * b @ a.mH, (0, size, size, 0)) - sums / (1 + cosines[..., None, :]) @ sums.mH
    return TransientRotation(notched, plain, matrix * notched.is_used.tile(2)[..., None])


def _find_cores(power: Tensor) -> Tensor:
    """Return a mask of the loud samples of ``power[row, time]``, with a margin of half as many."""
    count = power.shape[-1]
    block_size = -(-count // _PEAK_BLOCKS)
    peaks = max_pool1d(max_pool1d(power, block_size, ceil_mode=True), 5, 1, 2)
    peaks = peaks.repeat_interleave(block_size, -1)[:, :count]
    median = power.median(-1, keepdim=True).values
    threshold = (_CORE_FRACTION * peaks).maximum(0.1 * _MIN_PEAK * median)
    is_loud = (peaks > _MIN_PEAK * median) & (power > threshold)
    if not is_loud.any():
        return is_loud
    # A sample is in a core if, within some radius of it, over a quarter of the samples are loud.
    loud_counts, is_core = pad(is_loud.cumsum(-1), (1, 0)), is_loud
    index = torch.arange(count, device=power.device)
    for radius in (2**exponent for exponent in range(1, 8)):
        nearby = (
            loud_counts[:, (index + radius + 1).clamp(max=count)]
            - loud_counts[:, (index - radius).clamp(min=0)]
        )
        is_core = is_core | (2 * nearby >= radius)
    limit = min(_MAX_CORE_SAMPLES, math.isqrt(MAX_MATRIX_SIZE // len(power)) // 4, count // 4)
    return is_core & (is_core.sum(-1, keepdim=True) <= limit)


def _isolate_notches(whitening: Tensor, first_index: int) -> Tensor:
    """Return ``whitening`` over a smooth curve that follows it everywhere but in its notches."""
    count = whitening.shape[-1]
    index = torch.arange(
        first_index, first_index + count, dtype=whitening.dtype, device=whitening.device
    )
    octaves = math.log2((first_index + count - 1) / first_index)
    degree = min(2 + round(_DEGREE_PER_OCTAVE * octaves), _MAX_DEGREE, count // 16)
    angle = (2 * (index / first_index).log2() / octaves - 1).clamp(-1, 1).acos()
    chebyshev = torch.cos(angle[:, None] * torch.arange(degree + 1, device=angle.device))
    is_present = whitening > 0
    log_gain = (whitening / whitening.amax(-1, keepdim=True)).log().where(is_present, 0)
    depth, ridge = torch.zeros_like(log_gain), 1e-9 * torch.eye(degree + 1, device=angle.device)
    for _ in range(_FIT_ITERATIONS):
        weights = is_present / index / (1 + (depth.clamp(min=0) / _NOTCH_DEPTH).square())
        gram = (weights[..., None, :] * chebyshev.T) @ chebyshev
        coefficients = torch.linalg.solve_ex(
            gram + ridge, ((weights * log_gain) @ chebyshev)[..., None]
        ).result
        depth = coefficients[..., 0] @ chebyshev.T - log_gain
    return (is_present * torch.exp(-depth)).nan_to_num(1).clamp(*_NOTCH_RANGE)
