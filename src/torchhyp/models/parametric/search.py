"""The global search for the mode of a PSD's parameters, by Levenberg–Marquardt from many starts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution

from ...numerics.optimize import maximize, select_best_trial
from ...tensors import iter_chunks
from ..parameters import SiteParameters
from ..prior_sampling import sample_priors
from ..reparameterization import SupportReparameterization

_PRIOR_DRAW_COUNT = 256
_RESTART_CANDIDATE_COUNT, _MAX_RESTARTS, _MAX_ITERATIONS = 128, 5, 60
_PARAMETER_STEP, _LOG_PSD_STEP = 1e-6, 3e-3  # of the finite differences
_TRUST_RADII = (math.inf, 2.0, 0.4, 0.04)  # in standard deviations of the prior
_MIN_INCREASE, _MIN_RESTART_INCREASE = 0.05, 1.0  # of the log density


class PriorCoordinates:
    """Unconstrained coordinates u in which each prior has about the median 0 and the width 1.

    Attributes:
        draws: Fixed draws of u from the priors, ``[draw, *batch or 1, P]``.
    """

    def __init__(
        self,
        priors: Mapping[str, Distribution],
        batch_rank: int,
        device: torch.device,
        center: Tensor | None = None,
    ) -> None:
        self.priors, self.layout = priors, SiteParameters.from_priors(priors)
        theta = self.layout.join(sample_priors(priors, _PRIOR_DRAW_COUNT, batch_rank, device))
        center = theta.median(0).values if center is None else center
        self._support = SupportReparameterization(priors, center)
        unscaled = self._support.unconstrain(theta)
        self._median = unscaled.median(0).values
        self._width = (unscaled - self._median).abs().median(0).values / 0.6745
        self.draws = (unscaled - self._median) / self._width
        self.flat_tail_indices = range(unscaled.shape[-1])

    def constrain(self, u: Tensor) -> tuple[Tensor, Tensor]:
        theta, log_jacobian = self._support.constrain(self._median.addcmul(u, self._width))
        return theta, log_jacobian + self._width.log().sum(-1)

    def unconstrain(self, theta: Tensor) -> Tensor:
        return (self._support.unconstrain(theta) - self._median) / self._width

    def compute_log_prior(self, theta: Tensor) -> Tensor:
        terms = [self.priors[name].log_prob(x) for name, x in self.layout.split(theta).items()]
        return sum(terms[1:], terms[0])


class _SearchState(NamedTuple):
    u: Tensor
    log_density: Tensor


class _Linearization(NamedTuple):
    log_psd: Tensor  # [..., channel · cell]
    jacobian: Tensor  # of log_psd, [..., channel · cell, P]
    weights: Tensor  # the curvature of the terms in log_psd
    gradient: Tensor
    precision: Tensor


@dataclass(frozen=True)
class SpectrumObjective:
    """The log density of u, for a likelihood that is a sum over cells.

    Attributes:
        compute_log_psd: Maps ``theta[..., *batch, P]`` to ``[..., *batch, channel or 1, cell]``.
        compute_terms: Maps that to the terms of ln L, ``[..., *batch, channel, cell]``.
        size: The number of terms in one evaluation of the whole batch.
        start_count: The number of starts that are optimized together.
    """

    coordinates: PriorCoordinates
    compute_log_psd: Callable[[Tensor], Tensor]
    compute_terms: Callable[[Tensor], Tensor]
    size: int
    start_count: int

    def search_globally(self, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """Return the best u ``[*batch, P]`` found from ``candidates``, and its log density.

        A component far below the data has no gradient, so each restart redraws some parameters.
        """
        draws = self.coordinates.draws[:_RESTART_CANDIDATE_COUNT]
        generator, size = torch.Generator().manual_seed(0), draws.shape[-1]
        best = self._optimize_candidates(candidates)
        for _ in range(_MAX_RESTARTS):
            priority = torch.rand(len(draws), size, generator=generator, device="cpu")
            is_redrawn = (priority < 1 / size) | (priority == priority.amin(-1, keepdim=True))
            is_redrawn = is_redrawn.to(draws.device).view(-1, *[1] * (draws.ndim - 2), size)
            restart = self._optimize_candidates(draws.where(is_redrawn, best.u))
            increase = restart.log_density - best.log_density
            values, u = (torch.stack(pair) for pair in zip(best[::-1], restart[::-1], strict=True))
            best = _SearchState(*select_best_trial(values, u)[::-1])
            if not (increase > _MIN_RESTART_INCREASE).any():
                break
        return best

    def maximize_locally(self, u: Tensor) -> _SearchState:
        state = _SearchState(u, self._evaluate(u)[0])
        return maximize(self._take_step, state, state.log_density.isfinite(), _MAX_ITERATIONS)

    def compute_covariance_factor(self, u: Tensor) -> Tensor:
        """Return the symmetric square root of the Gauss–Newton covariance at ``u``."""
        values, vectors = torch.linalg.eigh(self._linearize(u).precision)
        return vectors * values.clamp(min=1).rsqrt()[..., None, :] @ vectors.mT

    def _optimize_candidates(self, candidates: Tensor) -> _SearchState:
        """Optimize the ``candidates[candidate, *batch or 1, P]`` of highest likelihood."""
        chunks = []
        for chunk in iter_chunks(len(candidates), self.size, candidates.device):
            log_psd = self.compute_log_psd(self.coordinates.constrain(candidates[chunk])[0])
            chunks.append(self.compute_terms(log_psd).sum((-2, -1)))
        values = torch.cat(chunks).nan_to_num(-math.inf, -math.inf)
        indices = values.topk(min(self.start_count, len(values)), 0).indices
        u, log_density = self.maximize_locally(candidates.take_along_dim(indices[..., None], 0))
        return _SearchState(*select_best_trial(log_density, u)[::-1])

    def _evaluate_components(self, u: Tensor) -> tuple[Tensor, Tensor]:
        theta, log_jacobian = self.coordinates.constrain(u)
        return self.coordinates.compute_log_prior(theta) + log_jacobian, self.compute_log_psd(theta)

    def _evaluate(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log density, with −inf for NaN, and ln PSD ``[..., channel · cell]``."""
        log_prior, log_psd = self._evaluate_components(u)
        terms = self.compute_terms(log_psd)
        log_density = (log_prior + terms.sum((-2, -1))).nan_to_num(-math.inf, -math.inf, -math.inf)
        return log_density, log_psd.expand_as(terms).flatten(-2)

    def _linearize(self, u: Tensor) -> _Linearization:
        eye = torch.eye(u.shape[-1], dtype=u.dtype, device=u.device)
        offsets = torch.cat([0 * eye[:1], _PARAMETER_STEP * eye])
        log_prior, log_psd = self._evaluate_components(u + _lead_axes(offsets, u.ndim))
        shifts = u.new_tensor([-_LOG_PSD_STEP, 0, _LOG_PSD_STEP]).view(-1, *[1] * (u.ndim + 1))
        terms = self.compute_terms(log_psd[0] + shifts)
        log_psd = log_psd.expand(-1, *terms.shape[1:]).flatten(-2)
        below, center, above = terms.flatten(-2)
        jacobian = ((log_psd[1:] - log_psd[0]) / _PARAMETER_STEP).nan_to_num(0, 0, 0).movedim(0, -1)
        score = ((above - below) / (2 * _LOG_PSD_STEP)).nan_to_num(0, 0, 0)
        weights = ((2 * center - above - below) / _LOG_PSD_STEP**2).nan_to_num(0, 0, 0).clamp(min=0)
        prior_gradient = ((log_prior[1:] - log_prior[0]) / _PARAMETER_STEP).nan_to_num(0, 0, 0)
        gradient = (score[..., None, :] @ jacobian)[..., 0, :] + prior_gradient.movedim(0, -1)
        precision = (jacobian.mT @ (weights[..., None] * jacobian)).nan_to_num(0, 0, 0) + eye
        return _Linearization(log_psd[0], jacobian, weights, gradient, precision)

    def _take_step(self, state: _SearchState, is_active: Tensor) -> tuple[_SearchState, Tensor]:
        linear = self._linearize(state.u)
        values, vectors = torch.linalg.eigh(linear.precision)
        radii = _lead_axes(state.u.new_tensor(_TRUST_RADII)[:, None], state.u.ndim)
        damped = values.clamp(min=1) + linear.gradient.norm(dim=-1, keepdim=True) / radii

        def solve_damped(vector: Tensor) -> Tensor:
            return _multiply_rows(_multiply_rows(vector, vectors) / damped, vectors.mT)

        steps = solve_damped(linear.gradient.expand_as(damped))
        log_density, log_psd = self._evaluate(state.u + steps)
        # A second step cancels the curvature of ln PSD along the first, to follow curved ridges.
        curvature = log_psd - linear.log_psd - _multiply_rows(steps, linear.jacobian.mT)
        force = _multiply_rows((curvature * linear.weights).nan_to_num(0, 0, 0), linear.jacobian)
        corrected = state.u + steps - solve_damped(force)
        maximum, u = select_best_trial(
            torch.cat([state.log_density[None], log_density, self._evaluate(corrected)[0]]),
            torch.cat([state.u[None], state.u + steps, corrected]),
        )
        return _SearchState(u, maximum), maximum - state.log_density > _MIN_INCREASE


def _lead_axes(rows: Tensor, ndim: int) -> Tensor:
    """View ``rows[row, P]`` so that ``row`` precedes the axes of a tensor with ``ndim`` axes."""
    return rows.view(len(rows), *[1] * (ndim - 1), -1)


def _multiply_rows(rows: Tensor, matrix: Tensor) -> Tensor:
    """Return ``rows[trial, ..., :] @ matrix[...]``."""
    return (rows.movedim(0, -2) @ matrix).movedim(-2, 0)
