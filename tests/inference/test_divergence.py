import math

import numpy as np
import pytest
import torch
from scipy import signal, stats
from scipy.spatial.distance import jensenshannon

import torchhyp as th


def sample_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.mark.parametrize(("shift", "scale"), [(0.2, 1), (0, 1.25), (1.5, 2)])
def test_divergence_matches_integral(shift, scale, device):
    x = np.linspace(-20, 20, 8001)
    exact = jensenshannon(stats.norm.pdf(x), stats.norm.pdf(x, shift, scale)) ** 2
    first, second = sample_normal(2, 4, 5000, 20).to(device)
    value, floor = th.js_divergence(first, shift + scale * second)
    error = 4 * value.std().item() / 20**0.5
    # Histograms lose a little of the difference.
    assert 0.97 * exact - error < (value - floor).mean() < exact + error


@pytest.mark.parametrize("autocorrelation", [0, 0.9])
def test_floor_equals_mean_divergence_of_identical_distributions(autocorrelation):
    chains = signal.lfilter(
        [1], [1, -autocorrelation], sample_normal(2, 4, 2100, 100).numpy(), axis=2
    )
    value, floor = th.js_divergence(*chains[:, :, 100:])
    assert abs(floor.mean() - value.mean()) < 4 * value.std() / 10


def test_divergence_bounds_scale_invariance_and_nan_draws():
    x, y = sample_normal(2, 4000)
    assert th.js_divergence(x, x).value == th.js_divergence(0 * x, 0 * y).value == 0
    assert th.js_divergence(0 * x, 0 * x + 1).value == pytest.approx(math.log(2))
    assert th.js_divergence(x, y + 100).value == pytest.approx(math.log(2))
    assert th.js_divergence(1e-42 * x.exp(), 1e-42 * y.exp()) == th.js_divergence(x, y)
    pair = torch.stack([y, y.where(y < 2, math.nan)], -1)[None]
    assert th.js_divergence(x, pair).value.isnan().tolist() == [False, True]


def test_divergences_use_common_parameters():
    x, y = sample_normal(2, 1000)
    actual = th.js_divergences({"a": x, "b": x}, {"b": y, "c": y})
    assert actual == {"b": th.js_divergence(x, y)}
    with pytest.raises(th.InputError, match="in common"):
        th.js_divergences({"a": x}, {"b": y})
    with pytest.raises(th.InputError, match="draws or more"):
        th.js_divergence(x[:10], y)
    with pytest.raises(th.InputError, match="broadcast"):
        th.js_divergence(sample_normal(1, 100, 2), sample_normal(1, 100, 3))
