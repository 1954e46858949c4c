"""Maximization of a batch of independent functions: the iteration and the selection of trials."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

type StepRule[State] = Callable[[State, Tensor], tuple[State, Tensor]]
"""``(state, is_active) -> (next_state, needs_another_step)``, with masks of the batch shape."""


def maximize[State: tuple[Any, ...]](
    step_rule: StepRule[State],
    state: State,
    is_active: Tensor,
    max_iterations: int,
    *,
    finished: Literal["freeze", "drop", "continue"] = "freeze",
) -> State:
    """Apply `step_rule` until no batch element needs another step, and return the last state.

    Args:
        step_rule: Runs one iteration: it computes the curvature, and takes or rejects a step.
        state: A named tuple of tensors whose leading axes are the batch axes.
        is_active: Which batch elements need a first step.
        max_iterations: The maximum number of calls of `step_rule`.
        finished: The treatment of an element that needs no further step. ``"freeze"`` keeps its
            state constant. ``"drop"`` also removes it from the arguments of `step_rule`, which
            requires a single batch axis. ``"continue"`` updates it until all have finished.
    """
    if finished == "drop":
        return _maximize_active_rows(step_rule, state, is_active, max_iterations)
    for _ in range(max_iterations):
        next_state, needs_step = step_rule(state, is_active)
        if finished == "freeze":
            next_state = select_state(is_active, next_state, state)
            needs_step = needs_step & is_active
        state, is_active = next_state, needs_step
        if not is_active.any():
            break
    return state


def select_state[State: tuple[Any, ...]](mask: Tensor, if_true: State, if_false: State) -> State:
    """Apply `torch.where` to each field of two named tuples; `mask` spans their leading axes."""
    fields = (
        first.where(_append_axes(mask, first.ndim), second)
        for first, second in zip(if_true, if_false, strict=True)
    )
    return type(if_true)(*fields)


def select_best_trial(values: Tensor, *trials: Tensor) -> tuple[Tensor, ...]:
    """Return the maximum of ``values[trial, *batch]``, and each of `trials` at its index.

    Each of `trials` has the shape ``[trial, *batch, ...]``. `values` must not contain NaN.
    """
    maximum, index = values.max(0, keepdim=True)
    selected = (trial.take_along_dim(_append_axes(index, trial.ndim), 0)[0] for trial in trials)
    return maximum[0], *selected


def _maximize_active_rows[State: tuple[Any, ...]](
    step_rule: StepRule[State], state: State, is_active: Tensor, max_iterations: int
) -> State:
    result = type(state)(*(field.clone() for field in state))
    rows = torch.arange(len(is_active), device=is_active.device)

    def store_rows() -> None:
        for result_field, field in zip(result, state, strict=True):
            result_field[rows] = field

    for _ in range(max_iterations):
        if not is_active.all():
            store_rows()
            kept = is_active.nonzero()[:, 0]
            state = type(state)(*(field[kept] for field in state))
            rows, is_active = rows[kept], is_active[kept]
        if len(rows) == 0:
            return result
        state, is_active = step_rule(state, is_active)
    store_rows()
    return result


def _append_axes(tensor: Tensor, ndim: int) -> Tensor:
    return tensor[(..., *[None] * (ndim - tensor.ndim))]
