"""Divergences, against known values, torch's closed forms and Monte Carlo."""

import math

import pytest
import torch
from tensor_helpers import as_double
from torch import distributions as D
from torch.testing import assert_close

import torchhyp as th

GH, GIG = th.GeneralizedHyperbolic, th.GeneralizedInverseGaussian


def build_hyperbolic(loc, scale, xi):
    return th.Hyperbolic(loc, scale, xi, elementwise=True)


def test_known_values():
    p = th.Hyperbolic(0.0, 1.0, 0.5)
    assert D.kl_divergence(p, D.Normal(0.0, 1.0)).item() == pytest.approx(0.0093571, abs=1e-7)
    assert D.kl_divergence(p, th.Hyperbolic(1.0, 2.0, 0.2)).item() == pytest.approx(0.4491797)
    assert D.kl_divergence(p, p) == 0
    assert D.kl_divergence(GH.student_t(1.0), D.Normal(0.0, 1.0)) == math.inf


@pytest.mark.parametrize("p_xi", [0.0, 1.0])
@pytest.mark.parametrize("q_xi", [0.0, 1.0])
def test_limits_match_torch(p_xi, q_xi, device):
    def build_limit(loc, scale, xi):
        return D.Laplace(loc, scale / 2**0.5) if xi else D.Normal(loc, scale)

    p_values = as_double([[0], [1e-9], [0.3], [-4], [200]], device), as_double(2.0, device)
    q_values = as_double(0.0, device), as_double([1e-3, 1, 1e4], device)
    p, q = build_hyperbolic(*p_values, p_xi), build_hyperbolic(*q_values, q_xi)
    p_limit, q_limit = build_limit(*p_values, p_xi), build_limit(*q_values, q_xi)
    pairs = [(p, q), *([] if p_xi else [(p_limit, q)]), *([] if q_xi else [(p, q_limit)])]
    for pair in pairs:
        assert_close(
            D.kl_divergence(*pair), D.kl_divergence(p_limit, q_limit), rtol=1e-8, atol=1e-8
        )


def test_gradients():
    def compute_divergences(loc, scale, xi, other_xi):
        p, q = build_hyperbolic(loc, scale, xi), build_hyperbolic(0.2, 1.5, other_xi)
        normal = D.Normal(-loc, scale.sqrt())
        return tuple(D.kl_divergence(*pair) for pair in ((p, q), (q, p), (p, normal), (normal, q)))

    inputs = [as_double(v).requires_grad_() for v in ([0.2, -3], [1, 0.1], [0.3, 0.95], 0.6)]
    assert torch.autograd.gradcheck(compute_divergences, inputs, fast_mode=True)
    inputs[2:] = [as_double(v).requires_grad_() for v in ([0, 1], [[0], [1]])]
    total = sum(value.sum() for value in compute_divergences(*inputs))
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(total, inputs))


def test_shapes_dtypes_and_small_scales():
    p, q = th.Hyperbolic(0.0, 1e-23, 0.5).expand((4, 1)), D.Normal(torch.zeros(3), 1e-23)
    assert_close(D.kl_divergence(p, q), torch.full((4, 3), 0.0093571))
    assert D.kl_divergence(q, p).shape == (4, 3)
    assert D.kl_divergence(p.expand((4, 3)).to_event(1), D.Independent(q, 1)).shape == (4,)
    vector = th.Hyperbolic(torch.zeros(3), 1.0, 0.5)
    for pair in ((vector, vector), (vector, q), (q, vector)):
        with pytest.raises(NotImplementedError):
            D.kl_divergence(*pair)


LOC, COVARIANCE = as_double([0.5, -1]), as_double([[2, 0.5], [0.5, 1]])
SKEWED = th.MultivariateGeneralizedHyperbolic(-0.5, 2.0, 0.5 * LOC, 1.0, LOC, COVARIANCE)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (GH.nig(2.0, 1.0, 1.0), D.Normal(0.3, 2.0)),
        (th.Hyperbolic(LOC[:1], 1.0, 0.9), th.Hyperbolic(LOC[1:], 2.0, 0.4)),
        (th.Hyperbolic(LOC, 1.5, 0.8), D.Independent(D.Normal(-LOC, 2.0), 1)),
        (th.Hyperbolic(LOC, 1.5, 0.8), D.MultivariateNormal(-LOC, COVARIANCE)),
        (SKEWED, D.Independent(D.Normal(-LOC, 2.0), 1)),
        (SKEWED, D.MultivariateNormal(-LOC, COVARIANCE)),
        (GIG(0.7, 1.5, 2.0), GIG(-1.0, 0.5, 1.0)),
        (GIG(0.7, 0.0, 2.0), GIG(2.0, 0.0, 1.0)),
    ],
)
def test_matches_monte_carlo(p, q):
    draws = p.sample((100_000,))
    log_ratio = p.log_prob(draws) - q.log_prob(draws)
    assert (D.kl_divergence(p, q) - log_ratio.mean()).abs() < 4 * log_ratio.std() / 100_000**0.5
