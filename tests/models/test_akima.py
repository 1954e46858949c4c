import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import Akima1DInterpolator

from torchhyp.models.spline.akima import Akima, interpolate_akima


@given(st.integers(2, 12), st.sampled_from(["akima", "makima"]), st.booleans(), st.integers(0, 999))
def test_akima_matches_scipy(count, method, stepped, seed):
    rng = np.random.default_rng(seed)
    knots, values = rng.uniform(0.1, 1, count).cumsum(), rng.normal(size=(3, count))
    values = values.round() if stepped else values  # with linear intervals
    x = np.append(rng.uniform(knots[0], knots[-1], 50), knots)
    expected = [Akima1DInterpolator(knots, row, method=method)(x) for row in values]
    knots, values, x = map(torch.tensor, (knots, values, x))
    np.testing.assert_allclose(Akima(knots, x, method)(values), expected, atol=1e-9)
    np.testing.assert_allclose(interpolate_akima(knots, values, x, method), expected, atol=1e-9)


@pytest.mark.parametrize("method", ["akima", "makima"])
def test_akima_has_gradients_even_when_flat(method):
    spline = Akima(torch.arange(6.0).double(), torch.linspace(0, 5, 17).double(), method)
    values = torch.tensor(np.random.default_rng(0).normal(size=6), requires_grad=True)
    assert torch.autograd.gradcheck(spline, values)
    expected = torch.autograd.functional.jacobian(spline, values)
    torch.testing.assert_close(spline.compute_jacobian(values).T, expected, atol=1e-6, rtol=0)
    assert torch.autograd.functional.jacobian(spline, 0 * values).abs().max() < 2


@pytest.mark.parametrize("interpolation", ["akima", "makima"])
def test_distant_step_does_not_change_the_curve(interpolation):
    x = torch.arange(20.0).double()
    spline = Akima(x, torch.tensor([2.5, 4.5]).double(), interpolation)
    assert spline((x >= 4) + 1e10 * (x >= 15).double()).tolist() == pytest.approx([0, 1])
