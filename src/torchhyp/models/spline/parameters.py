"""The map from a spline's coordinates to named quantities."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..noise.families import SCALE_POWERS, LikelihoodFamily, split_name
from ..parameters import NoiseParameters
from .akima import Akima

_PLOT_POINT_COUNT = 400
_EXTRAPOLATION_FRACTION = 0.02  # of the knots' range in ln f


class ShapeCurve:
    """y at fixed points, from y at knots.

    The spline interpolates ξ. In y, a knot in the Gaussian limit could take any large value, which
    would distort the curve between knots.
    """

    def __init__(
        self, family: LikelihoodFamily, knots: Tensor, points: Tensor, interpolation: str
    ) -> None:
        self._family = family
        self._spline = Akima(knots, points, interpolation) if len(knots) > 1 else None

    def __call__(self, y: Tensor) -> Tensor:
        """Return y at the points; the last axis has size 1 if the shape is constant."""
        if self._spline is None:
            return y
        xi = self._spline(self._family.compute_log_xi(y).exp())
        return self._family.invert_log_xi(xi.abs().clamp(1e-16, 1 - 1e-13).log())


@dataclass(frozen=True)
class SplineParameters(NoiseParameters):
    """z is a at each of ``knots``, then y at each of ``xi_knots``. Both are in Hz."""

    knots: Tensor
    xi_knots: Tensor
    interpolation: str
    storage_key = "spline"

    def split(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return a and y. Without a shape, y is a placeholder."""
        a, y = z.split([len(self.knots), len(self.xi_knots)], -1)
        return a, y if len(self.xi_knots) else a[..., :1]

    def get_event_dims(self, name: str) -> tuple[str, ...]:
        return ("knot",) if split_name(name)[0] in SCALE_POWERS else ("xi_knot",)

    def compute_value(self, name: str, z: Tensor) -> Tensor:
        a, y = self.split(z)
        if self.get_event_dims(name) == ("knot",):
            y = self.build_shape_curve(self.knots)(y)
        return self.family.compute_value(name, a, y)

    def curve(self, name: str, z: Tensor, frequencies: Tensor) -> Tensor:
        """Return NaN beyond the extrapolation margin, and the first knot's value at 0 Hz."""
        x, knots = frequencies.flatten().log(), self.knots.log()
        a, y = self.split(z)
        if self.get_event_dims(name) == ("knot",):
            a = Akima(knots, x, self.interpolation)(a)
        values = self.family.compute_value(
            name, a, self.build_shape_curve(frequencies.flatten())(y)
        )
        margin = _EXTRAPOLATION_FRACTION * (knots[-1] - knots[0])
        is_inside = ((x >= knots[0] - margin) | x.isneginf()) & (x <= knots[-1] + margin)
        return values.where(is_inside, math.nan).view(z.shape[:-1] + frequencies.shape)

    def build_frequency_grid(self) -> Tensor:
        knots = self.knots.log()
        count = max(8, _PLOT_POINT_COUNT // len(knots))
        fraction = torch.linspace(0, 1, count, device=knots.device).to(knots)
        return knots[:-1, None].lerp(knots[1:, None], fraction).exp().flatten()

    def get_knots(self, name: str) -> Tensor:
        return self.knots if self.get_event_dims(name) == ("knot",) else self.xi_knots

    def build_shape_curve(self, frequencies: Tensor) -> ShapeCurve:
        return ShapeCurve(self.family, self.xi_knots.log(), frequencies.log(), self.interpolation)
