import io

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import torchhyp as th


def test_each_shape_is_drawn_at_its_coordinates(device):
    alpha = torch.tensor([5.0, 13.0], device=device, requires_grad=True)
    ax = th.shape_triangle(
        {
            "skewed": th.GeneralizedHyperbolic.nig(alpha, torch.tensor([4.0, -12.0]).to(device), 1),
            "symmetric": th.Hyperbolic(torch.zeros(3), 1.0, 0.25),
            "draws": (0, np.full((2, 20), 0.5)),
        }
    )
    skewed, symmetric, draws = (np.asarray(points.get_offsets()) for points in ax.collections)
    np.testing.assert_allclose(skewed, [[0.4, 0.5], [-12 / 13 / 6**0.5, 6**-0.5]], rtol=1e-6)
    assert (symmetric.tolist(), draws.tolist()) == ([[0, 0.25]], [[0, 0.5]] * 40)
    assert [text.get_text() for text in ax.get_legend().texts] == ["skewed", "symmetric", "draws"]
    ax.figure.savefig(io.BytesIO())


def test_plot_uses_given_axes():
    ax = Figure().add_subplot()
    assert th.shape_triangle(th.GeneralizedHyperbolic.student_t(4.0), ax=ax) is ax
    assert ax.collections[0].get_offsets().tolist() == [[0, 1]]
    assert ax.get_legend() is None


def test_point_outside_triangle_raises_input_error():
    with pytest.raises(th.InputError, match="triangle"):
        th.shape_triangle((0.5, 0.2))
