"""Stage 3 of `pipeline`: the Fourier transform of a conditioned chunk."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..numerics.fft import rfft_
from ..tensors import allocate_buffer
from .conditioning import ConditionedChunk
from .intervals import SampleIntervals
from .prewhitening import compute_filter_gain

_FILTER_ROUNDING_VARIANCE = 0.5 * torch.finfo(torch.float64).eps ** 2  # 30 times the actual one


@dataclass(frozen=True)
class Periodogram:
    """``power / gain`` is the one-sided periodogram. Both are ``[row, index]`` from 0 to Nyquist.

    Attributes:
        power: Of the prewhitened series, so nearly flat. It is positive, and has a logarithm.
        rounding_psd: The PSD below which there is only the samples' rounding, ``[row, 1]``.
        rounding_power: The same for ``power`` and the filter's arithmetic.
        intervals: The window.
        segment_count: ``[row, 1]``.
        is_average: Whether this is the geometric mean of segments that are combined.
    """

    power: Tensor
    gain: Tensor
    rounding_psd: Tensor
    rounding_power: Tensor
    intervals: SampleIntervals
    segment_count: Tensor
    is_average: bool = False

    @property
    def relative_mean(self) -> Tensor:
        """The mean of ``power`` over its spectrum: a geometric mean of exponentials lies low."""
        return (self.segment_count * (1 + 1 / self.segment_count).lgamma()).exp()

    @functools.cached_property
    def gamma_shape(self) -> Tensor:
        """The shape of the gamma distribution with the relative variance of ``power``."""
        log_square = self.segment_count * (1 + 2 / self.segment_count).lgamma()
        return 1 / (log_square.exp() / self.relative_mean**2 - 1)


@dataclass(frozen=True)
class FourierChunk:
    """The squared modulus of ``coefficients[row, index]`` is ``periodogram.power``."""

    coefficients: Tensor
    periodogram: Periodogram


@functools.cache
def choose_fft_length(sample_count: int) -> int:
    """Return the next even length with no prime factor above 13: others are up to 30x slower."""
    lengths, limit = [2], 2 * sample_count + 2
    for prime in (13, 11, 7, 5, 3):
        powers = [prime**power for power in range(int(math.log(2 * sample_count, prime)) + 1)]
        lengths = [n * power for n in lengths for power in powers if n * power < limit]
    return min(n << max(0, (-(-sample_count // n) - 1).bit_length()) for n in lengths)


def transform_chunk(chunk: ConditionedChunk, sample_rate: float) -> FourierChunk:
    """Transform each row. This may overwrite ``chunk.samples``."""
    to_density = 2 * chunk.scale**2 / (sample_rate * chunk.intervals.window_power[:, None])
    gain = compute_filter_gain(chunk.taps, chunk.samples.shape[-1]).div_(to_density)
    coefficients = rfft_(chunk.samples)
    real, imaginary = coefficients.real, coefficients.imag
    power = torch.mul(real, real, out=allocate_buffer(*real.shape, like=real))
    power.addcmul_(imaginary, imaginary).clamp_(min=1e-200)
    # The filter's terms cancel, so its output has a rounding error in proportion to the taps.
    gain_variance = chunk.taps.square().sum(-1, keepdim=True) * _FILTER_ROUNDING_VARIANCE
    periodogram = Periodogram(
        power,
        gain,
        rounding_psd=chunk.rounding_variance / sample_rate,
        rounding_power=gain_variance
        * chunk.intervals.window_power[:, None]
        * chunk.relative_variance,
        intervals=chunk.intervals,
        segment_count=torch.ones_like(chunk.scale),
    )
    return FourierChunk(coefficients, periodogram)
