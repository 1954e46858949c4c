"""The torch library: `log_kve`, the losses (forward and backward) and the distributions."""

import warnings
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from scipy import special, stats

import torchhyp as th

from ..comparison import Comparison, register_cases
from ..peers.barron import BarronLoss

GH, GIG = th.GeneralizedHyperbolic, th.GeneralizedInverseGaussian
rng = np.random.default_rng(0)


def compare_with_kve(order, x):
    tensors = [value if np.isscalar(value) else torch.from_numpy(value) for value in (order, x)]
    return Comparison(partial(th.log_kve, *tensors), "SciPy", lambda: np.log(special.kve(order, x)))


def sample_arguments(*shape):
    return 10 ** rng.uniform(-2, 2, shape)


@register_cases(
    {f"`log_kve`, order {order}, 1e6 values": (order, 10**6) for order in (1, 1.5, 3.7, 20.5)}
    | {"`log_kve`, order 3.7, 101 values": (3.7, 101)}
)
def benchmark_single_order(order, count):
    return compare_with_kve(order, sample_arguments(count))


@register_cases({"`log_kve`, order 3.7, 97 × 103, float32, transposed": ()})
def benchmark_strided_input():
    return compare_with_kve(3.7, sample_arguments(103, 97).astype(np.float32).T)


@register_cases(
    {
        "`log_kve`, 101 orders × 9,973 values": (101, 9973),
        "`log_kve`, 1e6 orders, one value each": (10**6, 1),
    }
)
def benchmark_many_orders(order_count, values_per_order):
    return compare_with_kve(
        rng.uniform(0, 10, (order_count, 1)), sample_arguments(order_count, values_per_order)
    )


def create_leaf_tensor(*shape):
    return torch.rand(shape).mul_(0.8).add_(0.1).requires_grad_()


def build_backward_call(loss, *arguments, learned=()):
    leaves = [value for value in (*arguments, *learned) if getattr(value, "requires_grad", False)]
    return lambda: torch.autograd.grad(loss(*arguments), leaves)


@register_cases(
    {
        "loss, 6e6 elements": (6 * 10**6, None),
        "loss, 6e6 elements, compiled": (6 * 10**6, None, True),
        "loss, 6e6 elements, learned ξ": (6 * 10**6, ()),
        "loss, 1,000,003 elements, a learned ξ for each": (1_000_003, (1_000_003,)),
        "loss, 1,009 elements": (1009, None),
        "loss, 1,009 elements, learned ξ": (1009, ()),
    }
)
def benchmark_loss(count, xi_shape, compiled=False):
    subject = th.hyperbolic_nll_loss
    subject = torch.compile(subject, fullgraph=True, dynamic=False) if compiled else subject
    inputs = create_leaf_tensor(count), torch.randn(count), create_leaf_tensor(count)
    xi = 0.5 if xi_shape is None else create_leaf_tensor(*xi_shape)
    subject, reference = (
        build_backward_call(subject, *inputs, xi),
        build_backward_call(F.gaussian_nll_loss, *inputs),
    )
    if compiled:
        subject()  # Compiling takes so long that the call would not be repeated.
    return Comparison(subject, "eager `gaussian_nll_loss`", reference)


@register_cases(
    {
        "`AdaptiveHyperbolicLoss`, 127 × 3": (127, 3),
        "`AdaptiveHyperbolicLoss`, 20,011 × 101, transposed": (20_011, 101, True),
    }
)
def benchmark_adaptive_loss(rows, outputs, transposed=False):
    x = (
        create_leaf_tensor(outputs, rows).detach().T.requires_grad_()
        if transposed
        else create_leaf_tensor(rows, outputs)
    )
    target, log_var = torch.randn_like(x), create_leaf_tensor(1, outputs)
    subject = th.AdaptiveHyperbolicLoss(torch.ones(outputs), torch.full((outputs,), 0.5))

    def compute_gaussian_loss(x, target):
        return F.gaussian_nll_loss(x, target, log_var.exp().expand_as(x))

    return Comparison(
        build_backward_call(subject, x, target, learned=subject.parameters()),
        "`gaussian_nll_loss`, learned variances",
        build_backward_call(compute_gaussian_loss, x, target, learned=[log_var]),
    )


@register_cases(
    {
        "`learn_lam=True`, 512 × 1": (512, 1),
        "`learn_lam=True`, 4,099 × 3": (4099, 3),
        "`learn_lam=True`, 20,011 × 101": (20_011, 101),
    }
)
def benchmark_learned_index(rows, outputs):
    x, target = create_leaf_tensor(rows, outputs), torch.randn(rows, outputs)
    ones = torch.ones(outputs if outputs > 1 else ())
    subject = th.AdaptiveHyperbolicLoss(ones, ones / 2, learn_lam=True, lam=-ones)
    reference = BarronLoss(ones.shape)
    return Comparison(
        build_backward_call(subject, x, target, learned=subject.parameters()),
        "Barron's adaptive loss",
        build_backward_call(reference, x, target, learned=reference.parameters()),
    )


@register_cases(
    {
        "spectral loss, 4 × 1,001, learned ξ in 3 bands": (4, 1001),
        "spectral loss, 256 × 8,192, learned ξ in 3 bands": (256, 8192),
    }
)
def benchmark_spectral_loss(series_count, sample_count):
    x, target = (
        create_leaf_tensor(series_count, sample_count),
        torch.randn(series_count, sample_count),
    )
    subject = th.HyperbolicSpectralLoss(1.0, 2.0, edges=[0.01, 0.1, 0.3, 0.5], learn_xi=True)

    def compute_fft_power(x, target):
        return torch.view_as_real(torch.fft.rfft((x - target).double())).square().sum()

    return Comparison(
        build_backward_call(subject, x, target, learned=subject.parameters()),
        "the power of a float64 FFT",
        build_backward_call(compute_fft_power, x, target),
        is_floor=True,
    )


def build_distribution_pair(subject, reference, *parameters):
    tensors = [torch.as_tensor(value, dtype=torch.float64) for value in parameters]
    return subject.from_scipy(*tensors), reference(*parameters)


@register_cases(
    {
        "`log_prob`, 101 values": ("log_prob", "logpdf", 101),
        "`log_prob`, 1,000,003 values": ("log_prob", "logpdf", 1_000_003),
        "`cdf`, 3 values": ("cdf", "cdf", 3),
        "`cdf`, 1,009 values": ("cdf", "cdf", 1009),
    }
)
def benchmark_density(method_name, reference_method_name, count):
    subject, reference = build_distribution_pair(GH, stats.genhyperbolic, 2.3, 3, 2)
    x = subject.sample((count,))
    return Comparison(
        partial(getattr(subject, method_name), x),
        "SciPy",
        partial(getattr(reference, reference_method_name), x.numpy()),
    )


@register_cases(
    {
        "multivariate `log_prob`, 101 points, d = 3": (101, 3),
        "multivariate `log_prob`, 10,007 points, d = 404": (10_007, 404),
    }
)
def benchmark_multivariate(count, dof):
    loc, dispersion = torch.zeros(dof).double(), torch.eye(dof).double() + 0.5 / dof
    subject = th.MultivariateGeneralizedHyperbolic(-0.5, 2.0, loc + 0.01, 1.0, loc, dispersion)
    normal, x = torch.distributions.MultivariateNormal(loc, dispersion), subject.sample((count,))
    floor = partial(normal.log_prob, x)
    return Comparison(partial(subject.log_prob, x), "`MultivariateNormal`", floor, is_floor=True)


def compare_with_rvs(subject, reference, count):
    draw = partial(reference.rvs, (count, *subject.batch_shape), rng)
    return Comparison(partial(subject.sample, (count,)), "SciPy", draw)


@register_cases(
    {
        "`sample`, hyperbolic, 101 draws": (101, GH, stats.genhyperbolic, 1, 3, 2),
        "`sample`, hyperbolic, 1e6 draws": (10**6, GH, stats.genhyperbolic, 1, 3, 2),
        "`sample`, inverse Gaussian family, 1e6 draws": (10**6, GIG, stats.geninvgauss, 1, 3),
    }
)
def benchmark_sampling(count, *specification):
    return compare_with_rvs(*build_distribution_pair(*specification), count)


@register_cases({"`sample`, 1,009 laws × 101 draws": (1009, 101)})
def benchmark_batch_sampling(batch_size, count):
    parameters = rng.uniform(-3, 3, batch_size), rng.uniform(1.1, 5, batch_size), 1
    return compare_with_rvs(*build_distribution_pair(GH, stats.genhyperbolic, *parameters), count)


@register_cases(
    {
        "`fit`, 101 points, λ free": (1, 101, None),
        "`fit`, 5,003 points, λ = 1": (1, 5003, 1),
        "`fit`, 20 samples of 503, λ = −½": (20, 503, -0.5),
    }
)
def benchmark_fit(samples, points, lam):
    warnings.simplefilter("ignore")
    data = stats.genhyperbolic(1, 1.5, -0.6).rvs((samples, points), rng)
    fixed = {} if lam is None else {"fp": lam}
    return Comparison(
        partial(GH.fit, data, lam),
        "SciPy",
        lambda: [stats.genhyperbolic.fit(sample, **fixed) for sample in data],
    )
