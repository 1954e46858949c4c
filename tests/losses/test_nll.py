import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tensor_helpers import sample_normal
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import torchhyp as th

nll, spectral = th.hyperbolic_nll_loss, th.hyperbolic_spectral_loss


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("var_shape", [(4, 4), (4,), (4, 1)])
@pytest.mark.parametrize("full", [False, True])
def test_xi_zero_is_the_gaussian_loss(reduction, var_shape, full, device):
    x, y = sample_normal(4, 4, device=device).requires_grad_(), sample_normal(4, 4, device=device)
    var = sample_normal(*var_shape, device=device).exp().requires_grad_()
    expected = F.gaussian_nll_loss(x, y, var, full=full, reduction=reduction)
    expected_grads = torch.autograd.grad(expected.sum(), (x, var))
    for xi in (0.0, torch.zeros(4)):
        actual = th.HyperbolicNLLLoss(full=full, reduction=reduction)(x, y, var, xi)
        assert_close(actual, expected, rtol=1e-14, atol=1e-15)
        assert_close(torch.autograd.grad(actual.sum(), (x, var)), expected_grads)


def test_xi_one_is_the_laplace_loss():
    x = sample_normal(50)
    expected = -stats.laplace.logpdf(x, scale=math.sqrt(3 / 2))
    assert_close(nll(x, 0 * x, 3.0, 1.0, full=True, reduction="none").numpy(), expected)


@given(st.floats(0.05, 0.999), st.floats(-40, 40))
def test_matches_scipy(xi, log_delta):
    distribution = stats.genhyperbolic(1, xi**-2 - 1, 0, scale=math.exp(log_delta))
    x = torch.linspace(-6, 6, 7, dtype=torch.float64) * distribution.std()
    actual = nll(x, 0 * x, distribution.var(), xi, full=True, reduction="none")
    np.testing.assert_allclose(actual, -distribution.logpdf(x), rtol=0, atol=1e-9)


def test_joint_and_complex_points_match_the_multivariate_density():
    z, alpha, delta = sample_normal(5, 3, dtype=torch.complex128), 1.5, 0.8
    for dim, points in ((None, torch.view_as_real(z)), (1, torch.view_as_real(z).flatten(1))):
        zeros = torch.zeros_like(points[0, 0] if dim is None else points[0])
        distribution = th.MultivariateGeneralizedHyperbolic(
            (len(zeros) + 1) / 2, alpha, zeros, delta, zeros
        )
        arguments = {
            "var": distribution.variance[0],
            "xi": distribution.xi,
            "full": True,
            "reduction": "none",
        }
        assert_close(nll(z, 0 * z, dim=dim, **arguments), -distribution.log_prob(points))
        assert_close(nll(points, 0 * points, dim=-1, **arguments), -distribution.log_prob(points))


def test_variance_may_differ_within_a_point_and_xi_between_points():
    x, var, xi = (
        sample_normal(3, 5),
        sample_normal(3, 5).exp(),
        torch.linspace(0, 1, 5, dtype=torch.float64),
    )
    expected = -th.Hyperbolic(0.0, var.T.sqrt(), xi).log_prob(x.T)
    for shape in (xi, xi[None]):
        assert_close(nll(x, 0 * x, var, shape, dim=0, full=True, reduction="none"), expected)
        assert_close(nll(x, 0 * x, var, shape, dim=0, full=True, reduction="sum"), expected.sum())


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("dim", [None, -1, (0, 1)])
@pytest.mark.parametrize("var_shape", [(), (2, 1), (2, 3)])
def test_gradcheck(dtype, dim, var_shape):
    xi = torch.tensor([[0.3], [0.9]] if dim != (0, 1) else 0.6, dtype=torch.float64)
    inputs = [
        sample_normal(2, 3, dtype=dtype),
        sample_normal(3, dtype=dtype),
        sample_normal(*var_shape).exp(),
        xi,
    ]
    inputs = [value.requires_grad_() for value in inputs]

    def compute_losses(*inputs):
        return tuple(nll(*inputs, dim=dim, reduction=reduction) for reduction in ("none", "mean"))

    assert torch.autograd.gradcheck(compute_losses, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(compute_losses, inputs, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64])
@pytest.mark.parametrize("endpoint", [0.0, 1.0])
def test_gradients_at_xi_endpoints_and_zero_residual(dtype, endpoint):
    x = torch.tensor([0, 0.5, 30], dtype=dtype, requires_grad=True)
    var = torch.ones(3, requires_grad=True)
    xi = torch.full((3,), endpoint, requires_grad=True)
    eager = torch.autograd.grad(nll(x, 0 * x.detach(), var, xi), (x, var, xi))
    traced = torch.func.grad(nll, (0, 2, 3))(x, 0 * x.detach(), var, xi)
    assert all(grad.isfinite().all() for grad in eager)
    assert_close(eager, traced)
    assert eager[0][0] == 0
    x, near = x.detach().to(torch.promote_types(dtype, torch.float64)), abs(endpoint - 1e-6)
    difference = nll(x, 0 * x, 1.0, near, reduction="none") - nll(
        x, 0 * x, 1.0, endpoint, reduction="none"
    )
    assert_close(
        3 * eager[2].double(),
        difference / (near - endpoint),
        rtol=1e-3,
        atol=0.3 * (1 - endpoint) + 1e-3,
    )


def run_with_checkpoint(loss, *inputs):
    checkpoint(loss, *inputs, use_reentrant=False).backward()


@pytest.mark.parametrize(
    ("size", "run_first_call"),
    [(5, run_with_checkpoint), (6, torch.inference_mode()(lambda loss, *inputs: loss(*inputs)))],
    ids=["checkpoint", "inference mode"],
)
def test_cached_tensors_support_later_gradients(size, run_first_call):
    def compute_loss(x, xi):
        learned, fixed = (nll(x, 0 * x, 1.0, xi_value, dim=0) for xi_value in (xi, 0.123))
        return learned + fixed + spectral(x, 0 * x, 1.0, 1.0, 0.123)

    inputs = [sample_normal(size).requires_grad_(), sample_normal().sigmoid().requires_grad_()]
    run_first_call(compute_loss, *inputs)
    assert torch.autograd.gradcheck(compute_loss, inputs)


def test_variance_is_clamped_only_with_eps():
    x, var = torch.tensor([1e-21], dtype=torch.float64), torch.tensor([1e-42], dtype=torch.float64)
    assert nll(x, 0 * x, var, 0.0).item() == pytest.approx(0.5 - 21 * math.log(10), rel=1e-15)
    assert_close(nll(x, 0 * x, var, 0.0, eps=1e-6), F.gaussian_nll_loss(x, 0 * x, var))


def test_autocast_returns_finite_float32(device):
    layer, x = torch.nn.Linear(3, 2, device=device), torch.randn(8, 3, device=device)
    target = 1e3 * torch.randn(8, 2, device=device)
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast(device.type, dtype):
            y = layer(x)
            losses = [
                nll(y, target.to(dtype), y.exp(), 0.4),
                th.AdaptiveHyperbolicLoss().to(device)(y, target),
                spectral(y.T, target.T, 1.0, 1.0, 0.4),
            ]
        assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in losses)
        assert_close(losses[0], nll(y.float(), target.to(dtype).float(), y.exp().float(), 0.4))
        assert torch.autograd.grad(sum(losses), layer.weight)[0].isfinite().all()


def test_compile_and_vmap(device):
    x, y, var = (sample_normal(3, 16, device=device).exp().requires_grad_() for _ in range(3))
    xi = torch.tensor(0.4, dtype=torch.float64, device=device, requires_grad=True)

    def compute_total(x, y, var, xi):
        return nll(x, y, var, xi) + nll(x, y, 2.0, 0.7) + spectral(x, y, 1.0, 2.0, xi)

    inputs = (x, y, var, xi)
    compiled = torch.compile(compute_total, fullgraph=True, backend="aot_eager")
    assert_close(*(torch.autograd.grad(f(*inputs), inputs) for f in (compiled, compute_total)))
    assert_close(
        torch.func.vmap(compute_total, (0, 0, 0, None))(*inputs).mean(), compute_total(*inputs)
    )


def test_variance_with_one_axis_fewer_is_never_read_by_column():
    var, ones = torch.tensor([1.0, 4, 9]), torch.ones(4, 3)
    by_row = nll(ones[:3], 0 * ones[:3], var, 0.0, reduction="none")
    assert_close(by_row, F.gaussian_nll_loss(ones[:3], 0 * ones[:3], var, reduction="none"))
    with pytest.raises(th.InputError, match=r"use \[1, 3\]"):
        nll(ones, ones, var, 0.0)
    with pytest.raises(th.InputError, match=r"use \[1, 4, 3\]"):
        nll(ones.expand(2, 4, 3), ones, ones, 0.0)
    images = torch.ones(2, 3, 4, 3)
    for unambiguous in (var, var[:, None, None]):
        assert nll(images, images, unambiguous, 0.0).item() == pytest.approx(math.log(6) / 3)


@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (2, 1, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64, torch.int64])
def test_unusual_shapes_and_dtypes(shape, dtype):
    x = torch.ones(shape, dtype=dtype)
    for criterion in (
        th.AdaptiveHyperbolicLoss(learn_lam=v, reduction="none") for v in (False, True)
    ):
        losses = criterion(x, 0 * x)
        assert (losses.shape, losses.dtype) == (shape, torch.float32)
        losses.sum().backward()
        assert all(parameter.grad.isfinite() for parameter in criterion.parameters())
    assert nll(x, 0 * x, 1.0, 0.0, reduction="sum").item() == pytest.approx(x.numel() / 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nll(x, x, -x, 0.5), "positive"),
        (lambda x: nll(x, x, 0.0, 0.5), "positive"),
        (lambda x: nll(x, x, x[:, :3], 0.5), "incorrect size"),
        (lambda x: nll(x, x, x, 1.5), "xi"),
        (lambda x: nll(x, x, x, 2 * x), "xi"),
        (lambda x: nll(x, x, x, x, dim=1), "xi"),
        (lambda x: nll(x, x, x, 0.5, reduction="max"), "reduction"),
        (lambda x: nll(x, x, x, torch.tensor([[math.nan], [2]])), "xi"),
        (lambda x: nll(x, x[:, :3], 1.0, 0.5), "must broadcast"),
        (lambda x: nll(x, x.numpy(), 1.0, 0.5), "tensors"),
        (lambda x: nll(x, x, 1j * x, 0.5), "real"),
        (lambda x: nll(x, x, x, 0.5, dim=2), "out of range"),
        (lambda x: th.HyperbolicNLLLoss()(x, x, x), "xi= is required"),
        (lambda x: spectral(1j * x, x, 1.0, 1.0, 0.5), "real"),
        (lambda x: spectral(x, x, 1.0, x, 0.5), "frequencies"),
        (lambda x: spectral(x, x, 1.0, 0.0, 0.5), "psd"),
        (lambda x: spectral(x, x, 1.0, ([0.2, 0.5], [1, 1]), 0.5), "covers"),
        (lambda x: spectral(x, x, 1.0, 1.0, [0.1, 0.2]), "bands"),
        (lambda x: spectral(x, x, 1.0, 1.0, 0.5, edges=[3, 4]), "no frequency"),
        (lambda x: spectral(x, x, 1.0, lambda f: f[1:], 0.5), "psd= has shape"),
        (lambda x: th.AdaptiveHyperbolicLoss(math.inf), "finite"),
        (lambda x: th.AdaptiveHyperbolicLoss(xi=1.0), "strictly"),
        (lambda x: th.AdaptiveHyperbolicLoss(lam=-1.0), "learn_lam"),
        (lambda x: th.AdaptiveHyperbolicLoss(learn_lam=True, lam=1.0), "below -0.5"),
        (lambda x: th.AdaptiveHyperbolicLoss(torch.ones(3))(x, x), "scale"),
        (lambda x: nll(x, x, 0 * x, 0.5, reduction="none"), "positive"),
        (lambda x: nll(x, 0 * x, 0 * x, 0.5), "positive"),
        (lambda x: nll(x, x, -x, 0.5, eps=1e-6), "positive"),
        (lambda x: th.generalized_hyperbolic_nll_loss(x, x, -x, 0.5, 1.0), "scale"),
        (lambda x: th.generalized_hyperbolic_nll_loss(x, x, 1.0, 0.5, math.inf), "lam"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(th.InputError, match=message):
        call(torch.ones(2, 8))
