import math
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import torchhyp as th
from torchhyp.inference.diagnostics import estimate_pareto_k
from torchhyp.inference.posterior import compute_sample_quantile

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    arviz = pytest.importorskip("arviz")


@given(
    st.integers(2, 5),
    st.integers(100, 401),
    st.floats(-0.6, 0.9),
    st.sampled_from(["plain", "apart", "wider", "ties"]),
    st.integers(0, 2**31),
)
def test_r_hat_and_ess_agree_with_arviz(chains, length, autocorrelation, defect, seed):
    noise = np.random.default_rng(seed).standard_t(3, (chains, length))
    draws = signal.lfilter([1], [1, -autocorrelation], noise)
    draws[0] = {"apart": draws[0] + 1, "wider": draws[0] * 3}.get(defect, draws[0])
    if defect == "ties":
        draws[:, 1::3] = draws[:, :-1:3]
    assert th.r_hat(draws).item() == pytest.approx(float(arviz.rhat(draws)), rel=1e-4)
    assert th.ess(draws).item() == pytest.approx(float(arviz.ess(draws)), rel=0.02)
    if length % 2 == 0:  # else a middle draw is dropped, and the two place the tails differently
        tail = arviz.ess(draws, method="tail", prob=(0.05, 0.95))
        assert th.ess(draws, "tail").item() == pytest.approx(float(tail), rel=0.02)


def test_diagnostics_are_computed_per_element(device):
    draws = torch.tensor(np.random.default_rng(0).normal(size=(4, 500, 3, 40)), device=device)
    draws[0, :, 1, 5] += 1
    draws[2, 7, 2, 39] = math.nan
    r_hat = th.r_hat(draws)
    assert (r_hat > 1.02).nonzero().tolist() == [[1, 5]]
    assert r_hat.isnan().nonzero().tolist() == th.ess(draws).isnan().nonzero().tolist() == [[2, 39]]
    torch.testing.assert_close(r_hat[1, 5], th.r_hat(draws[:, :, 1, 5]))
    assert th.r_hat(draws[:, :4]).isnan().all()
    with pytest.raises(th.InputError, match="chain, draw"):
        th.ess(draws[0, :, 0, 0])


def test_pareto_k_recovers_tail_shape(device):
    k = np.array([0.2, 0.5, 0.9])
    log_weights = k[:, None, None] * np.random.default_rng(1).exponential(size=(3, 50, 4000))
    actual = (
        estimate_pareto_k(torch.tensor(log_weights, device=device).flatten(0, 1)).view(3, 50).cpu()
    )
    np.testing.assert_allclose(actual.mean(-1), k, atol=4 * 0.14 / 50**0.5)


def test_sample_quantiles_match_numpy_and_handle_infinity():
    draws = np.random.default_rng(2).normal(size=(3, 50, 2, 4))
    expected = np.quantile(draws, [0, 0.3, 1], axis=(0, 1))
    np.testing.assert_allclose(compute_sample_quantile(torch.tensor(draws), [0, 0.3, 1]), expected)
    assert (
        compute_sample_quantile(torch.tensor([[1.0, 2, math.inf, math.inf]]).double(), 0.9)
        == math.inf
    )
