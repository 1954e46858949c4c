"""Stage 5 of `pipeline`: divide a chunk by its spectrum."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from .channels import mix_channels
from .estimation import SpectrumEstimate
from .fourier import FourierChunk
from .intervals import SampleIntervals


@dataclass(frozen=True)
class WhitenedChunk:
    """Tensors are ``[segment, series, frequency]`` over the band.

    Attributes:
        values: r = 2·periodogram/baseline.
        coefficients: Their squared modulus is r/2.
        periodogram: One-sided, in the series' units squared per Hz.
        intervals: The window of each of the ``segment · series`` rows.
    """

    values: Tensor
    coefficients: Tensor
    periodogram: Tensor
    intervals: SampleIntervals

    def decorrelate_channels(self, mixing: Tensor) -> Self:
        coefficients = mix_channels(self.coefficients, mixing)
        return replace(self, values=2 * coefficients.abs().square(), coefficients=coefficients)


def normalize_chunk(
    chunk: FourierChunk, indices: slice, spectrum: SpectrumEstimate
) -> WhitenedChunk:
    """Divide each segment of ``chunk`` by ``spectrum``, which has a row for each series.

    This overwrites ``chunk`` and ``spectrum.scale``, which saves a third of the time.
    """
    power, gain, coefficients = (
        tensor[:, indices].unflatten(0, (-1, len(spectrum.baseline)))
        for tensor in (chunk.periodogram.power, chunk.periodogram.gain, chunk.coefficients)
    )
    scale = gain.mul(spectrum.baseline).rsqrt_() if spectrum.scale is None else spectrum.scale
    periodogram = torch.div(power, gain, out=gain)
    torch.view_as_real(coefficients).mul_(scale[..., None])
    values = power.mul_(scale.square_()).mul_(2)
    return WhitenedChunk(values, coefficients, periodogram, chunk.periodogram.intervals)
