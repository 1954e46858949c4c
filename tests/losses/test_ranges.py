"""Values and gradients at the ends of float32's range, in eager mode and under torch.func."""

import math

import pytest
import torch
from torch.testing import assert_close

import torchhyp as th

nll = th.hyperbolic_nll_loss


def evaluate_eagerly(function, x):
    value = function(x := x.clone().requires_grad_())
    return torch.autograd.grad(value, x)[0], value


def evaluate_with_func(function, x):
    return torch.func.grad_and_value(function)(x)


@pytest.fixture(params=[evaluate_eagerly, evaluate_with_func])
def evaluate(request):
    return request.param


@pytest.mark.parametrize(
    ("x", "var", "expected_gradient", "expected_value"),
    [(3e-23, 1e-45, 3.8037e22, -51.2885), (1e20, 1.0, 2.14367, 2.14367e20)],
)
def test_known_values(evaluate, x, var, expected_gradient, expected_value):
    gradient, value = evaluate(lambda x: nll(x, torch.zeros(1), var, 0.5), torch.tensor([x]))
    assert value.dtype == torch.float32
    assert [gradient.item(), value.item()] == pytest.approx(
        [expected_gradient, expected_value], 2e-5
    )


LOSSES = {
    "number": lambda x, y, scale, dim: nll(x, y, scale**2, 0.7, dim=dim),
    "generalized": lambda x, y, scale, dim: th.generalized_hyperbolic_nll_loss(
        x, y, torch.tensor(scale), 1.0, -1.5, dim=dim
    ),
    "adaptive": lambda x, y, scale, dim: th.AdaptiveHyperbolicLoss(scale, dim=dim)(x, y),
    "lam": lambda x, y, scale, dim: th.AdaptiveHyperbolicLoss(scale, learn_lam=True, dim=dim)(x, y),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(("scale", "size"), [(1e-23, 1e-23), (1e-23, 1), (1, 1e25), (1e25, 1e25)])
@pytest.mark.parametrize(("dim", "dtype"), [(None, torch.float32), (1, torch.complex64)])
@pytest.mark.parametrize("count", [2, 22_000])
def test_float32_matches_float64(evaluate, name, scale, size, dim, dtype, count):
    x = size * torch.randn(count, 3, dtype=dtype)
    x[0] = 0

    def compute_loss(x):
        return LOSSES[name](x, torch.zeros_like(x), scale, dim)

    actual = evaluate(compute_loss, x)
    expected = evaluate_eagerly(compute_loss, x.to(torch.promote_types(dtype, torch.float64)))
    for value, exact in zip(actual, expected, strict=True):
        assert_close(value.to(exact), exact, rtol=1e-4, atol=1e-6 * exact.abs().median().item())


@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, 1e37), (torch.float64, 1e300)])
def test_compiled_loss_does_not_overflow(dtype, size):
    x, criterion = torch.tensor([0, 1, size**0.5, size], dtype=dtype), th.AdaptiveHyperbolicLoss()

    def compute_loss(x):
        return criterion(x, torch.zeros_like(x))

    compiled = torch.compile(compute_loss, fullgraph=True, backend="eager")
    assert_close(evaluate_eagerly(compiled, x), evaluate_eagerly(compute_loss, x))


@pytest.mark.parametrize("var", [1e-300, 1e-46, 1e300])
def test_any_positive_number_is_a_valid_variance(var):
    zeros = torch.zeros(2)
    assert nll(zeros, zeros, var, 0.0).item() == pytest.approx(math.log(var) / 2)


def test_float64_residual_whose_square_overflows(evaluate):
    x = torch.tensor([1e200], dtype=torch.float64)
    gradient, value = evaluate(lambda x: nll(x, torch.zeros(1), 1.0, 0.5), x)
    assert [gradient.item(), value.item()] == pytest.approx([2.14367, 2.14367e200], 1e-5)


def test_gradient_in_a_small_float32_variance(evaluate):
    gradient, _ = evaluate(
        lambda var: nll(torch.zeros(1), torch.zeros(1), var, 0.5), torch.tensor(1e-36)
    )
    assert gradient.item() == pytest.approx(0.5e36)


@pytest.mark.parametrize("learn_lam", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_exact_fit_stays_finite_and_the_scale_recovers(learn_lam, dtype):
    criterion, zeros = th.AdaptiveHyperbolicLoss(learn_lam=learn_lam), torch.zeros(4, dtype=dtype)
    optimizer = torch.optim.Adam(criterion.parameters(), lr=2.0)
    for _ in range(450):  # Without a bound, ln scale would reach −900.
        optimizer.zero_grad()
        (loss := criterion(zeros, zeros)).backward()
        optimizer.step()
        assert all(value.isfinite() for value in (loss, *criterion.parameters()))
    if dtype == torch.float32:
        optimizer = torch.optim.Rprop([criterion.log_scale], lr=0.5)
        for _ in range(60):
            optimizer.zero_grad()
            criterion(zeros + 1e-23, zeros).backward()
            optimizer.step()
        assert 0.5e-23 < criterion.scale < 2e-23
