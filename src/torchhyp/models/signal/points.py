"""The points of a signal's likelihood, and the linear map that takes a template to them.

A window or a hole leaves a point only a fraction w of the noise's variance. Such a point counts
as w of one: it adds w·ln p(r/w) to ln L. For Gaussian noise that is −r/2v − w·(d/2)·ln 2πv, so the
fitted variance is right, and the window is corrected exactly once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...numerics.time_frequency import TimeBasis, WaveletBasis
from ...numerics.transient_rotation import build_transient_rotation
from ...spectra.bins import Bins
from ...tensors import iter_chunks

BASES = ("frequency", "time", "time-frequency")
_MIN_WEIGHT = 0.01  # below it, a point holds mostly leakage
_PROBE_COUNT = 16

type LinearMap = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class SignalPoints:
    """Data ``[*batch, channel, point]`` in the basis in which the noise is independent.

    Attributes:
        data: The coefficients; times ``whitening`` and over √``weights``, they have unit variance.
        weights: The fraction of the noise's variance that each point keeps, or None for all of it.
        stages: The maps that take a template at ``frequencies`` to the units of ``data``.
        frequencies: Where a template is used, in Hz.
        psd: The reference at ``frequencies``, with the window's leakage.
        bands: The bands, as ranges of points.
        point_frequencies: For each point, a frequency in its band.
    """

    data: Tensor
    whitening: Tensor
    weights: Tensor | None
    stages: tuple[LinearMap, ...]
    frequencies: Tensor
    psd: Tensor
    duration: float
    bands: Bins
    point_frequencies: Tensor
    basis: str


@dataclass(frozen=True)
class DiagonalMap:
    factors: Tensor

    def __call__(self, band: Tensor) -> Tensor:
        return band * self.factors


def apply_stages(stages: Sequence[LinearMap], band: Tensor) -> Tensor:
    for stage in stages:
        band = stage(band)
    return band


def build_basis_stages(
    basis: str, whitened: Tensor, whitening: Tensor, first_index: int, bands: Bins
) -> tuple[LinearMap, ...]:
    """Return the orthogonal maps from the frequencies of ``whitened`` data to their points."""
    if basis == "frequency":
        return ()
    sizes = bands.sizes.tolist()
    rotation = build_transient_rotation(whitened, whitening, first_index)
    transform: LinearMap = TimeBasis(tuple(sizes))
    if basis == "time-frequency":
        transform = WaveletBasis.from_bands(first_index, sizes, whitened.device)
    return (transform,) if rotation is None else (rotation, transform)


def measure_weights(
    stages: Sequence[LinearMap], basis_stages: Sequence[LinearMap], like: Tensor
) -> Tensor:
    """Return the variance that ``stages`` leave each point of white noise shaped as ``like``.

    It is the ratio of the power of some fixed probes with and without ``stages``, so it has no
    sampling error where they keep all of a point or none. Frequencies all get the mean.
    """

    def sum_power(points: Tensor) -> Tensor:
        return torch.addcmul(points.real.square(), points.imag, points.imag).sum(0)

    generator = torch.Generator().manual_seed(0)
    shape = (_PROBE_COUNT, *[1] * (like.ndim - 1), like.shape[-1])
    probes = torch.randn(shape, dtype=like.dtype, device="cpu", generator=generator).to(like.device)
    total, kept = like.real.new_zeros(()), like.real.new_zeros(())
    for chunk in iter_chunks(_PROBE_COUNT, 4 * like.numel(), like.device):
        total = total + sum_power(apply_stages(basis_stages, probes[chunk]))
        kept = kept + sum_power(apply_stages((*stages, *basis_stages), probes[chunk]))
    if not basis_stages:
        kept, total = kept.mean(-1, keepdim=True), total.mean()
    return (kept / total).clamp(min=_MIN_WEIGHT).expand(like.shape)
