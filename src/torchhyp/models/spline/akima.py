"""Akima's spline and its modified form, batched and differentiable in the knots' values."""

import torch
from torch import Tensor

INTERPOLATIONS = ("makima", "akima")


class AkimaSlopes:
    """The slope at each knot: an average of the chords on either side.

    It is weighted towards the side on which chords change least (Akima 1970). Those weights jump
    where both sides are straight. The modified form, "makima", adds the chords' size to them, and
    is continuous.
    """

    def __init__(self, knots: Tensor, interpolation: str) -> None:
        self._modified, self._spacing = interpolation == "makima", knots.diff()
        # Two more chords at each end come by linear extrapolation.
        inner = torch.eye(len(knots) - 1, dtype=knots.dtype, device=knots.device)
        first, last = inner[:, :1], inner[:, -1:]
        left_change, right_change = first - inner[:, :2][:, -1:], last - inner[:, -2:][:, :1]
        columns = [
            first + 2 * left_change,
            first + left_change,
            inner,
            last + right_change,
            last + 2 * right_change,
        ]
        self._extension = torch.cat(columns, -1)

    def append_slopes(self, values: Tensor) -> Tensor:
        """``values[..., knot]`` and then their slopes, ``[..., 2·knot]``."""
        chords = (values.diff() / self._spacing) @ self._extension
        before, after = chords[..., :-1], chords[..., 1:]
        change = after - before
        weights = change.abs()
        if self._modified:
            weights = weights.add((after + before).abs(), alpha=0.5) + 1e-30
        left, total = weights[..., :-2], weights[..., :-2] + weights[..., 2:]
        if not self._modified:
            is_linear = total <= 1e-9 * (before.abs() + after.abs())[..., 1:-1]
            left, total = left.masked_fill(is_linear, 1), total.masked_fill(is_linear, 2)
        return torch.cat([values, before[..., 1:-1].addcmul(change[..., 1:-1], left / total)], -1)


class Akima:
    """A spline at fixed points, as one matrix product. Beyond the knots it is constant.

    Args:
        knots: Two or more increasing positions.
        points: Where to evaluate, ``[point]``.
        interpolation: ``"makima"`` or ``"akima"``.

    Example:
        >>> spline = Akima(torch.tensor([0.0, 1, 2, 3]), torch.tensor([0.5, 1.5, 2.5]), "akima")
        >>> spline(torch.tensor([0.0, 1, 4, 9]))
        tensor([0.2500, 2.2500, 6.2500])
    """

    def __init__(self, knots: Tensor, points: Tensor, interpolation: str = "makima") -> None:
        self._slopes = AkimaSlopes(knots, interpolation)
        self._basis = points.new_zeros(2 * len(knots), len(points))
        self._basis.scatter_(0, *_compute_hermite_weights(knots, points))

    def __call__(self, values: Tensor) -> Tensor:
        """The curve ``[..., point]`` through ``values[..., knot]``."""
        return self._slopes.append_slopes(values) @ self._basis

    def compute_jacobian(self, values: Tensor) -> Tensor:
        """Return the central-difference Jacobian ``[..., knot, point]``."""
        step, row = (
            1e-6 * torch.eye(values.shape[-1], device=values.device).to(values),
            values[..., None, :],
        )
        change = self._slopes.append_slopes(row + step) - self._slopes.append_slopes(row - step)
        return change / 2e-6 @ self._basis


def interpolate_akima(knots: Tensor, values: Tensor, points: Tensor, interpolation: str) -> Tensor:
    """Evaluate `Akima` without its matrix, for few sets of `values` and many `points`."""
    rows, weights = _compute_hermite_weights(knots, points)
    coefficients = AkimaSlopes(knots, interpolation).append_slopes(values)
    return (coefficients[..., rows] * weights).sum(-2)


def _compute_hermite_weights(knots: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The two values and two slopes that each point depends on, and their weights."""
    count = len(knots)
    interval = (torch.searchsorted(knots, points.contiguous()) - 1).clamp(0, count - 2)
    width = knots.diff()[interval]
    t = ((points - knots[interval]) / width).clamp(0, 1)
    blend, slope_weight = t * t * (3 - 2 * t), width * t * (1 - t)
    rows = torch.stack([interval, interval + 1, interval + count, interval + count + 1])
    return rows, torch.stack([1 - blend, blend, slope_weight * (1 - t), -slope_weight * t])
