"""A variance, and optionally a shape, that vary smoothly with frequency."""

import copy
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError, build_parameter_error, validate_choice
from ...spectra.power import Power
from ..noise.families import create_family
from ..noise.kernel_sum import BinLikelihood
from ..noise.model import NoiseModel
from ..noise.priors import NoisePriors, Priors
from ..noise.reparameterization import NoiseReparameterization
from ..parameters import concatenate_broadcast
from ..priors import RandomWalkPrior
from ..reparameterization import Reparameterization
from .akima import INTERPOLATIONS, Akima
from .cells import SplineData
from .knots import KnotSelector, build_uniform_knots, validate_knots
from .parameters import SplineParameters

KnotsLike = int | Sequence[float] | np.ndarray | Tensor

_MIN_CELLS = 16  # between two knots


class Spline(NoiseModel):
    """ln variance as a spline in ln f, for each series.

    The coordinates z are ln variance at each knot, then ln zeta at each knot of xi. For
    Student's t they are ln level and ln nu.

    The data are divided by the best-fitting spline and then summarised in narrow cells of
    frequency, so a gradient costs the same for any length of series. The only approximation is
    that a curve's small departure from that best fit is constant across a cell.

    Args:
        power: Whitened power.
        knots: ``"auto"`` selects them by the evidence of any series of the batch, and
            halves each interval that is not flat. Or a count, uniform in ln f; or positions in Hz,
            outside which data are excluded.
        xi_knots: A count or positions for xi. One makes it the same at all frequencies.
        likelihood: ``"hyperbolic"``, ``"whittle"`` or ``"student-t"``.
        priors: As for `Binned`, applied to each knot; or one distribution over all of them. By
            default ln variance is flat overall, with a weak prior on its steps between knots.
        interpolation: ``"makima"``, or Akima's original ``"akima"``, which is not continuous in
            the knots' values and is harder to sample.

    Attributes:
        knots, xi_knots: In Hz.

    Example:
        >>> frequencies = torch.linspace(1, 100, 5000)
        >>> Spline(Power(2 * frequencies**3, frequencies), knots=3).knots
        tensor([  1.,  10., 100.], dtype=torch.float64)
    """

    parameters: SplineParameters

    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(
        self,
        power: Power,
        knots: KnotsLike | Literal["auto"] = "auto",
        *,
        xi_knots: KnotsLike = 1,
        likelihood: str = "hyperbolic",
        priors: Priors | None = None,
        interpolation: str = "makima",
    ) -> None:
        if not isinstance(power, Power):
            raise InputError(f"power must be a Power, not {type(power).__name__}")
        validate_choice(interpolation, "interpolation", INTERPOLATIONS)
        family = create_family(likelihood, power.dof)
        points, positions = _resolve_knots(power, knots)
        shape_knots = _resolve_shape_knots(points, xi_knots)
        self.xi_knots = shape_knots if family.shape_name else shape_knots[:0]

        selector = KnotSelector(family, points.build_coarse_cells(), shape_knots, interpolation)
        spline_fit = (
            selector.select_knots() if positions is None else selector.fit_spline(positions)
        )
        self.knots, self._has_selected_knots = spline_fit.knots, positions is None
        self._mode = (
            spline_fit.a.view(*power.batch_shape, -1),
            spline_fit.y.view(*power.batch_shape, -1),
        )

        all_knots = torch.cat([self.knots, self.xi_knots.clamp(*self.knots[[0, -1]])])
        all_knots = all_knots.unique() if len(self.xi_knots) > 1 else self.knots
        cells_per_interval = min(32, max(_MIN_CELLS, 64 // (len(all_knots) - 1)))
        self._cells = points.build_knot_cells(
            all_knots, cells_per_interval, (self.knots, self._mode[0], interpolation)
        )
        self._scale_at_cells = Akima(self.knots.log(), self._cells.centers, interpolation)
        self._pilot = self._scale_at_cells(self._mode[0])
        self.elements_per_evaluation = len(self._cells.centers)
        self._configure_likelihood(
            SplineParameters(family, self.knots, self.xi_knots, interpolation), priors
        )

    def _configure_likelihood(self, parameters: SplineParameters, priors: Priors | None) -> None:
        """Set the attributes that depend on the likelihood family and the priors."""
        self.family, a = parameters.family, self._mode[0]
        shape_count = max(1, len(parameters.xi_knots))
        self.noise_priors = NoisePriors(self.family, priors, RandomWalkPrior(a), shape_count)
        super().__init__(self.noise_priors.distributions, a.shape[:-1], a.device)
        self.parameters = parameters
        self._likelihood = BinLikelihood(self.family, self._cells.summary)
        self._shape_at_cells = parameters.build_shape_curve(self._cells.centers.exp())
        self._shape_at_knots = parameters.build_shape_curve(self.knots)
        self._constant = self._cells.log_pilot * (-self.family.dof / 2)

    def log_likelihood(self, z: Tensor) -> Tensor:
        a, y = self.parameters.split(z)
        residual = self._scale_at_cells(a) - self._pilot
        return self._likelihood(residual, self._shape_at_cells(y)).sum(-1) + self._constant

    def log_prior(self, z: Tensor) -> Tensor:
        (a, y), priors = self.parameters.split(z), self.noise_priors
        at_knots = y if priors.is_flat_in_scale else self._shape_at_knots(y)
        return priors.compute_scale_log_prior(a, at_knots) + priors.compute_shape_log_prior(y)

    def join_sites(self, sites: Mapping[str, Tensor]) -> Tensor:
        y = self.noise_priors.compute_shape_from_sites(sites)
        a = self.noise_priors.compute_scale_from_sites(sites, self._shape_at_knots(y))
        return concatenate_broadcast([a, y]) if self.family.shape_name else a

    def guess(self) -> Tensor:
        a, y = self._mode
        low, high = self.noise_priors.get_shape_bounds()
        # For Gaussian data the optimal shape is at its bound, which is a poor initial value.
        y = y.clamp(low + 0.02 * (high - low), high - 0.3 * (high - low).clamp(max=10))
        return torch.cat([a, y], -1) if self.family.shape_name else a

    def build_reparameterization(self, center: Tensor) -> Reparameterization:
        scales, shape_count = (
            self._count_points(self.knots),
            self._count_points(self.parameters.xi_knots),
        )
        return NoiseReparameterization(self.noise_priors, scales, shape_count, self._shape_at_knots)

    def build_whittle_model(self) -> "Spline | None":
        priors = self.noise_priors.get_whittle_priors()
        if priors is None:
            return None
        whittle_model, parameters = copy.copy(self), self.parameters
        family = create_family("whittle", self.family.dof)
        whittle_model._configure_likelihood(
            SplineParameters(
                family, parameters.knots, parameters.knots[:0], parameters.interpolation
            ),
            priors,
        )
        return whittle_model

    def describe(self) -> dict[str, Any]:
        selection = {"knots_chosen_by_evidence": self._has_selected_knots}
        return super().describe() | self.parameters.to_json() | selection

    def _count_points(self, knots: Tensor) -> Tensor:
        """Return the number of points nearest to each of `knots`."""
        count = self._cells.summary.count
        return count @ self._cells.assign_to_knots(knots) if len(knots) else count[..., :0]


def _resolve_knots(power: Power, knots: Any) -> tuple[SplineData, Tensor | None]:
    if isinstance(knots, str):
        if knots != "auto":
            raise build_parameter_error("knots", knots, "'auto', a count or frequencies")
        return SplineData(power), None
    if isinstance(knots, numbers.Integral):
        points = SplineData(power)
        return points, build_uniform_knots(points, knots, "knots")
    positions = validate_knots(knots, "knots", power.values.device)
    return SplineData(power, float(positions[0]), float(positions[-1])), positions


def _resolve_shape_knots(points: SplineData, knots: Any) -> Tensor:
    if not isinstance(knots, numbers.Integral):
        return validate_knots(knots, "xi_knots", points.values.device)
    if knots == 1:
        return points.frequencies[[0, -1]].log().mean(0, keepdim=True).exp()
    return build_uniform_knots(points, knots, "xi_knots")
