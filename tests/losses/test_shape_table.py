"""The table for a learned ξ, against the direct formula."""

import math

import pytest
import torch
from tensor_helpers import sample_normal
from torch.testing import assert_close

import torchhyp as th

nll = th.hyperbolic_nll_loss


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-6), (torch.float64, 1e-12)])
@pytest.mark.parametrize("dof", [1, 2, 3, 17, 64, 65])
def test_table_for_a_learned_xi_matches_the_formula(dtype, error, dof, device):
    near = torch.logspace(-17, 0, 300, dtype=torch.float64)
    xi = torch.cat([near, 1 - near, torch.rand(400)]).to(device, dtype).requires_grad_()
    x = sample_normal(len(xi), dof, device=device) * sample_normal(len(xi), 1, device=device).exp()
    x[::7] = 0
    exact = xi.detach().double().requires_grad_()
    expected = -th.Hyperbolic(0.0, torch.ones_like(x), exact).log_prob(x)
    actual = nll(x.to(dtype), 0 * x.to(dtype), 1.0, xi, dim=-1, full=True, reduction="none")
    assert_close(actual.double(), expected, rtol=error, atol=error * dof)
    slope, expected = torch.autograd.grad(actual.sum() + expected.sum(), (xi, exact))
    assert_close(slope.double(), expected, rtol=1e-5, atol=2e-5 * dof)


def test_chunked_xi_matches_rows_and_nan_affects_one_element(device):
    x, xi = (
        sample_normal(301, 303, device=device),
        sample_normal(303, 301, device=device).sigmoid().T,
    )
    xi[5, 7] = math.nan
    actual = nll(x, 0 * x, 1.0, xi, reduction="none")
    rows = [
        nll(row, 0 * row, 1.0, xi_value, reduction="none")
        for row, xi_value in zip(x, xi, strict=True)
    ]
    assert_close(actual, torch.stack(rows), equal_nan=True)
    assert actual.isnan().nonzero().tolist() == [[5, 7]]
