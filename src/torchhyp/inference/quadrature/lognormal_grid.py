"""A grid on which each row's distribution of ln scale is a shifted log-normal."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .grid import RowGrid, Shift
from .interpolation import (
    compute_cdf,
    interpolate_at,
    invert_table,
    refine_midpoints,
    refine_values,
)

_TABLE_SIZE = 128  # intervals of the inverse CDF of the rows
_MIN_PROBABILITY = 1e-6


@dataclass(frozen=True)
class LognormalGrid(RowGrid):
    """On each row, ln scale is ``median + spread · expm1(skew · z) / skew`` for a normal z.

    `spread`, `skew` and differences from an element's typical values are float32, for speed.
    """

    median: Tensor
    spread: Tensor
    skew: Tensor

    def _get_work_size(self, quantile_count: int) -> int:
        return self.shape.shape[-1] * max(2, quantile_count)

    def _invert_scale_cdf(self, q: Tensor, shift: Shift) -> Tensor:
        q = q.clamp(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        score = torch.special.ndtri(q)
        if shift is not None:
            return self._invert_shifted_cdf(q, score, shift)
        # The rows overlap, so the trapezoidal rule applies.
        mass = self.log_mass.exp()
        mass[:, :: mass.shape[-1] - 1] /= 2
        mass /= mass.sum(-1, keepdim=True)
        moments = torch.stack([self.median, self.spread, self.skew]).mul_(mass)
        median, spread, skew = moments.sum(-1, keepdim=True)
        offset = self.median - median
        spread = spread.hypot((offset.square() * mass).sum(-1, keepdim=True).sqrt())
        start = spread * (skew * score).expm1() / skew
        mixture = _LognormalMixture(mass, offset, self.spread, self.skew)
        return median + mixture.find_quantile(score, start, spread, iterations=2)

    def _invert_shifted_cdf(self, q: Tensor, score: Tensor, shift: Shift) -> Tensor:
        """The shift may separate the rows, so they are refined, and smoothed to overlap."""
        assert shift is not None
        shape, edges = refine_values(torch.stack([self.shape, self.median]), 2)
        edges = edges - shift(shape)
        log_mass, spread, skew = refine_midpoints(
            torch.stack([self.log_mass, self.spread, self.skew]), 2
        )
        mass = log_mass.softmax(-1)
        # The start adds the quantiles of the rows' medians and of a typical row in quadrature.
        levels = torch.cat([q, 1 - q, q.new_full((1,), 0.5)])
        ridge = interpolate_at(edges, invert_table(compute_cdf(mass), levels))
        median = ridge[:, -1:]
        first, second = ((ridge[:, :-1] - median) * score.sign().repeat(2)).chunk(2, -1)
        typical_spread = (spread * mass).sum(-1, keepdim=True)
        start = first.maximum(second).hypot(typical_spread * score) * score.sign()
        max_step = typical_spread.add((first - second).abs(), alpha=0.25)

        smoothed = spread.square().add_(edges.diff().square(), alpha=1 / 12).sqrt_()
        offset = edges[:, 1:].lerp(edges[:, :-1], 0.5).sub_(median)
        mixture = _LognormalMixture(mass, offset, smoothed, skew * spread / smoothed)
        return median + mixture.find_quantile(score, start, max_step, iterations=3)

    def _transform_uniform(self, for_row: Tensor, for_scale: Tensor, out: Tensor) -> None:
        # The inverse CDF is tabulated at uniform arcsine of the probability, to resolve its tails.
        angle = torch.linspace(0, math.pi, _TABLE_SIZE + 1, device=out.device, dtype=out.dtype)
        row = self._invert_row_cdf((1 - angle.cos()).div_(2).clamp_(1e-5, 1 - 1e-5))
        origin = torch.stack([self.median[:, -1:], self.shape[:, :1]])
        relative = [self.median - origin[0], self.shape - origin[1], self.spread, self.skew]
        tables = interpolate_at(
            refine_values(torch.stack(relative).float()), row.float().expand(4, -1, -1)
        )
        median, shape, spread, skew = tables.unbind()

        fraction = for_row.acos().mul_(_TABLE_SIZE / math.pi)
        index = fraction.long()
        fraction.frac_()
        out[1] = shape.gather(-1, index).addcmul_(shape.diff().gather(-1, index), fraction)
        median = median.gather(-1, index).addcmul_(median.diff().gather(-1, index), fraction)
        spread, skew = (table[:, 1:].lerp(table[:, :-1], 0.5) for table in (spread, skew))
        skew = skew.where(skew != 0, 1e-9)
        growth = for_scale.erfinv().mul_((skew * math.sqrt(2)).gather(-1, index)).expm1_()
        out[0] = median.addcmul_(growth, (spread / skew).gather(-1, index))
        out.add_(origin)


class _LognormalMixture:
    """A mixture over the last axis of ``[element, row]``, in float32."""

    def __init__(self, mass: Tensor, median: Tensor, spread: Tensor, skew: Tensor) -> None:
        mass, self._median, spread, skew = (
            values.float()[:, None] for values in (mass, median, spread, skew)
        )
        self._mass, self._density_weight = mass, mass / spread
        self._rate, self._exponent_scale = skew / spread, (skew * math.sqrt(2)).reciprocal_()

    def find_quantile(
        self, score: Tensor, start: Tensor, max_step: Tensor, iterations: int
    ) -> Tensor:
        """Solve for the normal `score` of the CDF by Newton's method; it is nearly linear."""
        value, max_step, target = start.float(), max_step.float(), (score / math.sqrt(2)).float()
        min_step = -max_step
        for _ in range(iterations):
            growth = (
                (value[..., None] - self._median).mul_(self._rate).clamp_(min=1e-6 - 1).log1p_()
            )
            argument = growth * self._exponent_scale
            total = argument.erf().mul_(self._mass).sum(-1).clamp_(1e-7 - 1, 1 - 1e-7).erfinv_()
            # The clamp avoids subnormal numbers, which are slow.
            density = growth.addcmul_(argument, argument).clamp_(max=50).neg_().exp_()
            slope = density.mul_(self._density_weight).sum(-1).mul_(total.square().exp_())
            step = (target - total).div_(slope).mul_(math.sqrt(2))
            value = value + step.clamp_(min_step, max_step)
        return value
