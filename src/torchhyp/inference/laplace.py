"""The Laplace approximation of each posterior, and evidence estimates that build on it."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..models.base import Model
from ..models.validation import validate_log_likelihood
from ..numerics.optimize import maximize, select_best_trial
from .target import Target, multiply_matrix_vector, sample_normal

_MAX_ITERATIONS = 100
_STEP_LENGTHS = (0.0, 2.0, 1.0, 0.5, 0.2, 0.05, 0.01, 0.001)
_MAX_GROWTH, _MAX_SHRINKAGE = 3.0, 100.0  # of a width, in one step


def fit_laplace(model: Model, start: Tensor | None = None) -> Target:
    """Return the posterior in coordinates in which it is nearly a standard normal."""
    start = (model.guess() if start is None else start).double()
    validate_log_likelihood(model.log_likelihood, start.expand(*model.batch_shape, -1))
    first = _find_mode(Target.from_center(model, start))
    # A reparameterization may depend on its center, as that of a periodic angle does.
    recentered = Target.from_center(model, first.constrain(first.loc)[0])
    return _find_mode(replace(recentered, factor=first.factor))


class _NewtonState(NamedTuple):
    loc: Tensor
    factor: Tensor
    stall_count: Tensor  # consecutive iterations with a negligible increase


def _find_mode(target: Target) -> Target:
    """Run Newton's method, with the curvature from gradients one posterior width apart.

    This needs no second derivatives, tolerates non-smooth densities, and adapts to any scale.
    """
    loc = target.loc
    eye = torch.eye(loc.shape[-1], dtype=loc.dtype, device=loc.device)
    probes = torch.cat([0 * eye[:1], eye, -eye])[:, None].expand(-1, len(loc), -1)
    step_lengths = loc.new_tensor(_STEP_LENGTHS)[:, None, None]

    def take_step(state: _NewtonState, is_active: Tensor) -> tuple[_NewtonState, Tensor]:
        current = replace(target, loc=state.loc, factor=state.factor)
        chunks = [
            current.evaluate_with_gradient(probes[chunk])
            for chunk in current.get_chunks(len(probes))
        ]
        log_probs, gradients = (torch.cat(side) for side in zip(*chunks, strict=True))
        forward, backward = gradients[1:].chunk(2)
        curvature = ((backward - forward) / 2).transpose(0, 1)
        is_finite = (log_probs.sum(0) + curvature.sum((1, 2))).isfinite()
        curvature = (curvature + curvature.mT).where(is_finite[:, None, None], 200 * eye) / 2
        values, vectors = torch.linalg.eigh(curvature)
        values = values.abs().clamp(min=_MAX_GROWTH**-2)

        direction = multiply_matrix_vector(
            vectors, multiply_matrix_vector(vectors.mT, gradients[0]) / values
        ).nan_to_num(0, 0, 0)
        steps = step_lengths * direction
        trial_log_probs = current.evaluate_in_chunks(steps)
        maximum, step = select_best_trial(trial_log_probs, steps)
        # A probe may lie where the density decreases steeply, so damp small changes of width.
        change = (-values.log() / 2).clamp(min=-math.log(_MAX_SHRINKAGE))
        change = change.where(change.abs() > math.log(2), change / 2)
        updated = current.apply_affine(step, vectors * change.exp()[:, None] @ vectors.mT)
        # At the mode, an element gets a limited number of steps for its widths to converge.
        stall_count = (state.stall_count + 1).where(maximum - trial_log_probs[0] < 0.1, 0)
        has_widths = (change.abs().amax(-1) < 0.15) | (stall_count > 20)
        is_converged = (stall_count > 0) & has_widths
        return _NewtonState(updated.loc, updated.factor, stall_count), ~is_converged

    initial = _NewtonState(loc, target.factor, torch.zeros_like(loc[:, 0]))
    final = maximize(take_step, initial, target.model.is_usable.flatten(), _MAX_ITERATIONS)
    return replace(target, loc=final.loc, factor=final.factor)


def estimate_evidence_by_bridge(target: Target, x: Tensor, generator: torch.Generator) -> Tensor:
    """Bridge (Meng and Wong) from posterior draws ``x[draw, element, P]`` to a normal."""
    posterior_log_weights = _compute_log_weights(target, x)
    normal_log_weights = _compute_log_weights(target, sample_normal(x.shape, x, generator))
    estimate = posterior_log_weights.median(0).values
    for _ in range(8):
        numerator, denominator = (
            (normal_log_weights - estimate).sigmoid_(),
            (estimate - posterior_log_weights).sigmoid_(),
        )
        estimate = estimate + (numerator.sum(0).clamp(min=1e-3) / denominator.sum(0)).log()
    return estimate


def estimate_evidence_by_importance(
    target: Target, draws: int, generator: torch.Generator
) -> Tensor:
    """Return the log mean importance weight of draws from a standard normal."""
    x = sample_normal((draws, *target.loc.shape), target.loc, generator)
    return _compute_log_weights(target, x).logsumexp(0) - math.log(draws)


def _compute_log_weights(target: Target, x: Tensor) -> Tensor:
    return (
        target.evaluate_in_chunks(x)
        + (torch.linalg.vecdot(x, x) + x.shape[-1] * math.log(2 * math.pi)) / 2
    )
