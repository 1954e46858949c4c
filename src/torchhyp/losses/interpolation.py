"""Interpolation of a costly loss in the norm, when many float32 CPU elements share each shape."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..numerics import piecewise
from .arrays import Array, get_namespace, split_position

_CELLS_PER_UNIT = 256  # Of ln(1 + norm). The relative error is then about 1e-5.
_MAX_CELL_COUNT = 40 * _CELLS_PER_UNIT  # Beyond it, 1/norm² underflows.
_MIN_POINTS_PER_NODE = 3
_MAX_NUMPY_NODES = 2**14
_FIRST_NODE = 1e-6  # In place of 0, by which the slope cannot be divided.


class InterpolatedTerms:
    """Stands in for ``compute_terms`` during one call of a loss, whose chunks share one table.

    The loss must be smooth on the scale of a unit norm, and every chunk must have the same shape
    parameters.
    """

    def __init__(self, compute_terms: Callable[..., list[Array]], point_count: int) -> None:
        self._compute_terms, self._point_count = compute_terms, point_count
        self._table: Array = None
        self._row_starts: Array = None
        self._cell_count = 0

    def __call__(
        self, norm: Array, shape: Sequence[Array], dof: int, needs_slopes: bool
    ) -> list[Array]:
        xp = get_namespace(norm)
        position = abs(norm)
        xp.log1p(position, out=position)
        position *= _CELLS_PER_UNIT
        if not (end := position.max().item()) < self._cell_count:
            parameters = np.broadcast_arrays(*(np.asarray(values) for values in shape))
            # The margin spares most rebuilds for a later chunk with a larger norm.
            cell_count = end + (
                _CELLS_PER_UNIT / 2 if math.prod(norm.shape) < self._point_count else 1
            )
            max_cell_count = self._point_count / (_MIN_POINTS_PER_NODE * parameters[0].size)
            if not cell_count < min(max_cell_count, _MAX_CELL_COUNT):
                return self._compute_terms(norm, shape, dof, needs_slopes)
            self._build_table(parameters, dof, needs_slopes, int(cell_count), norm)
        cell_index, offset = split_position(position, self._cell_count)
        if self._row_starts.ndim:
            cell_index += self._row_starts
        coefficients = piecewise.gather_coefficients(self._table, cell_index)
        terms = list(piecewise.evaluate_polynomials(coefficients, offset, inplace=True))
        if needs_slopes:
            terms[1] *= norm
        return terms

    def _build_table(
        self,
        parameters: Sequence[Array],
        dof: int,
        needs_slopes: bool,
        cell_count: int,
        like: Array,
    ) -> None:
        """Tabulate a line for each cell, as ``[term, output, shape × cell]``."""
        nodes = np.expm1(np.arange(cell_count + 1, dtype=np.float32) / _CELLS_PER_UNIT)
        nodes[0] = _FIRST_NODE
        columns = [values[..., None] if values.ndim else values[()] for values in parameters]
        norms: Array = np.broadcast_to(nodes, (*parameters[0].shape, len(nodes))).copy()
        if norms.size > _MAX_NUMPY_NODES:
            norms, *columns = (torch.from_numpy(np.array(values)) for values in (norms, *columns))
        with np.errstate(all="ignore"):
            values = np.stack(self._compute_terms(norms, columns, dof, needs_slopes))
            values[1:2] /= nodes  # The slope in the norm keeps its relative accuracy near 0.
            table = np.stack([np.diff(values), values[..., :-1]]).reshape(2, len(values), -1)
        starts = np.arange(0, table.shape[-1], cell_count).reshape(parameters[0].shape)
        self._table, self._row_starts = table, starts
        if isinstance(like, Tensor):
            self._table, self._row_starts = torch.from_numpy(table), torch.from_numpy(starts)
        self._cell_count = cell_count
