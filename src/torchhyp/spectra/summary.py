"""A bin's points reduced to a few hundred weights, whatever their number."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.polynomial import legendre
from torch import Tensor
from torch.nn.functional import pad

from ..errors import InputError
from ..kernels.constants import cache_constant
from ..kernels.fusion import FusedFunction
from ..tensors import allocate_buffer, concatenate_chunks, iter_chunks
from .bins import Bins, BinsLike
from .power import Power

# The leading bits of a float64 index a cell, an eighth of an octave; the rest are r's offset in it.
_CELLS_PER_OCTAVE, _OFFSET_BITS, _EXPONENT_BIAS = 8, 49, 1023
_MAX_OCTAVES = 160  # octaves; a point this far below its bin's largest counts as zero
_POWER_COUNT, NODES_PER_OCTAVE = 4, 10
_GAUSS_NODES = legendre.leggauss(NODES_PER_OCTAVE)[0]  # across an octave, from −1 to 1
_MIN_SCALE = 2.0 ** (_MAX_OCTAVES - _EXPONENT_BIAS)  # puts 0 below the deepest cell of any bin
_PER_BIN_FIELDS = ("exponent", "count", "inflation")


@dataclass(frozen=True)
class Summary:
    """Weights on a lattice in r, such that Σᵢ g(rᵢ) = ``weights @ g(scale · nodes)``.

    This is exact for any cubic g with g(0) = 0, and within about 1e-7 a point for the
    likelihoods' terms, with errors that average out. The lattice is the same for all data, so
    the summaries of chunks, segments or machines add.

    Attributes:
        weights: Shape ``[*batch, bin, node]``, from the largest r down. NaN for invalid data.
        exponent: ``scale`` is 2 to this power. Shape ``[*batch, bin]``.
        count: The points in each bin, shape ``[*batch, bin]``.
        inflation: By how much a window has raised the variance of each bin's mean.
        edges: The bins' edges in Hz.
        dof: Real dimensions per point.

    Example:
        >>> first = Summary.of(Power([1.0, 2.0], [1.0, 2.0]), bins=[0, 5])
        >>> both = first + Summary.of(Power([300.0], [3.0]), bins=[0, 5])
        >>> both.count.item(), round(both.mean.item(), 9)
        (3.0, 101.0)
    """

    weights: Tensor
    exponent: Tensor
    count: Tensor
    inflation: Tensor
    edges: Tensor
    dof: int

    @classmethod
    def of(cls, power: Power, bins: BinsLike | Bins = 20) -> "Summary":
        """Summarise each bin of each series."""
        if not isinstance(bins, Bins):
            bins = power.build_bins(bins)
        values = power.values.reshape(-1, len(power.frequencies))
        mask = None if power.mask is None else power.mask.reshape(values.shape)
        chunks = iter_chunks(len(values), values.shape[-1], values.device, retain_heap=True)
        parts = [
            _summarize_rows(values[rows], None if mask is None else mask[rows], bins)
            for rows in chunks
        ]
        weights = _concatenate_weights([part[0] for part in parts])
        exponent, count = (concatenate_chunks([part[field] for part in parts]) for field in (1, 2))
        shape = (*power.batch_shape, len(bins))
        weights, inflation = weights.view(*shape, -1), power.inflation[..., None].expand(shape)
        return cls(
            weights, exponent.view(shape), count.view(shape), inflation, bins.edges, power.dof
        )

    @property
    def octaves(self) -> int:
        """How far the lattice reaches below ``scale``."""
        return self.weights.shape[-1] // NODES_PER_OCTAVE

    @property
    def nodes(self) -> Tensor:
        """The lattice, in units of ``scale``."""
        return build_lattice(self.octaves, self.weights.device)

    @property
    def log_scale(self) -> Tensor:
        return self.exponent.to(self.weights.dtype) * math.log(2)

    @property
    def mean(self) -> Tensor:
        """The mean of r."""
        return self.weights @ self.nodes / self.count * self.log_scale.exp()

    @property
    def log_mean(self) -> Tensor:
        return (
            (self.weights @ self.nodes)
            .div_(self.count)
            .log_()
            .add_(self.exponent, alpha=math.log(2))
        )

    @property
    def excess(self) -> Tensor:
        """The moment estimate of the excess variance: zero for Gaussian data, on average."""
        second = self.count * (self.weights @ self.nodes**2) / (self.weights @ self.nodes) ** 2
        return second * self.dof / (self.dof + 2) - 1

    def select_elements(self, elements: slice | Tensor) -> "Summary":
        """Some of the bins, with the batch and bin axes flattened into one."""
        weights = self.weights.flatten(0, -2)[elements]
        rest: dict[str, Any] = {
            name: getattr(self, name).flatten()[elements] for name in _PER_BIN_FIELDS
        }
        return replace(self, weights=weights, **rest)

    @staticmethod
    def concatenate(parts: Sequence["Summary"]) -> "Summary":
        """Join summaries with the same bins along their first batch axis."""
        rest: dict[str, Any] = {
            name: torch.cat([getattr(part, name) for part in parts]) for name in _PER_BIN_FIELDS
        }
        return replace(
            parts[0], weights=_concatenate_weights([part.weights for part in parts]), **rest
        )

    def __add__(self, other: "Summary") -> "Summary":
        if self.dof != other.dof or not torch.equal(self.edges, other.edges):
            raise InputError("only summaries with the same bin edges and dof add")
        exponent = self.exponent.maximum(other.exponent)
        # An empty bin has the least exponent there is, and must not deepen the lattice.
        octaves = max(
            int((exponent - part.exponent).where(part.mean > 0, 0).max()) + part.octaves
            for part in (self, other)
        )
        weights = sum(
            part._rescale_weights(exponent, min(octaves, _MAX_OCTAVES)) for part in (self, other)
        )
        assert isinstance(weights, Tensor)
        count = self.count + other.count
        inflation = self.inflation.lerp(other.inflation, other.count / count.clamp(min=1))
        return Summary(weights, exponent, count, inflation, self.edges, self.dof)

    def _rescale_weights(self, exponent: Tensor, octaves: int) -> Tensor:
        """The weights on a lattice that starts at a larger scale."""
        node = torch.arange(octaves * NODES_PER_OCTAVE, device=exponent.device)
        source = node - NODES_PER_OCTAVE * (exponent - self.exponent)[..., None]
        padding = 0 * self.weights[..., :1]  # stays NaN in a bin with invalid data
        padded = torch.cat([padding, self.weights, padding], -1).expand(*exponent.shape, -1)
        return padded.gather(-1, (source + 1).clamp(0, padded.shape[-1] - 1))


def build_lattice(octaves: int, device: torch.device) -> Tensor:
    """The nodes of the first ``octaves`` octaves below 1. Callers must not modify them."""
    return _build_constants(device)[0][: octaves * NODES_PER_OCTAVE]


def _concatenate_weights(weights: list[Tensor]) -> Tensor:
    node_count = max(part.shape[-1] for part in weights)
    joined = allocate_buffer(
        sum(map(len, weights)), weights[0].shape[1], node_count, like=weights[0]
    )
    for part, destination in zip(weights, joined.split(list(map(len, weights))), strict=True):
        destination[..., : part.shape[-1]] = part
        if part.shape[-1] < node_count:
            destination[..., part.shape[-1] :] = 0
    return joined


@cache_constant
def _build_constants(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the deepest lattice, and the map ``[power, cell, node]`` from sums to weights.

    A cell's power sums give exact weights on a few of its points, and interpolation moves those to
    the octave's nodes.
    """
    lattice = np.outer(0.5 ** np.arange(1, _MAX_OCTAVES + 1), (3 - _GAUSS_NODES) / 2).ravel()
    points = legendre.leggauss(_POWER_COUNT)[0]
    in_octave = (2 * np.arange(_CELLS_PER_OCTAVE)[:, None] + 1 - points) / _CELLS_PER_OCTAVE - 1
    basis = functools.partial(legendre.legvander, deg=NODES_PER_OCTAVE - 1)
    interpolation = basis(in_octave) @ np.linalg.inv(basis(_GAUSS_NODES))
    matrix = np.linalg.solve(np.vander((points + 1) / 2, increasing=True), interpolation)
    offset_scale = 2.0 ** (-_OFFSET_BITS * np.arange(_POWER_COUNT))[:, None, None]
    return (
        torch.tensor(lattice, device=device),
        torch.tensor(matrix.swapaxes(0, 1) * offset_scale, device=device).contiguous(),
    )


def _summarize_rows(values: Tensor, mask: Tensor | None, bins: Bins) -> tuple[Tensor, ...]:
    """Return the weights, exponents and counts. The weights come from power sums in each cell."""
    row_count, bin_count, span = len(values), len(bins), bins.span
    values = values if mask is None else values.where(mask, 0)  # a masked point may be NaN
    largest = bins.reduce(values, "max").clamp_(min=_MIN_SCALE)
    exponent = torch.frexp(largest.nan_to_num(1, 1)).exponent.long()
    # An extra octave above the scale collects the points that are masked or count as zero.
    top_cell = exponent.add(_EXPONENT_BIAS + 1).mul_(_CELLS_PER_OCTAVE).sub_(1)
    sums = values.new_zeros(_POWER_COUNT, row_count, bin_count, 2 * _CELLS_PER_OCTAVE)
    for chunk in iter_chunks(span.stop - span.start, row_count, values.device):
        points = slice(span.start + chunk.start, span.start + chunk.stop)
        bin_index = bins.get_bin_indices(points)
        height, offset = _locate_points(values[:, points], top_cell, bin_index)
        octave_count = -int(height.amin()) // _CELLS_PER_OCTAVE + 1
        if (missing := octave_count * _CELLS_PER_OCTAVE - sums.shape[-1]) > 0:
            sums = pad(sums, (0, missing))
        is_counted = values.new_ones(()) if mask is None else mask[:, points].to(values.dtype)
        _accumulate_powers(offset, height, bin_index, is_counted, sums)
    octaves = sums.view(_POWER_COUNT, -1, _CELLS_PER_OCTAVE)
    weights = torch.addbmm(
        values.new_empty(()), octaves, _build_constants(values.device)[1], beta=0
    )
    weights = weights.view(row_count, bin_count, -1)[..., NODES_PER_OCTAVE:]
    weights.add_(largest[..., None] * 0)  # NaN where the largest point is not finite
    return weights, exponent, sums[0].sum(-1)


@FusedFunction
def _locate_points(values: Tensor, top_cell: Tensor, bin_index: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cell of each point relative to `top_cell`, and its offset within that cell."""
    bits = values.view(torch.int64)
    height = (bits >> _OFFSET_BITS).sub_(top_cell.gather(-1, bin_index.expand_as(bits)))
    height = torch.threshold_(height, -(_MAX_OCTAVES + 1) * _CELLS_PER_OCTAVE, 0).clamp_(max=0)
    return height, (bits & (2**_OFFSET_BITS - 1)).to(values.dtype)


@FusedFunction
def _accumulate_powers(
    offset: Tensor, height: Tensor, bin_index: Tensor, is_counted: Tensor, sums: Tensor
) -> None:
    """Add powers 0 to 3 of each `offset` to its cell of ``sums[power, row, bin, cell]``."""
    index = height.neg_().add_(bin_index, alpha=sums.shape[-1])
    flat, square = sums.flatten(2), offset * offset
    flat[0].scatter_add_(-1, index, is_counted.expand_as(offset))
    flat[1].scatter_add_(-1, index, offset)
    flat[2].scatter_add_(-1, index, square)
    flat[3].scatter_add_(-1, index, square.mul_(offset))
