"""Trust-region Newton maximization of a batch of small functions with box constraints."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..numerics.optimize import maximize, select_state

type Objective = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
"""``(points[B, P], batch_indices[B]) -> (values, gradients, hessians)``."""

_MAX_ITERATIONS = 150
_MAX_RADIUS = 4.0


class _Evaluation(NamedTuple):
    point: Tensor
    value: Tensor
    gradient: Tensor
    hessian: Tensor


class _State(NamedTuple):
    point: Tensor
    value: Tensor
    gradient: Tensor
    hessian: Tensor
    batch_index: Tensor
    radius: Tensor
    step: Tensor
    predicted_increase: Tensor


def maximize_in_box(
    objective: Objective, start: Tensor, low: Tensor, high: Tensor, tolerance: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the maximizers in [``low``, ``high``], their values and the convergence flags.

    An element has converged when the predicted increase of its step is at most ``tolerance``.
    """

    def propose_step(current: _Evaluation, batch_index: Tensor, radius: Tensor) -> _State:
        point, _, gradient, hessian = current
        is_blocked = ((point <= low) & (gradient <= 0)) | ((point >= high) & (gradient >= 0))
        step = _compute_step(gradient, hessian, ~is_blocked, radius)
        return _State(*current, batch_index, radius, *step)

    def run_iteration(state: _State, _: Tensor) -> tuple[_State, Tensor]:
        point = (state.point + state.step).clamp(low, high)
        trial = _Evaluation(point, *objective(point, state.batch_index))
        is_accepted = (trial.value > state.value) & trial.hessian.sum((1, 2)).isfinite()
        is_sufficient = is_accepted & (trial.value - state.value > state.predicted_increase / 4)
        step_length = state.step.norm(dim=1).minimum(state.radius)
        radius = torch.where(is_sufficient, state.radius.maximum(2 * step_length), step_length / 3)
        current = select_state(is_accepted, trial, _Evaluation(*state[:4]))
        state = propose_step(current, state.batch_index, radius.clamp(max=_MAX_RADIUS))
        return state, state.predicted_increase > tolerance

    batch_index = torch.arange(len(start), device=start.device)
    initial = _Evaluation(start, *objective(start, batch_index))
    state = propose_step(initial, batch_index, torch.ones_like(initial.value))
    is_active = state.predicted_increase > tolerance
    state = maximize(run_iteration, state, is_active, _MAX_ITERATIONS, finished="drop")

    # A short final step needs no evaluation, and doubles the number of correct digits.
    converged = state.predicted_increase <= tolerance
    is_refined = converged & (state.step.norm(dim=1) < (state.radius / 10).clamp(max=0.01))
    point = (state.point + state.step).clamp(low, high).where(is_refined[:, None], state.point)
    return point, state.value + state.predicted_increase.where(is_refined, 0), converged


def _compute_step(
    gradient: Tensor, hessian: Tensor, is_free: Tensor, radius: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the Newton step, clipped to ``radius`` per eigenvector, and its predicted increase."""
    fixed_diagonal = torch.diag_embed((~is_free).to(hessian))
    curvature, eigenvectors = torch.linalg.eigh(
        (fixed_diagonal - hessian * is_free[:, None] * is_free[..., None]).nan_to_num()
    )
    slope = ((gradient * is_free)[:, None] @ eigenvectors)[:, 0]
    step = (slope / curvature.abs().clamp(min=1e-300)).clamp(-radius[:, None], radius[:, None])
    predicted_increase = (step * (slope - curvature.abs() * step / 2)).sum(1)
    return (eigenvectors @ step[..., None])[..., 0] * is_free, predicted_increase
