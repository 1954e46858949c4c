"""The hot loops are single graphs without host synchronization, as CUDA capture requires."""

import functools

import numpy as np
import pytest
import torch
from one_bin import build_one_bin_model, simulate_all_kinds
from operation_counter import count_operations

import torchhyp as th
from torchhyp.inference.hmc.transition import (
    ChainState,
    accept_or_reject,
    take_leapfrog_step,
    update_coordinate,
)
from torchhyp.inference.laplace import fit_laplace
from torchhyp.inference.quadrature.ridge import RidgeSettings, integrate_along_ridge
from torchhyp.inference.svi.elbo import take_adam_step
from torchhyp.inference.svi.guide import WarpedNormal
from torchhyp.kernels import fusion
from torchhyp.kernels.cuda_graph import GraphedFunction
from torchhyp.spectra.summary import _accumulate_powers, _locate_points

STEP_NAMES = ["quadrature", "leapfrog", "acceptance", "metropolis", "svi"]


@pytest.fixture
def steps(device, generator):
    """Each function that is captured, with arguments for it."""
    model = build_one_bin_model(simulate_all_kinds(1)[:3], device=device)
    summary, target = model.summary.select_elements(slice(None)), fit_laplace(model)
    draw_uniform = functools.partial(
        torch.rand, generator=generator, device=device, dtype=torch.float64
    )
    state, momentum = ChainState.from_position(target, draw_uniform(4, 3, 2)), draw_uniform(4, 3, 2)
    leapfrog_arguments = draw_uniform(4, 3), state.x, state.gradient, momentum
    end = take_leapfrog_step(target, *leapfrog_arguments)
    adam_state = draw_uniform(3, 3, 2, WarpedNormal.get_weight_count(2)) / 10
    return {
        "quadrature": (
            functools.partial(integrate_along_ridge, RidgeSettings(model.family, None, 40, 7)),
            (summary.weights, summary.exponent, summary.count),
        ),
        "leapfrog": (functools.partial(take_leapfrog_step, target), leapfrog_arguments),
        "acceptance": (accept_or_reject, (draw_uniform(4, 3), *state, momentum, *end)),
        "metropolis": (
            functools.partial(update_coordinate, target),
            (draw_uniform(3, 2), draw_uniform(2, 4, 3), *state),
        ),
        "svi": (
            functools.partial(take_adam_step, target),
            (adam_state, draw_uniform(3, 2, 8), draw_uniform(3), 1 + draw_uniform(())),
        ),
    }


@pytest.mark.parametrize("name", STEP_NAMES)
@torch.no_grad()
def test_step_never_waits_and_replays_with_new_arguments(name, steps, device):
    function, arguments = steps[name]
    assert count_operations(lambda: function(*arguments))[1] == 0
    graphed = GraphedFunction(function)
    for call_index in range(5):
        changed = (arguments[0] * (1 + call_index / 100), *arguments[1:])
        torch.testing.assert_close(tuple(graphed(*changed)), tuple(function(*changed)))
    assert len(graphed._graphs) == (device.type == "cuda")


@pytest.mark.parametrize("name", STEP_NAMES)
@torch.no_grad()
def test_step_compiles_to_one_graph(name, steps):
    function, arguments = steps[name]
    if not hasattr(torch._dynamo.config, "trace_autograd_ops"):
        pytest.skip("this version of torch cannot trace torch.autograd.grad")
    with torch._dynamo.config.patch(trace_autograd_ops=True):
        actual = torch.compile(function, fullgraph=True, backend="aot_eager")(*arguments)
    torch.testing.assert_close(tuple(actual), tuple(function(*arguments)))


def test_summary_pass_compiles_to_one_graph(device, generator, monkeypatch):
    r = torch.rand(3, 500, generator=generator, device=device, dtype=torch.float64)
    power = th.Power(r, np.arange(500), mask=r < 0.9)
    expected = th.Summary.of(power, 4)
    for step in (_locate_points, _accumulate_powers):
        compiled = torch.compile(step.function, fullgraph=True, backend="aot_eager")
        monkeypatch.setattr(step, "function", compiled)
    torch.testing.assert_close(vars(th.Summary.of(power, 4)), vars(expected))


@pytest.mark.filterwarnings("error:torch.compile failed")
def test_long_job_gives_the_same_summary(device, generator, monkeypatch):
    r = torch.rand(3, 500, generator=generator, device=device, dtype=torch.float64)
    power = th.Power(r, np.arange(500), mask=r < 0.9)
    expected = th.Summary.of(power, 4)
    monkeypatch.setattr(fusion, "_COMPILE_THRESHOLD", 0)
    torch.testing.assert_close(vars(th.Summary.of(power, 4)), vars(expected))


@pytest.mark.parametrize("method", ["hmc", "svi"])
def test_model_that_waits_for_the_device_is_fitted(method, device):
    class WaitingModel(th.Model):
        def log_likelihood(self, z):
            return -(z[..., 0] - z.new_tensor(2.0).item()).square() / 2

    model = WaitingModel({"x": torch.distributions.Normal(0, 1)}, device=device)
    assert th.fit(model, method, seed=0)["x"].mean().item() == pytest.approx(1, abs=0.12)


def test_quadrature_operation_count_is_small_and_constant(device):
    counts = set()
    for series_count, bin_count in [(1, 1), (1, 40), (100, 10)]:
        r = np.random.default_rng(0).chisquare(2, (series_count, bin_count * 300))
        power = th.Power(torch.tensor(r, device=device), np.arange(r.shape[-1]))
        summary = th.Summary.of(power, np.linspace(0, r.shape[-1], bin_count + 1))
        counts.add(count_operations(lambda summary=summary: th.fit(th.Binned(summary))))
    operation_counts, wait_counts = zip(*counts, strict=True)
    assert max(operation_counts) <= 200
    assert max(wait_counts) <= 2
    assert len(counts) == 1 or device.type == "cuda"  # a graph replaces the operations
