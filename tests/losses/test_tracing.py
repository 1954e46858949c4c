"""Every loss compiles as one graph, exports, maps over a batch and reads no device's values."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torchhyp as th

Adaptive, Spectral = th.AdaptiveHyperbolicLoss, th.HyperbolicSpectralLoss


class FunctionalLoss(nn.Module):
    """Calls ``function`` with a learned ξ, a learned λ and a variance for each element."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.xi, self.lam = nn.Parameter(torch.tensor(0.4)), nn.Parameter(torch.tensor(0.7))

    def forward(self, input, target, *, weight=None):
        return self.function(input, target, input.exp(), self.xi, self.lam, weight)


def estimate_white_psd():
    return th.estimate_psd(torch.randn(2048, dtype=torch.float64), 2.0)


LOSSES = {
    "fixed xi": lambda: FunctionalLoss(
        lambda x, y, var, xi, lam, w: th.hyperbolic_nll_loss(x, y, var, 0.5, weight=w, eps=1e-6)
    ),
    "tensor xi": lambda: FunctionalLoss(
        lambda x, y, var, xi, lam, w: th.HyperbolicNLLLoss(full=True)(
            x, y, var[..., 0], xi, weight=w
        )
    ),
    "generalized": lambda: FunctionalLoss(
        lambda x, y, *shape_and_weight: th.generalized_hyperbolic_nll_loss(
            x, y, *shape_and_weight[:3], weight=shape_and_weight[3], dim=-1
        )
    ),
    "adaptive": lambda: Adaptive(torch.ones(6), torch.full((6,), 0.5)),
    "learn_lam": lambda: Adaptive(torch.ones(6), learn_lam=True, full=True, reduction="sum"),
    "spectral tensor": lambda: Spectral(2.0, torch.ones(4), edges=[0.1, 0.5, 1], learn_xi=True),
    "spectral table": lambda: Spectral(2.0, ([0.1, 1], [1, 2]), [0.2, 0.7], edges=[0.1, 0.5, 1]),
    "spectral estimate": lambda: Spectral(2.0, estimate_white_psd()),
}


@pytest.fixture(params=LOSSES)
def criterion(request):
    return LOSSES[request.param]()


def create_inputs(batch_size, device="cpu"):
    input, target = torch.randn(2, batch_size, 6, device=device)
    return input.requires_grad_(), target, torch.rand(batch_size, 1, device=device)


def compute_gradients(loss, input, criterion):
    return loss, torch.autograd.grad(loss, [input, *criterion.parameters()], allow_unused=True)


def test_compiles_as_one_graph(criterion, device):
    torch.compiler.reset()
    compiled = torch.compile(criterion.to(device), fullgraph=True, backend="aot_eager")
    input, target, weight = create_inputs(4, device)
    actual, expected = (
        compute_gradients(function(input, target, weight=weight), input, criterion)
        for function in (compiled, criterion)
    )
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_table_compiles_with_dynamic_shapes():
    criterion = Adaptive(learn_lam=True)
    compiled = torch.compile(criterion, fullgraph=True, dynamic=True, backend="eager")
    input, target, _ = create_inputs(4)
    assert_close(compiled(input, target), criterion(input, target))


def test_exports_with_a_dynamic_batch(criterion):
    input, target, weight = create_inputs(4)
    batch = {0: torch.export.Dim("batch")}
    exported = torch.export.export(
        criterion,
        (input, target),
        {"weight": weight},
        dynamic_shapes={"input": batch, "target": batch, "weight": batch},
    ).module()
    for batch_size in (1, 2, 6, 7):
        input, target, weight = create_inputs(batch_size)
        assert_close(
            *(f(input, target, weight=weight) for f in (exported, criterion)), rtol=1e-5, atol=1e-5
        )


@pytest.mark.parametrize("has_weight", [False, True])
def test_has_no_host_synchronization(criterion, has_weight):
    """A meta tensor has no values, so an operation that would wait for a GPU raises an error."""
    input, target, weight = create_inputs(4, "meta")
    loss = criterion.to("meta")(input, target, weight=weight if has_weight else None)
    assert compute_gradients(loss, input, criterion)[1][0].is_meta


def test_per_sample_gradients(criterion):
    input, target, _ = create_inputs(3)
    actual = torch.func.vmap(torch.func.grad(criterion))(input[:, None], target[:, None])
    total = sum(criterion(x[None], y[None]) for x, y in zip(input, target, strict=True))
    assert_close(actual[:, 0], torch.autograd.grad(total, input)[0], rtol=1e-4, atol=1e-5)


def test_batched_and_repeated_backward_passes():
    input, target, _ = create_inputs(3)
    loss = Adaptive()(input, target)
    (first,) = torch.autograd.grad(loss, input, retain_graph=True)
    expected = first.clone()
    first.zero_()
    (batch,) = torch.autograd.grad(loss, input, torch.tensor([1.0, 3]), is_grads_batched=True)
    assert_close(batch, torch.stack([expected, 3 * expected]))


def test_target_from_inference_mode():
    with torch.inference_mode():
        target = torch.ones(3)
    Adaptive()(input := torch.zeros(3, requires_grad=True), target).backward()
    assert input.grad.isfinite().all()


@pytest.mark.parametrize("shape", [(2**18 + 1,), (3, 100_003), (601, 2, 499)])
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_chunked_evaluation_matches_autograd(shape, reduction, monkeypatch):
    """Also for a transposed input, with parameters that do and do not extend along the chunks."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # Sets the chunk size.
    input, target = torch.randn(shape[::-1]).permute(*range(len(shape))[::-1]), torch.randn(shape)
    var, xi = torch.rand(1, *shape[1:]) + 0.5, torch.rand(shape[-1])
    inputs = [value.double().requires_grad_() for value in (input, target, var, xi)]

    def compute_loss(*inputs):
        return th.hyperbolic_nll_loss(*inputs, reduction=reduction).sum()

    loss = compute_loss(*inputs)
    expected = torch.func.grad_and_value(compute_loss, (0, 1, 2, 3))(*inputs)
    assert_close(
        (torch.autograd.grad(loss, inputs), loss),
        expected,
        rtol=1e-5,
        atol=1e-4 if reduction == "none" else 1e-10,
    )
