import math

import numpy as np
import pytest
import torch

from torchhyp.numerics.interpolate import blend_neighbors, interpolate_linear


@pytest.mark.parametrize("node_count", [1, 2, 17])
def test_interpolate_linear_matches_numpy(node_count, device):
    rng = np.random.default_rng(0)
    nodes, values = np.sort(rng.random(node_count)), rng.normal(size=(3, node_count))
    x = np.r_[rng.uniform(-0.5, 1.5, 100), nodes, nodes + 1e-9]
    actual = interpolate_linear(*(torch.tensor(a, device=device) for a in (nodes, values, x)))
    expected = [np.interp(x, nodes, row) for row in values]
    np.testing.assert_allclose(actual.cpu(), expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("neighbor", [math.nan, -math.inf])
def test_blend_at_node_ignores_nonfinite_neighbor(neighbor):
    values = torch.tensor([neighbor, 2.0, neighbor])
    actual = blend_neighbors(values, torch.tensor([0, 1]), torch.tensor([1.0, 0.0]))
    assert actual.tolist() == [2, 2]
