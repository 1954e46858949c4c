"""The batched maximizer against SciPy, on functions with one NaN batch element."""

import math
from typing import NamedTuple

import numpy as np
import pytest
import scipy.optimize
import torch

from torchhyp.numerics.optimize import maximize, select_best_trial

RATES = torch.tensor([[1.0, 1.0], [30.0, 0.2], [math.nan, 1.0], [0.01, 500.0]]).double()


class State(NamedTuple):
    point: torch.Tensor
    rates: torch.Tensor
    step_count: torch.Tensor


def evaluate_objective(point, rates):
    return (rates * point - point.exp()).sum(-1) - point.diff()[..., 0].square() / 2


def take_newton_step(state, is_active):
    point, rates, step_count = state
    coupling = point.new_tensor([[1, -1], [-1, 1]])
    gradient = rates - point.exp() - point @ coupling
    step = torch.linalg.solve(point.exp().diag_embed() + coupling, gradient).nan_to_num(0)
    trials = point + point.new_tensor([0, 1, 0.1, 0.01])[:, None, None] * step
    values = evaluate_objective(trials, rates).nan_to_num(-math.inf)
    maximum, point = select_best_trial(values, trials)
    return State(point, rates, step_count + 1), maximum > values[0] + 1e-12


def run_maximizer(finished, max_iterations=100, is_active=(True,) * 4, step_rule=take_newton_step):
    initial = State(torch.zeros_like(RATES), RATES, torch.zeros(4))
    state = maximize(step_rule, initial, torch.tensor(is_active), max_iterations, finished=finished)
    assert not initial.point.any()
    return state


@pytest.mark.parametrize("finished", ["freeze", "drop", "continue"])
def test_maxima_match_scipy_despite_nan_element(finished):
    state = run_maximizer(finished)
    for row in (0, 1, 3):
        expected = scipy.optimize.minimize(
            lambda point, rates: -evaluate_objective(torch.tensor(point), rates).item(),
            np.zeros(2),
            args=(RATES[row],),
            jac="3-point",
        )
        np.testing.assert_allclose(state.point[row], expected.x, atol=1e-4)
    assert state.step_count.max() < 100
    assert state.step_count[2] == (state.step_count.max() if finished == "continue" else 1)


@pytest.mark.parametrize("finished", ["freeze", "drop"])
def test_inactive_elements_and_iteration_limit_are_respected(finished):
    state = run_maximizer(finished, max_iterations=2, is_active=(True, False, True, True))
    assert state.step_count.tolist() == [1, 0, 1, 2]
    assert not state.point[1].any()


def test_dropped_elements_are_not_evaluated():
    row_counts = []

    def count_rows(state, is_active):
        row_counts.append(len(state.point))
        return take_newton_step(state, is_active)

    assert run_maximizer("drop", step_rule=count_rows).step_count.sum() == sum(row_counts)
