"""Posteriors over two coordinates, held as a distribution of ln scale on each row of ln shape."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...tensors import allocate_buffer, concatenate_chunks, iter_chunks
from .interpolation import (
    compute_cdf,
    interpolate_at,
    invert_table,
    refine_midpoints,
    refine_values,
)

type Shift = Callable[[Tensor], Tensor] | None

_UNIFORM_SCALE = (1 - 2**-23) * 2**-31  # maps an int32 into (−1, 1), after rounding to float32


@dataclass(frozen=True)
class RowGrid(ABC):
    """One posterior per element. Every tensor field has the leading axes ``[element, row]``.

    Attributes:
        shape: ln shape on each row, a smooth function of its number.
        log_mass: Log marginal density per unit row number.
    """

    shape: Tensor
    log_mass: Tensor

    def get_tensors(self) -> dict[str, Tensor]:
        return {
            field.name: getattr(self, field.name) for field in fields(self) if field.type is Tensor
        }

    @classmethod
    def concatenate(cls, grids: list[Self]) -> Self:
        tensors = {
            name: concatenate_chunks([getattr(grid, name) for grid in grids])
            for name in grids[0].get_tensors()
        }
        return replace(grids[0], **tensors)

    def compute_shape_quantile(self, q: Tensor) -> Tensor:
        """Quantiles of ln shape, ``[element, q]``."""
        subgrids = self._iter_subgrids(4 * self.shape.shape[-1])
        return concatenate_chunks(
            [grid._interpolate_shape(grid._invert_row_cdf(q)) for _, grid in subgrids]
        )

    def compute_scale_quantile(self, q: Tensor, shift: Shift) -> Tensor:
        """Quantiles of ln scale less ``shift(ln shape)``, ``[element, q]``."""
        subgrids = self._iter_subgrids(self._get_work_size(len(q)))
        return concatenate_chunks([grid._invert_scale_cdf(q, shift) for _, grid in subgrids])

    def sample(self, draws: int, bits: np.random.PCG64, kept_count: int) -> Tensor:
        """The first `kept_count` of `draws` independent draws of (ln scale, ln shape).

        The shape is ``[draw, element, 2]``. NumPy guarantees the stream of `bits`, so a stored grid
        gives the same draws on any device, up to rounding. Stored results depend on this mapping.
        """
        z = allocate_buffer(2, len(self.shape), kept_count, like=self.shape)
        for elements, grid in self._iter_subgrids(max(2 * draws, self._get_work_size(1))):
            words = bits.random_raw((len(grid.shape), draws)).view(np.int32)
            kept = torch.from_numpy(words).view(-1, 2, draws)[..., :kept_count]
            uniform = kept.to(z.device, torch.float32).mul_(_UNIFORM_SCALE)
            grid._transform_uniform(uniform[:, 0], uniform[:, 1], out=z[:, elements])
        return z.permute(2, 1, 0)

    @abstractmethod
    def _get_work_size(self, quantile_count: int) -> int:
        """Return the size, per element, of the largest temporary of `_invert_scale_cdf`."""

    @abstractmethod
    def _invert_scale_cdf(self, q: Tensor, shift: Shift) -> Tensor: ...

    @abstractmethod
    def _transform_uniform(self, for_row: Tensor, for_scale: Tensor, out: Tensor) -> None:
        """Map uniform samples on (−1, 1), ``[element, draw]``, to ``out[2, element, draw]``."""

    def _iter_subgrids(self, size_per_element: int) -> Iterator[tuple[slice, Self]]:
        device = self.shape.device
        for chunk in iter_chunks(len(self.shape), size_per_element, device, retain_heap=True):
            tensors = {
                name: tensor[chunk].contiguous() for name, tensor in self.get_tensors().items()
            }
            yield chunk, replace(self, **tensors)

    def _compute_row_mass(self) -> Tensor:
        return refine_midpoints(self.log_mass).softmax(-1)

    def _invert_row_cdf(self, probability: Tensor) -> Tensor:
        """Return the fractional index of the refined row at which the CDF is `probability`."""
        return invert_table(compute_cdf(self._compute_row_mass()), probability)

    def _interpolate_shape(self, row: Tensor) -> Tensor:
        return interpolate_at(refine_values(self.shape), row)


@dataclass(frozen=True)
class Grid:
    """The posteriors of a flattened batch: `base`, except at `indices`, where `patch` applies."""

    base: RowGrid
    patch: RowGrid | None = None
    indices: Tensor | None = None

    def compute_shape_quantile(self, q: Tensor) -> Tensor:
        return self._merge_results(lambda grid: grid.compute_shape_quantile(q))

    def compute_scale_quantile(self, q: Tensor, shift: Shift) -> Tensor:
        def compute_quantile(grid: RowGrid) -> Tensor:
            is_fitted = grid.log_mass[:, :1] > -math.inf
            return grid.compute_scale_quantile(q, shift).where(is_fitted, math.nan)

        return self._merge_results(compute_quantile)

    def sample(self, draws: int, seed: int, kept_count: int) -> Tensor:
        """Return the first `kept_count` of `draws` draws, ``[draw, element, 2]``."""
        bits = np.random.PCG64(seed)
        return self._merge_results(lambda grid: grid.sample(draws, bits, kept_count), 1)

    def _merge_results(self, compute: Callable[[RowGrid], Tensor], axis: int = 0) -> Tensor:
        values = compute(self.base)
        if self.patch is None or self.indices is None:
            return values
        return values.index_copy_(axis, self.indices, compute(self.patch))


@dataclass(frozen=True)
class GridDraws:
    """The draws of a quadrature fit, as a function that generates them."""

    grid: Grid
    count: int
    seed: int
    batch_shape: tuple[int, ...]
    coordinate_count: int

    def __call__(self, kept_count: int | None = None) -> Tensor:
        """Return the first `kept_count` draws, or all of them, ``[1, draw, *batch, P]``."""
        z = self.grid.sample(self.count, self.seed, kept_count or self.count)
        return z[..., : self.coordinate_count].view(1, len(z), *self.batch_shape, -1)
