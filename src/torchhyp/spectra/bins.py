"""Frequency bins."""

import functools
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, validate_count
from ..tensors import as_float64
from ..units import strip_unit

MIN_POINTS_PER_BIN = 32  # below this, a bin's shape cannot be judged
EDGE_TOLERANCE = 1e-12  # a frequency this close to an edge, in relative terms, lies on it

_MAX_BIN_COUNT = 10**6
_NUMPY_REDUCTIONS = {"sum": (np.add, 0), "min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}

BinsLike = int | Sequence[float] | np.ndarray | Tensor


@dataclass(frozen=True)
class Bins:
    """Adjacent bins, each closed below and open above; the last is closed on both sides.

    Attributes:
        edges: In Hz, shape ``[bin + 1]``.
        offsets: Where each edge falls in the sorted frequencies, shape ``[bin + 1]``.
    """

    edges: Tensor
    offsets: Tensor

    @classmethod
    def from_frequencies(
        cls,
        frequencies: Tensor,
        bins: BinsLike,
        band: tuple[float, float] | None = None,
        clip: tuple[float, float] | None = None,
    ) -> "Bins":
        """Return bins at the given edges, or a count of them, even in ln f over ``band``.

        A count of bins is clipped to ``clip``, and those too small to judge merge with the next.
        Given edges stay as they are.
        """
        if not isinstance(bins, numbers.Integral):
            edges = validate_edges(bins).to(frequencies.device)
            if edges[0] > frequencies[-1] or edges[-1] < frequencies[0]:
                raise InputError(
                    f"the bins, {edges[0]:g} to {edges[-1]:g} Hz, lie outside the data's "
                    f"{frequencies[0]:g} to {frequencies[-1]:g} Hz"
                )
            return cls._from_edges(frequencies, edges)
        validate_count(bins, "bins", 1, _MAX_BIN_COUNT)
        low, high = band or (float(frequencies[0]), float(frequencies[-1]))
        lowest_positive = low or float(frequencies[frequencies > 0].min() if high else 1)
        even_edges = np.geomspace(lowest_positive, max(high, lowest_positive), int(bins) + 1)
        even_edges[0] = low
        even_edges = even_edges.clip(*clip) if clip else even_edges
        return cls._from_edges(frequencies, frequencies.new_tensor(even_edges))._merge_small_bins()

    @classmethod
    def _from_edges(cls, frequencies: Tensor, edges: Tensor) -> "Bins":
        offsets = torch.searchsorted(frequencies, edges * (1 - EDGE_TOLERANCE))
        offsets[-1] = torch.searchsorted(frequencies, edges[-1] * (1 + EDGE_TOLERANCE), right=True)
        return cls(edges, offsets)

    def _merge_small_bins(self) -> "Bins":
        offsets, kept = self.offset_list, [0]
        for edge, offset in enumerate(offsets[1:-1], start=1):
            if min(offset - offsets[kept[-1]], offsets[-1] - offset) >= MIN_POINTS_PER_BIN:
                kept.append(edge)
        index = self.offsets.new_tensor([*kept, len(offsets) - 1])
        return Bins(self.edges[index], self.offsets[index])

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def sizes(self) -> Tensor:
        return self.offsets.diff()

    @functools.cached_property
    def offset_list(self) -> list[int]:
        return self.offsets.tolist()

    @property
    def span(self) -> slice:
        """The frequencies that lie in some bin."""
        return slice(self.offset_list[0], self.offset_list[-1])

    def get_bin_indices(self, points: slice) -> Tensor:
        """Return the bin of each frequency in a part of the span."""
        sizes = self.offsets.clamp(points.start, points.stop).diff()
        return torch.repeat_interleave(sizes, output_size=points.stop - points.start)

    def reduce(self, values: Tensor, reduction: Literal["sum", "mean", "min", "max"]) -> Tensor:
        """Reduce ``[..., frequency]`` to ``[..., bin]``."""
        if values.is_cpu and not values.requires_grad and reduction != "mean":
            return self._reduce_with_numpy(values, *_NUMPY_REDUCTIONS[reduction])
        if reduction == "mean":
            return self.reduce(values, "sum") / self.sizes
        offsets, axis = self.offsets.expand(*values.shape[:-1], -1).contiguous(), values.ndim - 1
        return torch.segment_reduce(values, reduction, offsets=offsets, axis=axis, unsafe=True)

    def _reduce_with_numpy(self, values: Tensor, function: np.ufunc, identity: float) -> Tensor:
        """NumPy is several times as fast on a CPU, and counts a mask without converting it."""
        array, offsets = values[..., : self.span.stop].numpy(force=True), np.array(self.offset_list)
        is_filled, dtype = np.diff(offsets) > 0, np.float64 if array.dtype.kind == "f" else np.int64
        result = np.full((*array.shape[:-1], len(self)), identity, np.float64)
        if is_filled.any():
            result[..., is_filled] = function.reduceat(array, offsets[:-1][is_filled], -1, dtype)
        return torch.from_numpy(result)

    def count_flags(self, mask: Tensor) -> Tensor:
        """Return the number of true values in each bin."""
        return self.reduce(mask if mask.is_cpu else mask.double(), "sum")


def validate_edges(bins: BinsLike) -> Tensor:
    edges = as_float64(strip_unit(bins, "Hz", "bins"), "bins")
    if edges.ndim != 1 or len(edges) < 2 or not (edges.diff() > 0).all():
        message = "bins= must be a whole number, or two or more increasing edges in Hz"
        raise InputError(message, parameters=("bins",))
    return edges
