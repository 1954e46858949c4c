"""A signal's log posterior at fixed noise, and its batched Levenberg–Marquardt maximization."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...numerics.optimize import maximize, select_best_trial
from ...tensors import iter_chunks
from .likelihood import SignalLikelihood
from .support import WaveformSupport
from .waveform import Waveform

_DAMPING_FACTORS = (0.02, 1.0, 50.0)  # tried in parallel, relative to the last accepted damping
_MIN_DAMPING, _INITIAL_DAMPING, _MAX_DAMPING = 1e-9, 1e-4, 1e3
_MAX_STEP_LENGTH = 1.5  # in units of the prior scale


class QuadraticApproximation(NamedTuple):
    """The log density, gradient and Fisher matrix at some points, in units of the prior scale."""

    log_density: Tensor
    gradient: Tensor
    curvature: Tensor


class _OptimizerState(NamedTuple):
    u: Tensor
    damping: Tensor
    log_density: Tensor
    curvature: Tensor


@dataclass(frozen=True)
class SignalObjective:
    """The log density of the unconstrained coordinates ``u[point, *batch, P]``.

    Attributes:
        point_log_prob: The log density of each point's whitened power.
        prior_scale: The prior's width in each coordinate, which is the unit of length.
    """

    likelihood: SignalLikelihood
    waveform: Waveform
    point_log_prob: Callable[[Tensor], Tensor]
    support: WaveformSupport
    prior_scale: Tensor

    def compute_log_density(self, u: Tensor) -> Tensor:
        """Return the log density for any leading axes of ``u``, with −∞ in place of NaN."""
        z, log_prior = self._constrain_with_prior(u)
        rows = z.reshape(-1, *self.likelihood.batch_shape, z.shape[-1])
        powers = (self._compute_power(rows[chunk]) for chunk in self._split_rows(len(rows)))
        log_likelihood = torch.cat([self._sum_log_prob(r) for r in powers]).view_as(log_prior)
        return (log_likelihood + log_prior).nan_to_num(-math.inf, -math.inf)

    def approximate_quadratic(self, u: Tensor) -> QuadraticApproximation:
        """Differentiate the waveform by finite differences, which cost less than reverse mode."""
        parameter_count, step = u.shape[-1], self.waveform.precision**0.38
        identity = torch.eye(parameter_count, dtype=u.dtype, device=u.device)
        offsets = torch.cat([0 * identity[:1], step * identity])
        offsets = offsets.view(-1, *[1] * (u.ndim - 1), parameter_count)
        z, log_prior = self._constrain_with_prior(u + offsets * self.prior_scale)
        chunks = self._split_rows(len(u), parameter_count + 1)
        parts = [self._linearize_waveform(z[:, chunk]) for chunk in chunks]
        log_likelihood, score, fisher = (torch.cat(column) for column in zip(*parts, strict=True))
        gradient = (score + (log_prior[1:] - log_prior[0]).movedim(0, -1)) / step
        return QuadraticApproximation(
            (log_likelihood + log_prior[0]).nan_to_num(-math.inf, -math.inf),
            gradient.nan_to_num(0, 0, 0),
            (fisher / step**2).nan_to_num(0, 0, 0) + identity,
        )

    def maximize_log_density(
        self, u: Tensor, max_iterations: int, free_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Run Levenberg–Marquardt from ``u``, in the coordinates that ``free_mask`` selects.

        Returns:
            The last u, its log density, and the curvature before the last step.
        """
        damping = torch.full_like(u[..., 0], _INITIAL_DAMPING)
        # A step reads only u and the damping; it overwrites the other two fields.
        state = _OptimizerState(u, damping, u.new_empty(0), u.new_empty(0))
        state = maximize(
            lambda state, _: self._take_step(state.u, state.damping, free_mask),
            state,
            torch.ones_like(damping, dtype=torch.bool),
            max_iterations,
            finished="continue",
        )
        return state.u, state.log_density, state.curvature

    def compute_weights(self, r: Tensor) -> Tensor:
        """Return each point's least-squares weight: −2·∂(ln L)/∂r, in the data's units."""
        with torch.enable_grad():
            r = r.detach().requires_grad_()
            (slope,) = torch.autograd.grad(self._sum_log_prob(r).sum(), r)
        return -2 * slope * self.likelihood.power_factors

    def _take_step(
        self, u: Tensor, damping: Tensor, free_mask: Tensor | None
    ) -> tuple[_OptimizerState, Tensor]:
        """Return the state after the best of the damped steps, and which points need another."""
        log_density, gradient, curvature = self.approximate_quadratic(u)
        gradient = gradient if free_mask is None else gradient * free_mask
        dampings = damping * u.new_tensor(_DAMPING_FACTORS).view(-1, *[1] * damping.ndim)
        masked = mask_curvature(curvature, free_mask)
        damped = masked + (masked.diagonal(0, -2, -1) * dampings[..., None]).diag_embed()
        steps = torch.linalg.solve_ex(damped, gradient[None, ..., None]).result[..., 0]
        steps = steps / (steps.abs().amax(-1, keepdim=True) / _MAX_STEP_LENGTH).clamp(min=1)
        trials = u + steps.nan_to_num(0, 0, 0) * self.prior_scale
        values = self.compute_log_density(trials)
        best_value, best_u, best_damping = select_best_trial(values, trials, dampings)

        increase = (best_value - log_density).nan_to_num(0)
        is_accepted = increase > 0
        u = best_u.where(is_accepted[..., None], u)
        damping = best_damping.where(is_accepted, 1e3 * damping).clamp(_MIN_DAMPING, _MAX_DAMPING)
        predicted_increase = torch.linalg.vecdot(steps[0], gradient)
        needs_retry = ~is_accepted & (predicted_increase > 0.1) & (damping < _MAX_DAMPING)
        state = _OptimizerState(u, damping, log_density.maximum(best_value), curvature)
        return state, (increase > 0.01) | needs_retry

    def _split_rows(self, row_count: int, templates_per_row: int = 1) -> list[slice]:
        data = self.likelihood.data
        return list(iter_chunks(row_count, 2 * templates_per_row * data.numel(), data.device))

    def _constrain_with_prior(self, u: Tensor) -> tuple[Tensor, Tensor]:
        z, log_jacobian = self.support.constrain(u)
        return z, self.waveform.log_prior(z) + log_jacobian

    def _compute_power(self, z: Tensor) -> Tensor:
        return self.likelihood.compute_power(self.likelihood.compute_residual(self.waveform(z)))

    def _sum_log_prob(self, r: Tensor) -> Tensor:
        return self.likelihood.sum_points(self.point_log_prob(r))

    def _linearize_waveform(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        templates = self.likelihood.transform_template(self.waveform(z))
        residual = self.likelihood.data - templates[0]
        r = self.likelihood.compute_power(residual)
        columns = templates - templates[0]
        columns[0] = residual
        columns = torch.view_as_real(columns).mul_(self.compute_weights(r).sqrt()[..., None])
        columns = columns.flatten(-3).movedim(0, -2)
        products = columns @ columns.mT
        return self._sum_log_prob(r), products[..., 0, 1:], products[..., 1:, 1:]


def mask_curvature(curvature: Tensor, free_mask: Tensor | None) -> Tensor:
    """Return ``curvature`` with the identity in the rows and columns of fixed coordinates."""
    if free_mask is None:
        return curvature
    return curvature.where(free_mask[:, None] & free_mask, (~free_mask).diag_embed().to(curvature))
