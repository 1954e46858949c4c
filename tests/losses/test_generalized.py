"""The loss with the index λ, against SciPy and the distributions."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from tensor_helpers import as_double, sample_normal
from torch.testing import assert_close

import torchhyp as th

loss = th.generalized_hyperbolic_nll_loss


def compute_losses(x, scale, xi, lam, **options):
    return loss(x, torch.zeros_like(x), scale, xi, lam, full=True, reduction="none", **options)


def compute_exact_losses(x, xi, lam):
    """From `MultivariateGeneralizedHyperbolic`, which does not use the loss's table."""
    zeta, zeros = 1 / xi**2 - 1, x.new_zeros(x.shape[-1])
    major = (lam.hypot(zeta) + lam.abs()).sqrt()
    alpha = major.where(lam > 0, zeta / major)
    return -th.MultivariateGeneralizedHyperbolic(lam, alpha, zeros, zeta / alpha, zeros).log_prob(x)


@pytest.mark.parametrize("lam", [-7.3, -0.5, -0.1, 0.0, 0.5, 1.0, 4.2])
@pytest.mark.parametrize("xi", [0.1, 0.6, 0.999])
def test_matches_scipy(lam, xi):
    zeta, x = xi**-2 - 1, as_double([0, 0.01, -1, 5, 40])
    distribution = stats.genhyperbolic(lam, zeta, 0, scale=2 * (math.hypot(lam, zeta) - lam) ** 0.5)
    np.testing.assert_allclose(compute_losses(x, 2.0, xi, lam), -distribution.logpdf(x), atol=1e-8)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.float64, 1e-7)])
@pytest.mark.parametrize(
    ("xi", "lam", "distribution"),
    [
        (0.0, -1.5, stats.norm(scale=2)),
        (0.0, 3.0, stats.norm(scale=2)),
        (1.0, -0.5, stats.cauchy(scale=2)),
        (1.0, -0.25, stats.t(0.5, scale=2)),
        (1.0, -2.2, stats.t(4.4, scale=2)),
        (1.0, 1.0, stats.laplace(scale=2**0.5)),
    ],
)
def test_limits_of_the_family(xi, lam, distribution, dtype, error):
    x = torch.tensor([0, 0.3, -4, 100, *([1e20] if xi and lam < 0 else [])], dtype=dtype)
    expected = -distribution.logpdf(x.double())
    np.testing.assert_allclose(compute_losses(x, 2.0, xi, lam), expected, rtol=error, atol=error)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 5e-6), (torch.float64, 1e-8)])
@pytest.mark.parametrize("dof", [1, 2, 100])
@pytest.mark.parametrize(("count", "shape_count"), [(1, 2000), (1, 66_000), (1700, 40)])
def test_values_and_gradients_match_the_exact_density(
    dtype, error, dof, count, shape_count, device
):
    """The sizes select NumPy, torch with an order for each point, and torch with shared orders."""
    shape_count = math.ceil(shape_count / dof)
    x = sample_normal(count, shape_count, dof) * (2 * sample_normal(count, shape_count, 1)).exp()
    xi = (3 * sample_normal(shape_count)).sigmoid().clamp(0.01, 0.9999)
    lam = sample_normal(shape_count) * sample_normal(shape_count).exp()
    inputs = [v.to(device, dtype).requires_grad_() for v in (x, xi, lam)]
    exact = [v.detach().double().requires_grad_() for v in inputs]
    actual = compute_losses(inputs[0], 1.0, *inputs[1:], dim=-1)
    expected = compute_exact_losses(*exact)
    size = (dof + exact[2].abs() + expected.abs()).detach()
    assert ((actual - expected).abs() / size).max() < error
    gradients = torch.autograd.grad((actual / size).mean(0).sum(), inputs)
    expected_gradients = torch.autograd.grad((expected / size).mean(0).sum(), exact)
    # The gradients are compared in ln x, logit ξ, and λ in units of the density's curvature.
    x, xi, lam = exact
    for unit, gradient, expected_gradient in zip(
        (count * x, xi * (1 - xi), lam.hypot(xi**-2 - 1).clamp(max=1)),
        gradients,
        expected_gradients,
        strict=True,
    ):
        assert (unit * (gradient - expected_gradient)).abs().max() < 100 * error


@pytest.mark.parametrize(("dtype", "dim"), [(torch.float64, None), (torch.complex128, 1)])
def test_gradcheck(dtype, dim):
    inputs = [sample_normal(2, 3, dtype=dtype), sample_normal(2, 3, dtype=dtype)]
    inputs += [sample_normal(2, 1).exp(), as_double([[0.3], [0.9]]), as_double([[-1.2], [0.7]])]
    inputs = [value.requires_grad_() for value in inputs]

    def compute_outputs(*inputs):
        return tuple(loss(*inputs, dim=dim, reduction=reduction) for reduction in ("none", "mean"))

    assert torch.autograd.gradcheck(compute_outputs, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(compute_outputs, inputs, fast_mode=True)


@pytest.mark.parametrize("xi", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("lam", [-3.0, -0.5, 0.0, 0.5, 1.0])
def test_gradients_are_finite_at_the_limits_and_at_zero_residual(xi, lam):
    inputs = [torch.tensor(v, requires_grad=True) for v in ([0, 1e-30, 0.5, 1e6], 1.0, xi, lam)]

    def compute_loss(x, *parameters):
        return loss(x, torch.zeros(4), *parameters)

    eager = torch.autograd.grad(compute_loss(*inputs), inputs)
    traced = torch.func.grad(compute_loss, (0, 1, 2, 3))(*inputs)
    assert all(gradient.isfinite().all() for gradient in (*eager, *traced))
    assert_close(eager[:2], traced[:2], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("xi", "lam"), [(0.3, -0.6), (0.9, -1.5), (1 - 1e-6, -0.51), (0.7, -20.0)])
def test_adaptive_loss_is_a_normalized_density(xi, lam):
    criterion = th.AdaptiveHyperbolicLoss(
        0.7, xi, learn_lam=True, lam=lam, full=True, reduction="none"
    )
    t = torch.linspace(-25, 25, 2001, dtype=torch.float64)
    density = (-criterion(t.sinh(), 0 * t)).exp()
    assert torch.trapezoid(density * t.cosh(), t).item() == pytest.approx(1, abs=1e-8)


def test_adaptive_loss_recovers_student_t():
    count, df = 4000, torch.tensor([1.0, 3.0])
    data = torch.distributions.StudentT(df, 0, 0.1).sample((count,))
    criterion = th.AdaptiveHyperbolicLoss(
        torch.ones(2), torch.full((2,), 0.5), learn_lam=True, lam=torch.full((2,), -1.5), full=True
    )
    optimizer = torch.optim.Adam(criterion.parameters(), 0.1, betas=(0.9, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 300)
    for _ in range(300):
        optimizer.zero_grad()
        criterion(0 * data, data).backward()
        optimizer.step()
        schedule.step()
    truth = -torch.distributions.StudentT(df, 0, 0.1).log_prob(data).mean()
    assert criterion(0 * data, data).item() == pytest.approx(truth.item(), abs=10 / count)
    assert_close(criterion.scale, torch.full((2,), 0.1), rtol=0.15, atol=0)
    assert_close(-2 * criterion.lam, df, rtol=0.3, atol=0)


@pytest.mark.parametrize("shape", [(8000, 1), (30_011, 3), (4000, 30), (150_001, 2)])
@pytest.mark.parametrize("largest", [10.0, 1e3, 1e30])
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_interpolated_float32_loss_matches_float64(shape, largest, reduction, monkeypatch):
    """The last row widens the table's range in a late chunk, or makes the table too large."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # Sets the chunk size.
    x, ones = torch.randn(shape) * torch.randn(shape), torch.ones(shape[1])
    x[0], x[-1] = 0, largest
    xi, lam = torch.linspace(0.99, 0.1, shape[1]), torch.linspace(-0.6, -2.6, shape[1])
    criterion = th.AdaptiveHyperbolicLoss(ones, xi, learn_lam=True, lam=lam, reduction=reduction)

    def compute_outputs(x):
        losses = criterion(x.requires_grad_(), torch.zeros_like(x))
        total = losses.mean()
        x_gradient, *gradients = torch.autograd.grad(total, [x, *criterion.parameters()])
        return [value.float() for value in (losses, x_gradient * x.numel(), *gradients)]

    assert_close(compute_outputs(x), compute_outputs(x.detach().double()), rtol=2e-5, atol=2e-5)
