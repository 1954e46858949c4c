"""A grid on which each row's density of ln scale is tabulated."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .grid import RowGrid, Shift
from .interpolation import (
    REFINEMENT,
    compute_cdf,
    interpolate_at,
    invert_table,
    refine_midpoints,
    refine_values,
)


@dataclass(frozen=True)
class DenseGrid(RowGrid):
    """Each row has columns that are uniform in ln scale.

    Attributes:
        start, width: The range of ln scale on each row.
        log_density: On the columns, up to a constant on each row. ``[element, row, column]``.
        has_aligned_columns: Whether the columns are nearly the same on adjacent rows.
    """

    start: Tensor
    width: Tensor
    log_density: Tensor
    has_aligned_columns: bool = False

    def _get_work_size(self, quantile_count: int) -> int:
        _, row_count, column_count = self.log_density.shape
        return row_count * max(column_count * REFINEMENT, quantile_count)

    def _compute_column_cdf(self) -> Tensor:
        return compute_cdf(refine_midpoints(self.log_density).exp_())

    def _transform_uniform(self, for_row: Tensor, for_scale: Tensor, out: Tensor) -> None:
        row, cdf = self._invert_row_cdf((for_row.double() + 1) / 2), self._compute_column_cdf()
        point_count = cdf.shape[-1]
        nearest = (row / REFINEMENT).round_().nan_to_num_(0).long()
        # Adding its index to each row's CDF makes one increasing table of all rows.
        table = cdf.add_(torch.arange(cdf.shape[1], device=cdf.device)[:, None]).flatten(1)
        position = invert_table(table, (for_scale.double() + 1) / 2 + nearest)
        start, width = (
            interpolate_at(refine_values(side), row) for side in (self.start, self.width)
        )
        out[0] = start.addcmul_(
            width, position - nearest * point_count, value=1 / (point_count - 1)
        )
        out[1] = self._interpolate_shape(row)

    def _invert_scale_cdf(self, q: Tensor, shift: Shift) -> Tensor:
        """Invert the mixture of the rows' distributions."""
        cdf, mass = self._compute_column_cdf(), self._compute_row_mass()
        elements, rows, points = cdf.shape
        if shift is None and self.has_aligned_columns:
            # With aligned columns, each row represents its neighbouring refined rows.
            mass = torch.nn.functional.pad(mass, (REFINEMENT // 2,) * 2).view(elements, rows, -1)
            mass, start, width = mass.sum(-1), self.start, self.width
            row = torch.arange(rows, device=q.device)
        else:
            # Each refined row also spreads over the distance that it moves before the next.
            center = refine_values(self.start + self.width / 2)
            center = center - shift(refine_values(self.shape)) if shift else center
            width = refine_midpoints(self.width).hypot(3 * center.diff())
            start = (center[:, 1:] + center[:, :-1] - width) / 2
            row = (torch.arange(mass.shape[-1], device=q.device) + REFINEMENT // 2) // REFINEMENT
        mass, start, width, table = mass[:, None], start[:, None], width[:, None], cdf.flatten(1)
        per_unit = (points - 1) / width

        def compute_cdf_error(value: Tensor) -> Tensor:
            column = (value[..., None] - start).mul_(per_unit).clamp_(0, points - 1)
            below = interpolate_at(table, column.add_(row * points).flatten(1)).view_as(column)
            return torch.linalg.vecdot(below, mass) - q

        # Cantelli's inequality brackets any quantile. A row's mass lies within a sixth of its width
        # of its center, in rms, unless a prior concentrates it at one end.
        center, spread = start + width / 2, width / (6 if self.has_aligned_columns else 2)
        mean = (mass * center).sum(-1)
        sd = (mass * ((center - mean[..., None]) ** 2 + spread**2)).sum(-1).sqrt()
        low = (mean - sd * (1 + ((1 - q) / q).sqrt())).maximum(start.amin(-1))
        high = (mean + sd * (1 + (q / (1 - q)).sqrt())).minimum((start + width).amax(-1))
        return _find_root(compute_cdf_error, low, high, -q.expand_as(low), 1 - q.expand_as(low))


def _find_root(
    function: Callable[[Tensor], Tensor], low: Tensor, high: Tensor, at_low: Tensor, at_high: Tensor
) -> Tensor:
    """Find the root of an increasing `function` by bisection and one secant step."""
    for _ in range(10):
        middle = (low + high) / 2
        value = function(middle)
        is_above = value > 0
        low, at_low = low.where(is_above, middle), at_low.where(is_above, value)
        high, at_high = middle.where(is_above, high), value.where(is_above, at_high)
    return low.lerp(high, at_low / (at_low - at_high).clamp(max=-math.ulp(0)))
