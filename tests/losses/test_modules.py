"""The losses with learnable parameters."""

import math

import pytest
import torch
from tensor_helpers import sample_normal
from torch.testing import assert_close

import torchhyp as th


def test_two_way_broadcast_warns():
    with pytest.warns(UserWarning, match="both broadcast"):
        th.AdaptiveHyperbolicLoss()(sample_normal(5, 1), sample_normal(5))


def test_adaptive_loss_recovers_scale_and_xi():
    count, scale, xi = 20_000, torch.tensor([0.5, 3.0]), torch.tensor([0.5, 0.8])
    data = th.Hyperbolic(0.0, scale[:, None], xi).sample((count,))[..., 0].double()
    criterion = th.AdaptiveHyperbolicLoss(torch.ones(2), torch.full((2,), 0.3)).double()
    optimizer = torch.optim.LBFGS(
        criterion.parameters(), max_iter=50, line_search_fn="strong_wolfe"
    )

    def evaluate_loss():
        optimizer.zero_grad()
        loss = criterion(0 * data, data)
        loss.backward()
        return loss

    optimizer.step(evaluate_loss)
    # Five standard errors, which are at most 1.2/√n in ln scale and 2.2/√n in ξ.
    assert_close(criterion.scale.float(), scale, rtol=6 / count**0.5, atol=0)
    assert_close(criterion.xi.float(), xi, rtol=0, atol=11 / count**0.5)


@pytest.mark.parametrize("scale", [1e-23, 1e21])
def test_adaptive_loss_avoids_float32_underflow_and_overflow(scale):
    x = torch.randn(50)
    actual = th.AdaptiveHyperbolicLoss(scale)(scale * x, 0 * x)
    assert_close(actual, th.AdaptiveHyperbolicLoss()(x, 0 * x) + math.log(scale))


def test_band_with_lines_learns_a_larger_xi():
    phases = torch.arange(256.0)[:, None] * torch.tensor([70, 90, 110]) * 2 * math.pi / 256
    x = torch.randn(40, 256) + 0.5 * phases.sin().sum(1)
    criterion = th.HyperbolicSpectralLoss(256.0, 2 / 256, edges=[1, 64, 128], learn_xi=True)
    criterion(x, 0 * x).backward()
    assert criterion.xi_logit.grad.sign().tolist() == [1, -1]
