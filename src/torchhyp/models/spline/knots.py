"""Knot placement: uniform in ln f, or selected by the evidence."""

import itertools
import math
import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError, build_parameter_error, validate_count
from ...numerics.optimize import maximize, select_best_trial
from ...tensors import as_float64
from ..noise.families import LikelihoodFamily
from ..noise.kernel_sum import BinLikelihood
from ..priors import RandomWalkPrior
from .akima import Akima
from .cells import CellSummaries, SplineData

_MAX_KNOTS = 96  # before the last halving
_MIN_POINTS, _MIN_CELLS = 16, 4  # between two knots
_MAX_WIDTH_RATIO = 2.1  # of adjacent intervals, after a knot is removed
_FLATNESS_THRESHOLD = 10.0  # the variation over an interval, in standard deviations of its mean
_MAX_ITERATIONS = 60
_STEP_LENGTHS = (0.0, 1.0, 0.5, 0.2, 0.05, 3.0)
_SHAPE_STEPS = (0.0, *(sign * 0.003 * 3**power for power in range(9) for sign in (1, -1)))


def validate_knots(knots: Any, name: str, device: torch.device) -> Tensor:
    positions = as_float64(knots, name, device)
    increasing = positions.ndim == 1 and len(positions) > 1 and (positions.diff() > 0).all()
    if not (increasing and positions[0] > 0 and positions[-1].isfinite()):
        requirement = "a count, or two or more increasing frequencies above 0 Hz"
        raise build_parameter_error(name, positions.tolist(), requirement)
    return positions


def build_uniform_knots(points: SplineData, count: numbers.Integral, name: str) -> Tensor:
    """Return `count` knots uniform in ln f, spaced wider where points are sparse."""
    x, intervals = points.frequencies, int(count) - 1
    validate_count(count, name, 2, 1000)
    min_points, knots = max(1, min(_MIN_POINTS, len(x) // (2 * intervals))), [x[0]]
    for remaining in range(intervals, 1, -1):
        offset = int(torch.searchsorted(x, knots[-1], right=True))
        uniform_knot = knots[-1] * (x[-1] / knots[-1]) ** (1 / remaining)
        knots.append(uniform_knot.maximum(x[min(offset + min_points - 1, len(x) - 1)]))
    positions = torch.stack([*knots, x[-1]])
    if not (positions.diff() > 0).all():
        raise InputError(
            f"there are too few different frequencies for {name}={count}", parameters=(name,)
        )
    return positions


@dataclass(frozen=True)
class SplineFit:
    """The maximum a posteriori spline for fixed knots.

    Attributes:
        knots: In Hz.
        a, y: The scale at each knot and the shape about each knot of xi, ``[series, knot]``.
        log_evidence: By Laplace's approximation, under the default prior, up to a constant.
        score, information: The slope and curvature of each cell's ln L, ``[series, cell]``.
    """

    knots: Tensor
    a: Tensor
    y: Tensor
    log_evidence: Tensor
    score: Tensor
    information: Tensor


class _FitState(NamedTuple):
    a: Tensor
    y: Tensor
    log_density: Tensor


class KnotSelector:
    """Gauss–Newton spline fits to one set of cells, and knot selection by their evidence.

    Each cell takes the shape of the nearest of ``xi_knots``, so that heavy tails in one part of
    the band are not mistaken for structure there.
    """

    def __init__(
        self, family: LikelihoodFamily, cells: CellSummaries, xi_knots: Tensor, interpolation: str
    ) -> None:
        self._groups = cells.assign_to_knots(xi_knots)
        self._family, self._cells, self._interpolation = family, cells, interpolation
        summary = cells.summary
        self._likelihood, self._batch_shape = (
            BinLikelihood(family, summary),
            summary.count.shape[:-1],
        )
        self._count = summary.count.reshape(-1, len(cells.centers))
        means = (summary.mean / family.dof).view_as(self._count)
        self._log_means = means.log().where((self._count > 0) & (means != 0), math.inf)
        self._usable = self._log_means.isfinite().any(-1) & ~self._log_means.isnan().any(-1)

    def fit_spline(self, knots: Tensor, initial_fit: SplineFit | None = None) -> SplineFit:
        spline = Akima(knots.log(), self._cells.centers, self._interpolation)
        if initial_fit is None:
            a, y = self._estimate_initial_scale(knots), torch.zeros_like(self._count @ self._groups)
        else:
            a, y = (
                Akima(initial_fit.knots.log(), knots.log(), self._interpolation)(initial_fit.a),
                initial_fit.y,
            )
        # The prior's curvature regularizes a knot without data.
        differences = torch.eye(len(knots), dtype=a.dtype, device=a.device).diff(dim=0)
        prior_precision = differences.T @ differences + 1e-9 * torch.eye(
            len(knots), dtype=a.dtype, device=a.device
        )
        prior, step_lengths = RandomWalkPrior(a), a.new_tensor(_STEP_LENGTHS)[:, None, None]
        jacobian = score = information = a  # replaced by each step

        def take_step(state: _FitState, is_active: Tensor) -> tuple[_FitState, Tensor]:
            nonlocal jacobian, score, information
            a, y, log_density = state
            curve, jacobian = spline(a), spline.compute_jacobian(a)
            y = self._improve_shape(curve, y).where(is_active[:, None], y)
            score, information = self._compute_derivatives(curve, y)
            # Far from the fit the curvature vanishes, and the score bounds the step instead.
            bounded = jacobian * information.maximum(score.abs())[:, None] @ jacobian.mT
            gradient = jacobian @ score[..., None] - (a.diff().tanh() @ differences)[..., None]
            trials = (
                a
                + step_lengths
                * torch.linalg.solve_ex(bounded + prior_precision, gradient)[0][..., 0]
            )
            log_densities = self._log_likelihood(spline(trials), y).sum(-1) + prior.log_prob(trials)
            maximum, a = select_best_trial(log_densities.nan_to_num(-math.inf), trials)
            return _FitState(a, y, maximum), maximum > log_density + 0.1

        initial = _FitState(a, y, torch.full_like(a[:, 0], -math.inf))
        a, y, log_density = maximize(take_step, initial, self._usable, _MAX_ITERATIONS)
        curvature = jacobian * information[:, None] @ jacobian.mT + prior_precision
        volume = len(knots) * math.log(2 * math.pi) - torch.linalg.slogdet(curvature).logabsdet
        a = a.where(self._usable[:, None], math.nan)
        return SplineFit(knots, a, y, log_density + volume / 2, score, information)

    def select_knots(self) -> SplineFit:
        """Split poorly fitted intervals, then remove each knot that lowers the evidence.

        The evidence accepts a misfit about as large as the noise, and 90% bands on its knots hold
        the truth only 70% of the time. So, last of all, halve each interval that is not flat.
        """
        edges = self._cells.edges
        knot_indices = [0, len(edges) - 1]
        spline_fit = self.fit_spline(edges[knot_indices])
        while self._usable.any() and (new_indices := self._find_splits(knot_indices, spline_fit)):
            knot_indices = sorted(knot_indices + new_indices)
            spline_fit = self.fit_spline(edges[knot_indices], spline_fit)
        for index in knot_indices[1:-1]:
            reduced_indices, gap = (
                [other for other in knot_indices if other != index],
                knot_indices.index(index) - 1,
            )
            # A long interval inherits the slope of a short neighbour, which distorts it.
            widths = np.diff(reduced_indices)
            if widths[gap] <= _MAX_WIDTH_RATIO * widths[max(gap - 1, 0) : gap + 2].min():
                reduced_fit = self.fit_spline(edges[reduced_indices], spline_fit)
                if self._pool_log_ratios(spline_fit.log_evidence - reduced_fit.log_evidence) < 0:
                    knot_indices, spline_fit = reduced_indices, reduced_fit
        return self.fit_spline(
            edges[sorted(knot_indices + self._find_bisections(knot_indices, spline_fit))],
            spline_fit,
        )

    def _find_bisections(self, knot_indices: list[int], spline_fit: SplineFit) -> list[int]:
        """Return the midpoints of the intervals over which the curve varies significantly."""
        curve = Akima(spline_fit.knots.log(), self._cells.centers, self._interpolation)(
            spline_fit.a
        )
        midpoints = []
        for start, stop in itertools.pairwise(knot_indices):
            low, high = curve[:, start:stop].aminmax(dim=-1)
            variation = (high - low) * spline_fit.information[:, start:stop].sum(-1).sqrt()
            if stop - start >= 2 * _MIN_CELLS and variation.nanmean() > _FLATNESS_THRESHOLD:
                midpoints.append((start + stop) // 2)
        return midpoints

    def _find_splits(self, knot_indices: list[int], spline_fit: SplineFit) -> list[int]:
        """Return the midpoints of the intervals with the worst fit."""
        sums = torch.nn.functional.pad(
            torch.stack([spline_fit.score, spline_fit.information]), (1, 0)
        ).cumsum(-1)
        starts, stops = np.array(knot_indices[:-1]), np.array(knot_indices[1:])
        gains = []
        for blocks in (2, 4, 16):
            # The likelihood gain of a free offset per block, minus its approximate prior penalty.
            cuts = np.linspace(starts, stops, blocks + 1, axis=-1).round().astype(int)
            score, information = sums[..., torch.tensor(cuts, device=sums.device)].diff()
            gain = (score.square() / (2 * information + 1)).sum(-1) - blocks / 2
            gains.append(self._pool_log_ratios(gain - math.sqrt(2 * blocks)))
        gain = torch.stack(gains).amax(0).cpu().numpy() * (stops - starts >= 2 * _MIN_CELLS)
        selected = [i for i in np.argsort(-gain) if gain[i] > max(0, gain.max() / 30)]
        return [int(starts[i] + stops[i]) // 2 for i in selected[: _MAX_KNOTS - len(knot_indices)]]

    def _pool_log_ratios(self, log_ratio: Tensor) -> Tensor:
        """Return the log mean Bayes factor, so that one series can add a knot for the batch."""
        usable = log_ratio[self._usable].nan_to_num(-math.inf)
        return usable.logsumexp(0) - math.log(len(usable))

    def _estimate_initial_scale(self, knots: Tensor) -> Tensor:
        """Return a distance-weighted mean of the cells' log means at each knot."""
        distance = (self._cells.centers[:, None] - knots.log()).abs()
        is_finite = self._log_means.isfinite()
        weights = (distance + 0.01 * distance.mean()) ** -4
        return (self._log_means.where(is_finite, 0) @ weights) / (is_finite.to(weights) @ weights)

    def _log_likelihood(self, a: Tensor, y: Tensor) -> Tensor:
        """Return the log likelihood of each cell, with the batch flattened."""
        y = y @ self._groups.T if y.shape[-1] > 1 else y
        a, y = (x.reshape(*x.shape[:-2], *self._batch_shape, -1) for x in (a, y))
        values = self._likelihood(a, y)
        return values.view(*values.shape[: -1 - len(self._batch_shape)], *self._count.shape)

    def _improve_shape(self, a: Tensor, y: Tensor) -> Tensor:
        if self._family.shape_name is None:
            return y
        limits = (math.log(10) * end for end in self._family.log10_shape_range)
        trials = (y + y.new_tensor(_SHAPE_STEPS)[:, None, None]).clamp(*limits)
        best = (self._log_likelihood(a, trials) @ self._groups).argmax(0, keepdim=True)
        return trials.gather(0, best)[0]

    def _compute_derivatives(
        self, a: Tensor, y: Tensor, step: float = 0.01
    ) -> tuple[Tensor, Tensor]:
        below, at, above = self._log_likelihood(torch.stack([a - step, a, a + step]), y)
        return (above - below) / (2 * step), ((2 * at - above - below) / step**2).clamp(min=0)
