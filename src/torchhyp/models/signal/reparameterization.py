"""Coordinates in which a signal's posterior is close to a standard normal.

A weakly constrained parameter, such as a drift with a log-uniform prior, correlates with the others
along a narrow, curved ridge, which no constant metric fits. The ridge is traced before sampling and
the coordinates follow it. The map is a bijection with an exact Jacobian, so tracing errors affect
only the sampling efficiency.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..reparameterization import Reparameterization
from .angles import AngleSymmetries
from .objective import SignalObjective, mask_curvature

_MAX_RIDGES = 3
_NONNORMALITY_THRESHOLD = 1.0  # deviation from a normal's ln p at two standard deviations
_TRACE_STEP, _MAX_TRACE_STEPS = 0.7, 12  # of the first pass, in local standard deviations
_NODE_RADIUS, _NODE_COUNT = 3.6, 25  # of the second pass, in standard deviations
_NODE_SPACING = 2 * _NODE_RADIUS / (_NODE_COUNT - 1)


@dataclass(frozen=True)
class RidgeSpline:
    """A quadratic B-spline along the ridge, extrapolated linearly.

    Attributes:
        column: The coordinate that it warps to a standard normal t.
        table: The offset of every coordinate from the mode, at uniform t, ``[*batch, node, P]``.
    """

    column: int
    table: Tensor

    def evaluate_at(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """Return the offsets ``[..., P]`` at ``t``, and the derivative of that of `column`."""
        position = (t + _NODE_RADIUS) / _NODE_SPACING
        node = position.detach().nan_to_num(0).round().clamp(1, _NODE_COUNT - 2)
        index = node.long()[..., None, None] + torch.arange(-1, 2, device=t.device)[:, None]
        table = self.table.expand(*t.shape, -1, -1)
        before, middle, after = table.take_along_dim(index, -2).unbind(-2)
        fraction = (position - node + 0.5)[..., None]
        clamped = fraction.clamp(0, 1)
        first_difference, second_difference = middle - before, after - 2 * middle + before
        slope = first_difference.addcmul(second_difference, clamped)
        correction = second_difference / 2 * clamped.square()
        offsets = (before + middle) / 2 + slope * fraction - correction
        return offsets, slope[..., self.column] / _NODE_SPACING

    def invert_offset(self, offset: Tensor) -> Tensor:
        """Return the t at which `column` has ``offset``, by bisection."""
        t = torch.zeros_like(offset)
        for iteration in range(56):
            t = t + (offset - self.evaluate_at(t)[0][..., self.column]).sign() * 64 / 2**iteration
        return t


class SignalReparameterization:
    """The signal's coordinates, scaled and straightened, followed by those of the noise.

    Args:
        objective: The signal's posterior at the best-fit noise, centered on ``center``.
        center: The signal's part of a z near the mode.
        noise: The reparameterization of one band's noise parameters, if there are any.
        grid_shape: The shape to which the noise coordinates are unflattened.
    """

    def __init__(
        self,
        objective: SignalObjective,
        angles: AngleSymmetries,
        center: Tensor,
        noise: Reparameterization | None,
        grid_shape: tuple[int, ...],
    ) -> None:
        self._support, self._angles, self._center = objective.support, angles, center
        self._noise, self._grid_shape, signal_size = noise, grid_shape, center.shape[-1]
        noise_indices = range(signal_size, signal_size + math.prod(grid_shape))
        step = grid_shape[-1]
        self.flat_tail_indices = noise_indices[step - 1 :: step] if noise and step > 1 else range(0)

        start = self._support.unconstrain(center)[None]
        self._mode, _, curvature = (x[0] for x in objective.maximize_log_density(start, 5))
        self._scale = objective.prior_scale * curvature.diagonal(0, -2, -1).rsqrt()
        self._ridges: list[RidgeSpline] = []
        free_mask = torch.ones(signal_size, dtype=torch.bool, device=center.device)
        while free_mask.any() and len(self._ridges) < _MAX_RIDGES:
            column = _find_nonnormal_column(objective, self._mode, curvature, free_mask)
            if column is None:
                break
            self._ridges.append(_trace_ridge(objective, self._mode, column, free_mask))
            free_mask[column], self._scale[..., column] = False, 1
        self._log_scale = self._scale.log().sum(-1)
        self._off_diagonal = 1 - torch.eye(signal_size, dtype=center.dtype, device=center.device)

    def constrain(self, u: Tensor) -> tuple[Tensor, Tensor]:
        signal_size = self._mode.shape[-1]
        offsets, total = u[..., :signal_size] * self._scale, self._log_scale
        for ridge in self._ridges[::-1]:
            ridge_offsets, slope = ridge.evaluate_at(offsets[..., ridge.column])
            offsets = ridge_offsets.addcmul(offsets, self._off_diagonal[ridge.column])
            total = total + slope.log()
        z, log_jacobian = self._support.constrain(self._mode + offsets)
        if self._noise is None:
            return z, total + log_jacobian
        noise_u = u[..., signal_size:].unflatten(-1, self._grid_shape)
        noise, noise_log_jacobian = self._noise.constrain(noise_u)
        total = total + log_jacobian + noise_log_jacobian.sum((-2, -1))
        return torch.cat([z, noise.flatten(-3)], -1), total

    def unconstrain(self, z: Tensor) -> Tensor:
        signal_size = self._mode.shape[-1]
        signal = self._angles.find_nearest_copy(z[..., :signal_size], self._center)
        offsets = self._support.unconstrain(signal) - self._mode
        for ridge in self._ridges:
            t = ridge.invert_offset(offsets[..., ridge.column])
            offsets = offsets - ridge.evaluate_at(t)[0]
            offsets[..., ridge.column] = t
        if self._noise is None:
            return offsets / self._scale
        noise = self._noise.unconstrain(z[..., signal_size:].unflatten(-1, self._grid_shape))
        return torch.cat([offsets / self._scale, noise.flatten(-3)], -1)


def _compute_tangents(curvature: Tensor, free_mask: Tensor) -> Tensor:
    """Return in row k the displacement, in prior scales, per standard deviation of coordinate k."""
    covariance = torch.linalg.inv_ex(mask_curvature(curvature, free_mask)).inverse
    return (covariance * covariance.diagonal(0, -2, -1).rsqrt()[..., None]).nan_to_num(0, 0, 0)


def _find_nonnormal_column(
    objective: SignalObjective, mode: Tensor, curvature: Tensor, free_mask: Tensor
) -> int | None:
    """Return the widest free coordinate along which some batch element is far from normal."""
    tangents = _compute_tangents(curvature, free_mask)
    steps = 2 * tangents.movedim(-2, 0) * objective.prior_scale
    displaced = mode + torch.stack([steps, -steps])
    decrease = objective.compute_log_density(mode) - objective.compute_log_density(displaced)
    exceeds_threshold = (decrease - 2).abs() > _NONNORMALITY_THRESHOLD
    is_nonnormal = exceeds_threshold.any(0).movedim(0, -1) & free_mask
    widths = tangents.diagonal(0, -2, -1).where(is_nonnormal, 0).reshape(-1, len(free_mask)).sum(0)
    return int(widths.argmax()) if widths.any() else None


def _trace_ridge(
    objective: SignalObjective, mode: Tensor, column: int, free_mask: Tensor
) -> RidgeSpline:
    """Step along the ridge in both directions, then refine at the marginal density's quantiles."""
    other_mask = free_mask.clone()
    other_mask[column] = False

    def maximize_others(u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the conditional mode, Laplace's marginal log density there, and the curvature."""
        u, log_density, curvature = objective.maximize_log_density(u, 2, other_mask)
        log_width = -torch.linalg.slogdet(mask_curvature(curvature, other_mask)).logabsdet / 2
        return u, log_density + log_width, curvature

    u, log_density, curvature = maximize_others(mode.expand(2, *mode.shape))
    signed_steps = mode.new_tensor([-_TRACE_STEP, _TRACE_STEP]).view(2, *[1] * mode.ndim)
    points, log_densities = u[:1], log_density[:1]
    for _ in range(_MAX_TRACE_STEPS):
        tangent = _compute_tangents(curvature, free_mask)[..., column, :]
        u = u + signed_steps * tangent * objective.prior_scale
        u, log_density, curvature = maximize_others(u)
        points = torch.cat([u[:1], points, u[1:]])
        log_densities = torch.cat([log_density[:1], log_densities, log_density[1:]])
        if not (log_density > log_densities.amax(0) - 12).any():
            break
    for _ in range(2):
        points = _resample_at_quantiles(points, log_densities, column)
        points, log_densities, _ = maximize_others(points)

    table = (points - mode).nan_to_num(0, 0, 0).movedim(0, -2).contiguous()
    # The map must be strictly increasing even if the optimization failed.
    warped = table[..., column]
    increments = warped.diff().clamp(min=1e-4 * (warped[..., -1:] - warped[..., :1]).abs() + 1e-300)
    warped[..., 1:] = warped[..., :1] + increments.cumsum(-1)
    return RidgeSpline(column, table)


def _resample_at_quantiles(points: Tensor, log_densities: Tensor, column: int) -> Tensor:
    """Interpolate ``points`` at the probabilities that a standard normal has at the nodes."""
    fine_positions = torch.linspace(
        0, len(points) - 1, 16 * len(points), dtype=points.dtype, device=points.device
    )
    fine_positions = fine_positions.view(-1, *[1] * (points.ndim - 1))
    log_densities = (log_densities - log_densities.amax(0)).nan_to_num(0).clamp(min=-40)
    rows = torch.cat([points, log_densities[..., None]], -1)
    interpolated = _interpolate_rows(rows, fine_positions)
    density = interpolated[..., -1].exp()
    masses = (density[1:] + density[:-1]) * interpolated[..., column].diff(dim=0).clamp(min=1e-300)
    probabilities = (masses / masses.sum(0)).movedim(0, -1)
    cdf = probabilities.cumsum(-1).contiguous()
    nodes = torch.linspace(-_NODE_RADIUS, _NODE_RADIUS, _NODE_COUNT, device=points.device)
    levels = torch.special.ndtr(nodes.to(points)).expand(*cdf.shape[:-1], -1).contiguous()
    cell = torch.searchsorted(cdf, levels).clamp(max=cdf.shape[-1] - 1)
    position = cell + 1 - (cdf.gather(-1, cell) - levels) / probabilities.gather(-1, cell)
    position = position.movedim(-1, 0)[..., None].nan_to_num(0)
    return _interpolate_rows(interpolated[..., :-1], position)


def _interpolate_rows(rows: Tensor, position: Tensor) -> Tensor:
    """Interpolate ``rows`` linearly along the first axis."""
    low = position.floor().clamp(0, len(rows) - 2)
    first, second = (rows.take_along_dim(low.long() + k, 0) for k in (0, 1))
    return first.lerp(second, position - low)
