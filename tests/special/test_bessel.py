import math
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from tensor_helpers import as_double
from torch import func

from torchhyp import InputError, log_kve
from torchhyp.special import log_kve_partials

ORDERS = [0, 1e-3, 0.3, 0.5, 1, 1.5, 3.7, 8.5, 20.5, 202.5, 1234.56, 1e4]
XS = [1.37 * 10.0**k for k in (-12, -7, -3, -1, 0, 1, 2, 3, 4, 6, 8, 10, 15, 20)]


def compute_reference(order, x):
    """log_kve and its slopes in the order and in x, from mpmath."""
    with mp.workdps(60):
        order, x, step = mp.mpf(order), mp.mpf(x), mp.mpf(10) ** -15

        def log_k(nu):
            if nu < 100 or x < nu / 20 or x > nu**2:
                return mp.log(mp.besselk(nu, x))
            # mpmath's series converge too slowly here, so use the integral representation.
            peak, width = mp.asinh(nu / x), mp.hypot(nu, x) ** -0.5
            top = nu * peak - x * mp.cosh(peak)
            nodes = (peak + k * width / 3 for k in range(-75, 60))
            total = mp.fsum(mp.exp(nu * t - x * mp.cosh(t) - top) for t in nodes)
            return top + mp.log(total * width / 6)

        below, above = log_k(order + 1e-40 - step), log_k(order + 1e-40 + step)
        value = (below + above) / 2
        ratio = mp.exp((log_k(order + 1 - step) + log_k(order + 1 + step)) / 2 - value)
        slope = (above - below) / (2 * step)
        return float(value + x), float(slope), float(1 + order / x - ratio)


@pytest.mark.parametrize("order", ORDERS)
def test_value_and_gradients_match_mpmath_on_every_path(order, device):
    expected = as_double([compute_reference(order, x) for x in XS], device).T
    all_indices = slice(None)
    paths = [(all_indices, 1, (len(XS),)), (all_indices, 1, ()), (all_indices, 1000, ())]
    paths += [(slice(k, k + count), 1, ()) for k in range(len(XS)) for count in (1, 3)]
    for indices, copies, order_shape in paths:
        x = as_double(XS[indices], device).repeat(copies, 1).requires_grad_()
        nu = as_double(order, device).expand(order_shape).clone()
        value, in_order = func.jvp(lambda nu, x=x: log_kve(nu, x), (nu,), (torch.ones_like(nu),))
        (in_x,) = torch.autograd.grad(value.sum(), x)
        expected_subset = expected[:, indices]
        assert (
            (value[0] - expected_subset[0]).abs() <= 1e-13 * expected_subset[0].abs().clamp(min=1)
        ).all()
        torch.testing.assert_close(in_order[0], expected_subset[1], rtol=1e-10, atol=1e-25)
        torch.testing.assert_close(in_x[0], expected_subset[2], rtol=1e-10, atol=0)


@pytest.mark.parametrize(
    ("order", "x", "expected"),
    [(1.5, 1e10, -11.287134112225501), (1, 1e20, -22.800059577295729)],
)
def test_large_arguments_match_known_values(order, x, expected):
    assert log_kve(order, as_double(x)).item() == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    ("order", "x", "log_k"),
    [
        (200, 1, 995.86870247986495),
        (3.5, 1e-100, 808.83862410166293),
        (100, 1000, -998.23485036072795),
        (37634, 4236, 70531.357338524991),
    ],
)
def test_value_is_finite_where_k_overflows_or_underflows(order, x, log_k):
    for nu in (order, as_double([order, order])):
        assert (log_kve(nu, as_double([x])) - x)[0].item() == pytest.approx(log_k, rel=1e-13)


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (1.5, (-1.7153171295270808, -17 / 12, 0.59788478336631)),
        (1, (-1.9670713025605139, -1.3143077587637895, 0.40715387938189)),
    ],
)
def test_gradients_match_known_values(order, expected):
    slopes, value = func.grad_and_value(lambda x, nu: log_kve(nu, x) - x, (0, 1))(
        as_double(2), as_double(order)
    )
    assert [v.item() for v in (value, *slopes)] == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("order", [0, 0.01, 1, 2.5, 50])
def test_full_float64_range_matches_mpmath(order):
    xs = [5e-324, 1e-310, 1e-300, 1e-150, 1e150, 1.7e308]
    expected = [float(mp.log(mp.besselk(order, x) * mp.exp(x))) for x in xs]
    for nu in (order, as_double([order] * len(xs))):
        assert log_kve(nu, as_double(xs)).tolist() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("order", [0, 1.5, 3.7, [2.0] * 5])
def test_boundary_and_invalid_x_do_not_affect_other_elements(order):
    order = as_double(order)
    actual = log_kve(order, as_double([0, math.inf, -1, math.nan, 2]))
    inside = math.log(special.kve(order.flatten()[0].item(), 2))
    expected = as_double([math.inf, -math.inf, math.nan, math.nan, inside])
    torch.testing.assert_close(actual, expected, equal_nan=True)


@given(st.floats(-60, 60), st.floats(-3, 8))
def test_matches_scipy_and_the_recurrence(order, log_x):
    x = 10**log_x
    below, value, above = log_kve(as_double([order - 1, order, order + 1]), as_double(x)).tolist()
    assert value == pytest.approx(np.log(special.kve(order + 1e-300, x)), rel=1e-11, abs=1e-11)
    difference = math.exp(above - value) - math.exp(below - value)
    assert difference == pytest.approx(2 * order / x, rel=1e-11, abs=1e-12)


def test_one_order_on_a_shared_grid_matches_an_order_for_each_x():
    rng, partials = np.random.default_rng(0), [(0, 0), (0, 1), (1, 0)]
    for _ in range(200):
        order = rng.choice([-1, 1]) * 10 ** rng.uniform(-4, 2.7)
        x = as_double(10 ** (rng.uniform(-22, 12) + rng.uniform(0, 5) * rng.random(7)))
        actual = log_kve_partials(order, x, partials)
        expected = log_kve_partials(torch.full_like(x, order), x, partials)
        torch.testing.assert_close(actual[0], expected[0], rtol=1e-13, atol=1e-13)
        torch.testing.assert_close(actual[1:], expected[1:], rtol=1e-11, atol=0)


def test_many_orders_at_once_match_scipy(device):
    rng = np.random.default_rng(0)
    order, x = rng.uniform(-25, 25, 100_000), 10 ** rng.uniform(-8, 8, 100_000)
    actual = log_kve(as_double(order, device), as_double(x, device)).cpu()
    np.testing.assert_allclose(actual, np.log(special.kve(order, x)), rtol=1e-12, atol=1e-12)


def test_few_orders_with_many_x_each_match_scipy(device):
    order = np.array([-7.3, 0.0, 0.4, 33.3])
    x = 10 ** np.random.default_rng(0).uniform([-3, -1, 2, 0], [1, 0, 8, 0], (20_000, 4))
    x[5, 1], x[6, 1], x[7, 2] = np.nan, -1, 0
    actual = log_kve(as_double(order, device), as_double(x, device)).cpu()
    np.testing.assert_allclose(actual, np.log(special.kve(order, x)), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("order", [[[-2.3], [0.0], [1.5], [40.0]], 1.5, 0.7])
def test_gradcheck_to_third_order(order, device):
    inputs = [as_double(v, device).requires_grad_() for v in (order, [0.05, 1.0, 30.0])]
    assert torch.autograd.gradcheck(log_kve, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(log_kve, inputs, check_fwd_over_rev=True)
    slopes = func.grad(lambda nu, x: log_kve(nu, x).sum(), (0, 1))
    assert torch.autograd.gradgradcheck(slopes, inputs)


@pytest.mark.parametrize("order", [0.0, 1.0, 3.7, 300.0])
def test_batched_partials_match_pairwise_partials(order):
    x = torch.logspace(-8, 6, 6000, dtype=torch.float64)
    partials = [(i, j) for i in range(4) for j in range(4 - i)]
    pairwise = torch.cat(
        [log_kve_partials(as_double([order] * 2), v, partials) for v in x.view(-1, 2)[::99]], 1
    )
    for nu in (order, as_double(order), torch.full_like(x, order)):
        batched = log_kve_partials(nu, x, partials).view(len(partials), -1, 2)[:, ::99].flatten(1)
        scale = x.view(-1, 2)[::99].flatten() ** as_double([[j] for _, j in partials])
        torch.testing.assert_close(batched * scale, pairwise * scale, rtol=1e-8, atol=1e-9)


def test_torch_func_transforms(device):
    order, x = as_double([0.3, 1.5, -7.0], device), as_double([[0.1, 2.0], [5.0, 90.0]], device)
    expected = log_kve(order[:, None, None], x)
    torch.testing.assert_close(func.vmap(log_kve, (0, None))(order, x), expected)
    torch.testing.assert_close(func.vmap(lambda x: log_kve(1.5, x), 1, 1)(x), expected[1])

    def evaluate_point(point):
        return log_kve(point[0], point[1])

    points = as_double([[0.3, 0.1], [1.5, 2.0]], device)
    expected = torch.stack([torch.autograd.functional.hessian(evaluate_point, p) for p in points])
    for hessian in (func.hessian(evaluate_point), func.jacrev(func.jacfwd(evaluate_point))):
        torch.testing.assert_close(func.vmap(hessian)(points), expected)
    torch.testing.assert_close(func.jacfwd(func.jacfwd(evaluate_point))(points[0]), expected[0])


def test_compiles_as_one_graph(device):
    def compute_total(order, x):
        return (log_kve(order, x) * log_kve(3.7, x) + log_kve(1.5, x)).sum()

    inputs = [as_double(v, device).requires_grad_() for v in ([[0.2], [4.0]], [0.1, 3.0, 1e5])]
    expected = torch.autograd.grad(compute_total(*inputs), inputs)
    compiled = torch.compile(compute_total, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(*inputs), inputs), expected)
    compiled = torch.compile(func.grad(compute_total, (0, 1)), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*(v.detach() for v in inputs)), expected)
    hessian, point = func.hessian(lambda p: log_kve(p[0], p[1])), as_double([0.3, 2.0], device)
    compiled = torch.compile(hessian, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(point), hessian(point))


def test_dtypes_shapes_and_strides(device):
    x = torch.logspace(-30, 30, 60, device=device).view(6, 10).T
    for order in (2.5, 3.7, torch.tensor(3.7, dtype=torch.float64), torch.arange(6, device=device)):
        actual = log_kve(order, x)
        assert (actual.dtype, actual.shape) == (torch.float32, x.shape)
        torch.testing.assert_close(actual, log_kve(order, x.double()).float())
    assert log_kve(1, torch.arange(1, 3)).dtype == log_kve(1, 2).dtype == torch.float32
    assert log_kve(as_double([1, 2]), 0.1).tolist() == pytest.approx(
        np.log(special.kve([1, 2], 0.1)), rel=1e-14
    )
    assert log_kve([2.3], as_double(0.1)).item() == pytest.approx(
        np.log(special.kve(2.3, 0.1)), rel=1e-14
    )
    assert log_kve(1.0, x[:0]).shape == (0, 6)
    with pytest.raises(InputError, match="real"):
        log_kve(1.0, torch.tensor(1j))


@pytest.mark.parametrize(
    ("x", "expected"), [(1e-100, 808.83862410166293), (1e100, -114.903463297058)]
)
def test_operands_are_not_rounded_to_the_result_dtype(x, expected):
    order = torch.tensor([3.5])
    for operands in ((3.5, x), (3.5, [x]), (order, x), (order, as_double(x)), ([3.5], [x])):
        actual = log_kve(*operands)
        assert actual.dtype == torch.float32
        assert actual.item() == pytest.approx(expected, rel=1e-7)


def test_results_can_be_changed_in_place():
    x = as_double([2.0]).requires_grad_()
    log_kve(1.5, x).sub_(x).backward()
    assert x.grad.item() == pytest.approx(-17 / 12)


def test_import_excludes_pyro_scipy_and_dynamo():
    script = (
        "import sys, torch, torchhyp as th\n"
        "x = torch.ones(3, requires_grad=True)\n"
        "(th.log_kve(1, x).sum() + th.hyperbolic_nll_loss(x, 2 * x, 1.0, 0.5)).backward()\n"
        "assert not {'pyro', 'scipy', 'torch._dynamo'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
