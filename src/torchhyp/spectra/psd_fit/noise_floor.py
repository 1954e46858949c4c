"""The noise floor with the least error, and its uncertainty: an adaptive penalised spline.

The baseline of the Gaussianity test follows the noise on purpose. Here it is smoothed further by a
cubic B-spline in ln floor, whose penalty on second differences is estimated locally by empirical
Bayes. Where the baseline shows significant structure that the spline cannot follow, it is kept.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, max_pool1d, pad

from ...numerics.interpolate import interpolate_linear

_LOGARITHMIC_FRACTION = 0.7  # of the spline's axis that is even in ln f; the rest is even in f
_MIN_KNOTS, _MAX_KNOTS = 8, 256
_GROUPS_PER_KNOT = 6
_PENALTY_RADIUS = 0.12  # of the axis: the scale on which the penalty may change
_MISFIT_SIGMAS = 5.0
_RIPPLE_GROUPS, _MAX_RIPPLE_DEVIANCE = 121, 12.0
# The penalty starts high, since it falls quickly where the data ask and rises only slowly.
_INITIAL_PENALTY, _MIN_PENALTY, _MAX_PENALTY = 1e5, 1e-2, 1e9
_ERROR_FACTOR = 1.12  # for the uncertainty of the penalty itself
_BASELINE_WEIGHT = 0.01  # as a datum, for each frequency


class FloorFit(NamedTuple):
    """ln floor and its standard error, ``[row, frequency]``."""

    log_floor: Tensor
    log_error: Tensor


class FloorSmoother:
    """Fits periodograms ``[row, frequency]`` whose first Fourier index is ``first_index``."""

    def __init__(self, periodogram: Tensor, baseline: Tensor, first_index: int) -> None:
        self.first_index = first_index
        count, device = periodogram.shape[-1], periodogram.device
        index = torch.arange(first_index, first_index + count, dtype=torch.float64, device=device)
        logarithmic = (index / first_index).log_() / math.log(float(index[-1]) / first_index)
        self._axis = logarithmic.lerp_(
            (index - first_index) / (count - 1), 1 - _LOGARITHMIC_FRACTION
        )
        knot_count = min(max(round(1.1 * math.sqrt(count)), _MIN_KNOTS), _MAX_KNOTS)
        group_edges = torch.linspace(
            0, 1, _GROUPS_PER_KNOT * knot_count + 1, device=device
        ).double()
        offsets = torch.searchsorted(self._axis, group_edges)
        offsets[-1] = count
        self._offsets = offsets.unique()
        self._centers = self._reduce_groups(self._axis[None], "mean")[0]
        self._basis = _build_cubic_basis(self._centers, knot_count)

        position = torch.linspace(0, 1, knot_count + 1, device=device).double()
        self._kernel = (1 - ((position[:, None] - position) / _PENALTY_RADIUS) ** 2).clamp(
            min=0
        ) ** 2
        self._penalty = periodogram.new_full((len(periodogram), len(position)), _INITIAL_PENALTY)

        self._ratio, self._log_baseline = periodogram / baseline, baseline.log()
        self._group_baseline = self._reduce_groups(self._log_baseline, "mean")
        self._curve = self._group_baseline

    def fit_floor(self, weights: Tensor, iteration_count: int) -> FloorFit:
        """Fit with ``weights``, each frequency's Fisher information. A later call resumes."""
        # Under lines, the baseline's bridge keeps the spline from wandering.
        prior = _BASELINE_WEIGHT * self._offsets.diff()
        information = self._reduce_groups(weights, "sum") + prior
        power = self._reduce_groups(weights * self._ratio, "sum") + prior
        gram = (self._basis.T * information[:, None]) @ self._basis
        for _ in range(iteration_count):
            score = power * (self._group_baseline - self._curve).exp() / information - 1
            # The damping keeps a step from overshooting where the curve is far below the data.
            target = self._curve + score.where(score < 3, 3 + torch.log1p((score - 3).abs()))
            penalty = pad(self._penalty.diag_embed(), (2, 2, 2, 2)).diff(n=2).diff(n=2, dim=-2)
            covariance = torch.cholesky_inverse(torch.linalg.cholesky_ex(gram + penalty).L)
            coefficients = (covariance @ ((information * target) @ self._basis)[..., None])[..., 0]
            self._curve = coefficients @ self._basis.T
            self._update_penalty(coefficients, covariance)
        variance = ((self._basis @ covariance) * self._basis).sum(-1)
        return self._blend_with_baseline(variance, information, power)

    def _update_penalty(self, coefficients: Tensor, covariance: Tensor) -> None:
        """Take one Fellner-Schall step: the local degrees of freedom over the local curvature."""
        variance = covariance.diff(n=2).diff(n=2, dim=-2).diagonal(dim1=-2, dim2=-1)
        freedom = (1 - self._penalty * variance).clamp(min=1e-6) @ self._kernel
        curvature = coefficients.diff(n=2).square() @ self._kernel
        self._penalty = (freedom / curvature).clamp(_MIN_PENALTY, _MAX_PENALTY)

    def _blend_with_baseline(
        self, variance: Tensor, information: Tensor, power: Tensor
    ) -> FloorFit:
        """Return to the baseline around the groups whose data the spline misses significantly."""
        ratio = power * (self._group_baseline - self._curve).exp()
        sums = torch.stack([ratio, information], 1)
        deviances = []
        for length in (1, 3, 9):
            observed, expected = (length * avg_pool1d(sums, length, 1, length // 2)).unbind(1)
            deviances.append(2 * (observed - expected - expected * (observed / expected).log()))
        # A ripple is missed by a little everywhere. The mean of n overlapping sums of three groups
        # has the variance 4.2/n, and the limit keeps a single feature from deciding it.
        excess = deviances[1].clamp(max=_MAX_RIPPLE_DEVIANCE)[:, None] - 1
        excess = avg_pool1d(pad(excess, (_RIPPLE_GROUPS // 2,) * 2), _RIPPLE_GROUPS, 1)[:, 0]
        deviances.append(excess.clamp_(min=0).square_() * (_RIPPLE_GROUPS / 4.2))
        deviance = torch.stack(deviances).amax(0)
        odds = max_pool1d(deviance[:, None] / _MISFIT_SIGMAS**2, 7, 1, 3)[:, 0] ** 6
        fraction = avg_pool1d((1 - 1 / (1 + odds))[:, None], 3, 1, 1, count_include_pad=False)[:, 0]
        variance = variance.lerp(variance.maximum(1 / information.clamp(min=4)), fraction)
        curve, fraction, variance = (
            self._interpolate_groups(values) for values in (self._curve, fraction, variance)
        )
        return FloorFit(
            curve.lerp_(self._log_baseline, fraction), variance.sqrt_().mul_(_ERROR_FACTOR)
        )

    def _interpolate_groups(self, values: Tensor) -> Tensor:
        return interpolate_linear(self._centers, values, self._axis)

    def _reduce_groups(self, values: Tensor, reduction: str) -> Tensor:
        offsets = self._offsets.expand(len(values), -1).contiguous()
        return torch.segment_reduce(values, reduction, offsets=offsets, axis=1, unsafe=True)


def _build_cubic_basis(x: Tensor, knot_count: int) -> Tensor:
    """Return the uniform cubic B-splines of ``knot_count`` intervals on [0, 1], ``[x, spline]``."""
    centers = torch.arange(-1, knot_count + 2, dtype=x.dtype, device=x.device)
    distance = (knot_count * x[:, None] - centers).abs()
    return ((2 - distance).clamp(min=0) ** 3 - 4 * (1 - distance).clamp(min=0) ** 3) / 6
