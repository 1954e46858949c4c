"""Coordinates in which a noise model's posterior is easy to sample."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..reparameterization import soft_clamp, soft_unclamp
from .families import SCALE_POWERS, HyperbolicFamily, StudentTFamily
from .priors import SHAPE_LIMITS, NoisePriors

_RAMP_WIDTH, _RAMP_OFFSET = 0.5, 0.5  # in y
# The slope increase per unit length of flat tail in y, above (1) and below (-1) the mode.
_SLOPE_PER_TAIL_LENGTH = {1: 0.5, -1: 2.0}


class _HyperbolicRamp:
    """A hyperbola with slope 1 on one side of a corner, and slope ``ratio`` on the other."""

    def __init__(self, corner: Tensor, ratio: Tensor, width: Tensor, side: int) -> None:
        self._corner, self._square_width = corner, width.square()
        self._mean_slope, self._half_change = (ratio + 1) / 2, side * (ratio - 1) / 2

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The value and the slope."""
        x = x - self._corner
        root = self._square_width.addcmul(x, x).sqrt()
        value = self._corner.addcmul(self._mean_slope, x).addcmul(self._half_change, root)
        return value, self._mean_slope.addcmul(self._half_change, x / root)

    def invert_value(self, value: Tensor) -> Tensor:
        value, mean, half = value - self._corner, self._mean_slope, self._half_change
        product = mean**2 - half**2
        root = (value**2 + product * self._square_width).sqrt()
        return self._corner + (mean * value - half * root) / product


class ShapeTransform:
    """An unbounded coordinate for the fraction of its range at which y lies.

    Large shapes are indistinguishable, so the posterior of y has a long flat tail that ends in a
    steep decrease, often next to a narrow mode. The hyperbolic likelihood has a second flat tail
    towards its Laplace limit. No single step size suits both tail and mode. This transform is a
    logit whose slope changes at the edge of each tail, to compress the tail to the width of a
    mode.

    Args:
        priors: The model's priors.
        count: The points that inform each y, ``[*batch, shapes]``.
        low, high: The range of y.
    """

    def __init__(self, priors: NoisePriors, count: Tensor, low: Tensor, high: Tensor) -> None:
        family, dof, span = priors.family, priors.family.dof, high - low
        gaussian = (count * (dof * (dof + 2) / 8)).log() / 2 + family.log_shape_unit
        edges = {1: gaussian + _RAMP_OFFSET}
        if isinstance(family, HyperbolicFamily):
            edges[-1] = math.log((dof + 1) / 2) - count.log() / 4
        self._ramps = []
        for side, edge in edges.items():
            length = _estimate_tail_length(priors, edge, side).minimum(
                high - edge if side > 0 else edge - low
            )
            fraction = ((edge - low) / span).clamp(0.01, 0.99)
            y_per_logit = span * fraction * (1 - fraction)
            ratio = 1 + _SLOPE_PER_TAIL_LENGTH[side] * length.clamp(min=0)
            self._ramps.append(
                _HyperbolicRamp(fraction.logit(), ratio, _RAMP_WIDTH / y_per_logit, side)
            )

    def to_fraction(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The fraction, and ln of its slope."""
        logit, slope = self._ramps[0](t)
        for ramp in self._ramps[1:]:
            logit, ramp_slope = ramp(logit)
            slope = slope * ramp_slope
        log_fraction = logsigmoid(logit)
        return log_fraction.exp(), slope.log().add(log_fraction, alpha=2) - logit

    def from_fraction(self, fraction: Tensor) -> Tensor:
        t = fraction.logit(eps=1e-6)
        for ramp in self._ramps[::-1]:
            t = ramp.invert_value(t)
        return t


def _estimate_tail_length(priors: NoisePriors, edge: Tensor, side: int) -> Tensor:
    """Return the distance beyond `edge` over which the prior remains significant."""
    if priors.shape is None:
        return torch.full_like(edge, 24)
    y = edge + side * torch.arange(24, device=edge.device).view(-1, *[1] * edge.ndim)
    density = priors.compute_shape_log_prior(
        y if priors.shape.distribution.event_shape else y[..., 0]
    )
    assert isinstance(density, Tensor)
    return (density - density[0]).nan_to_num(-1e3, -1e3).clamp(max=0).exp().sum(0)[..., None]


class NoiseReparameterization:
    """y from its `ShapeTransform`; a minus its drift with y, soft-clamped to its bounds.

    Args:
        priors: The model's priors.
        scale_count: The points that inform each a, ``[*batch, scales]``.
        shape_count: The same for y. Its last axis is empty if there is no shape.
        shape_at_scales: The y that goes with each a, for a spline.
    """

    def __init__(
        self,
        priors: NoisePriors,
        scale_count: Tensor,
        shape_count: Tensor,
        shape_at_scales: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self._priors, self._shape_at_scales = priors, shape_at_scales
        self._sizes = [scale_count.shape[-1], shape_count.shape[-1]]
        self.flat_tail_indices = range(self._sizes[0], sum(self._sizes))
        self._clamp_width = _compute_clamp_width(priors, scale_count)
        low, high = self._add_knot_axis(priors.get_shape_bounds())
        self._low, self._range = low, high - low
        self._log_range = self._range.log()
        self._shape_transform = ShapeTransform(priors, shape_count.clamp(min=1), low, high)

    def constrain(self, u: Tensor) -> tuple[Tensor, Tensor]:
        a, t = u.split(self._sizes, -1)
        fraction, log_slope = self._shape_transform.to_fraction(t)
        y, log_jacobian = (
            self._low.addcmul(self._range, fraction),
            (log_slope + self._log_range).sum(-1),
        )
        if (drift := self._compute_drift(y)) is not None:
            a = a + drift
        if not self._priors.is_flat_in_scale:
            a, log_slope = soft_clamp(a, *self._get_scale_bounds(a, y), self._clamp_width)
            log_jacobian = log_jacobian + log_slope.sum(-1)
        return torch.cat([a, y], -1), log_jacobian

    def unconstrain(self, z: Tensor) -> Tensor:
        a, y = z.split(self._sizes, -1)
        t = self._shape_transform.from_fraction((y - self._low) / self._range)
        y = self._low + self._range * self._shape_transform.to_fraction(t)[0]
        if not self._priors.is_flat_in_scale:
            a = soft_unclamp(a, *self._get_scale_bounds(a, y), self._clamp_width)
        drift = self._compute_drift(y)
        return torch.cat([a if drift is None else a - drift, t], -1)

    def _compute_drift(self, y: Tensor) -> Tensor | None:
        family = self._priors.family
        if not isinstance(family, StudentTFamily):
            return None
        return family.compute_drift(self._shape_at_scales(y) if self._shape_at_scales else y)

    def _get_scale_bounds(self, a: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        y = y if self._sizes[1] else a.detach()
        if self._shape_at_scales:
            return self._priors.get_scale_bounds(self._shape_at_scales(y))
        return self._add_knot_axis(self._priors.get_scale_bounds(y[..., 0]))

    def _add_knot_axis(self, bounds: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return bounds if self._shape_at_scales else (bounds[0][..., None], bounds[1][..., None])


class PairReparameterization:
    """For priors on two of level, alpha and delta: a first, then y in the range that it leaves.

    Args:
        priors: The model's priors.
        count: The points in each bin.
        center: A rough a.
    """

    flat_tail_indices = range(1, 2)

    def __init__(self, priors: NoisePriors, count: Tensor, center: Tensor) -> None:
        family = priors.family
        self._scales, self._clamp_width = priors.scales, _compute_clamp_width(priors, count)
        self._bounds = priors.compute_range(
            lambda s, y: s + family.compute_log_ratio(y.clamp(*SHAPE_LIMITS))
        )
        # At fixed a, each of the three rises with y, so a table can turn its bounds into y's.
        self._y = torch.linspace(*SHAPE_LIMITS, 20_001, dtype=count.dtype, device=count.device)
        logs = (
            family.compute_log_value(prior.quantity, 0 * self._y, self._y) for prior in self._scales
        )
        self._tables = [table.cummax(0).values for table in logs]
        low, high = self._get_shape_bounds(self._clamp_scale(center)[0])
        self._shape_transform = ShapeTransform(
            priors, count[..., None], low[..., None], high[..., None]
        )

    def constrain(self, u: Tensor) -> tuple[Tensor, Tensor]:
        a, log_jacobian = self._clamp_scale(u[..., 0])
        low, high = self._get_shape_bounds(a)
        fraction, log_slope = self._shape_transform.to_fraction(u[..., 1:])
        z = torch.stack([a, low.lerp(high, fraction[..., 0])], -1)
        return z, log_jacobian + log_slope[..., 0] + (high - low).log()

    def unconstrain(self, z: Tensor) -> Tensor:
        unconstrained = soft_unclamp(z[..., 0], *self._bounds, self._clamp_width)
        low, high = self._get_shape_bounds(self._clamp_scale(unconstrained)[0])
        t = self._shape_transform.from_fraction(((z[..., 1] - low) / (high - low))[..., None])
        return torch.cat([unconstrained[..., None], t], -1)

    def _clamp_scale(self, unconstrained: Tensor) -> tuple[Tensor, Tensor]:
        return soft_clamp(unconstrained, *self._bounds, self._clamp_width)

    def _get_shape_bounds(self, a: Tensor) -> tuple[Tensor, Tensor]:
        ranges = []
        for prior, table in zip(self._scales, self._tables, strict=True):
            scale_term = SCALE_POWERS[prior.quantity] * a
            targets = torch.stack([prior.low - scale_term, prior.high - scale_term]).clamp(
                table[0], table[-1]
            )
            above = torch.searchsorted(table, targets.detach()).clamp(1, len(table) - 1)
            below = table[above - 1]
            fraction = (targets - below) / (table[above] - below).clamp(min=1e-100)
            ranges.append(self._y[above - 1].lerp(self._y[above], fraction))
        return ranges[0][0].maximum(ranges[1][0]), ranges[0][1].minimum(ranges[1][1])


def _compute_clamp_width(priors: NoisePriors, count: Tensor) -> Tensor:
    """Return the width of the soft clamp on a: two posterior standard deviations."""
    return 2 * (count.clamp(min=1) * (priors.family.dof / 2)).rsqrt()
