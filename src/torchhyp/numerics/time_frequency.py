"""Linear maps of a band of Fourier coefficients: windows, and orthogonal bases localized in time.

A band holds consecutive coefficients of a real series along its last axis. Its inverse FFT is the
complex envelope of the series, at the critical sample rate.
"""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_OVERSAMPLING, _MIN_GUARD = 1.5, 64  # the zero padding of a band, as a factor and in coefficients
_SUBBAND_RATIO = 2.0  # of a subband's highest frequency to its lowest
_MIN_SUBBAND_SIZE = 8
_EDGE_SUBBAND_DIVISOR = 8
_FAST_LENGTHS = sorted(
    2**a * 3**b * 5**c * 7**d for a, b, c, d in itertools.product(range(1, 32), *[range(3)] * 3)
)


def choose_envelope_length(coefficient_count: int) -> int:
    """Return the sample count at which a product in time does not alias into the band."""
    padded = max(math.ceil(_OVERSAMPLING * coefficient_count), coefficient_count + _MIN_GUARD)
    return _FAST_LENGTHS[bisect.bisect_left(_FAST_LENGTHS, padded)]


def resample_window(window: Tensor, length: int) -> Tensor:
    """Return ``window[..., time]`` at ``length`` even times, by truncating its Fourier series."""
    return torch.fft.irfft(torch.fft.rfft(window, norm="forward"), length, norm="forward")


@dataclass(frozen=True)
class TimeWindow:
    """Multiplication by ``samples[..., time]``, of the length from `choose_envelope_length`."""

    samples: Tensor

    @classmethod
    def from_samples(cls, window: Tensor, coefficient_count: int) -> Self:
        return cls(resample_window(window, choose_envelope_length(coefficient_count)))

    def __call__(self, band: Tensor) -> Tensor:
        envelope = torch.fft.ifft(band, self.samples.shape[-1])
        return torch.fft.fft(envelope * self.samples)[..., : band.shape[-1]]


@dataclass(frozen=True)
class TimeBasis:
    """The unitary map from each of some adjacent subbands to the samples of its envelope."""

    sizes: tuple[int, ...]

    def __call__(self, band: Tensor) -> Tensor:
        envelopes = [torch.fft.ifft(part, norm="ortho") for part in band.split(self.sizes, -1)]
        return torch.cat(envelopes, -1) if len(envelopes) > 1 else envelopes[0]


@dataclass(frozen=True)
class WaveletBasis:
    """Meyer wavelets: an orthogonal map to real coefficients, in octaves and in order of time.

    A rotation folds the coefficients on each side of a subband's edge onto those of the other
    side. The subbands then overlap smoothly, so each wavelet decays quickly in time. One complex
    output holds two consecutive real coefficients, up to a phase.

    Attributes:
        stages: Two steps, each ``x·direct + conj(x[partner])·mirrored``: the folding, and the
            packing that lets a complex FFT transform a real sequence of twice its length.
    """

    stages: tuple[tuple[Tensor, Tensor, Tensor], ...]
    time_basis: TimeBasis

    @classmethod
    def from_bands(cls, first_index: int, band_sizes: Sequence[int], device: torch.device) -> Self:
        """Split each band into subbands. ``first_index`` is the first frequency in cycles."""
        edges = itertools.pairwise(itertools.accumulate(band_sizes, initial=first_index))
        sizes = [size for start, stop in edges for size in _split_band(start, stop - start)]
        stages = _build_folding(sizes, device), _build_packing(sizes, device)
        return cls(stages, TimeBasis(tuple(sizes)))

    def __call__(self, band: Tensor) -> Tensor:
        for direct, partner, mirrored in self.stages:
            partners = band.gather(-1, partner.expand(band.shape))
            band = torch.addcmul(band * direct, partners.conj(), mirrored)
        return self.time_basis(band)


def _split_band(first_index: int, count: int) -> list[int]:
    """Return the sizes of about an octave each, between two narrow subbands.

    A band's own edges are abrupt, so the wavelets next to them decay only as 1/t. The narrow
    subbands keep those wavelets few.
    """
    low, high = (
        max(min(index, count) // _EDGE_SUBBAND_DIVISOR, _MIN_SUBBAND_SIZE)
        for index in (first_index, (first_index + count) // 2)
    )
    if count < 2 * (low + high):
        return [count]
    start, stop = first_index + low, first_index + count - high
    octave_count = max(round(math.log(stop / start, _SUBBAND_RATIO)), 1)
    sizes = [low]
    for remaining in range(octave_count, 0, -1):
        size = round(start * (stop / start) ** (1 / remaining)) - start
        sizes.append(_FAST_LENGTHS[max(bisect.bisect_right(_FAST_LENGTHS, size) - 1, 0)])
        start += sizes[-1]
    return [*sizes, count - sum(sizes)]


def _build_folding(sizes: list[int], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    partner = torch.arange(sum(sizes), device=device)
    angle = torch.zeros(sum(sizes), dtype=torch.float64, device=device)
    # Each edge takes as much of the narrower subband as that subband's other edge leaves.
    shares = [2 * sizes[0], *sizes[1:-1], 2 * sizes[-1]]
    radius = 0
    for index, edge in enumerate(itertools.accumulate(sizes[:-1])):
        radius = min(sizes[index] - radius, shares[index + 1] // 2)
        offset = torch.arange(-radius, radius, device=device)
        position = (offset.double() + 0.5) / radius
        partner[edge + offset] = edge - 1 - offset
        angle[edge + offset] = math.pi / 4 * (position.sign() - torch.sin(math.pi / 2 * position))
    return angle.cos().to(torch.cdouble), partner, angle.sin().to(torch.cdouble)


def _build_packing(sizes: list[int], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    counts = torch.tensor(sizes, device=device)
    size, stop = (x.repeat_interleave(counts) for x in (counts, counts.cumsum(0)))
    index = torch.arange(len(size), device=device) - (stop - size)
    phase = math.pi * (index.double() + 0.5) / size
    direct, mirrored = (
        torch.exp(0.5j * angle) * (1 + 1j * torch.exp(1j * angle)) / 2
        for angle in (phase, phase - math.pi)
    )
    return direct, stop - 1 - index, mirrored
