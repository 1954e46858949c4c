import math

import numpy as np
import pytest
import torch
from scipy import stats

import torchhyp as th
from torchhyp.distributions.score import compute_score

GH = th.GeneralizedHyperbolic


def sample_data(*shape):
    values = stats.genhyperbolic(1, 1.5, -0.6, 2, 3).rvs(
        shape, random_state=np.random.default_rng(0)
    )
    return torch.from_numpy(values)


@pytest.mark.parametrize(
    ("name", "hyperbolic", "nig", "xi"),
    [
        ("mamquam", -5542.065617, -5542.422044, 0.30944),
        ("resistors", 426.793453, 426.706280, 0.38555),
    ],
)
def test_reference_datasets_match_known_likelihoods(name, hyperbolic, nig, xi, real_data, device):
    data = torch.from_numpy(np.loadtxt(real_data / "fits" / f"{name}.txt")).to(device)
    fitted = GH.fit(data, lam=torch.tensor([1, -0.5]))
    actual = fitted.log_prob(data[:, None]).sum(0).tolist()
    assert actual == pytest.approx([hyperbolic, nig], abs=2e-6)
    assert GH.fit(data * 1e-21, lam=1).xi.item() == pytest.approx(xi, abs=2e-5)


@pytest.mark.parametrize("lam", [1, -0.5, None])
def test_fit_converges_to_at_least_scipy_likelihood(lam, device):
    data = sample_data(1500)
    fitted = GH.fit(data.to(device), lam)
    assert fitted.converged
    scipy_parameters = stats.genhyperbolic.fit(data, **({} if lam is None else {"fp": lam}))
    log_likelihood = stats.genhyperbolic.logpdf(data, **fitted.to_scipy()).sum()
    assert log_likelihood == pytest.approx(fitted.log_likelihood.item(), abs=1e-8)
    assert log_likelihood > stats.genhyperbolic.logpdf(data, *scipy_parameters).sum() - 1e-6


def test_closed_form_score_matches_autograd():
    data = sample_data(1, 20)

    def compute_mean_log_prob(point):
        lam, zeta, theta, delta, loc = point[0], point[1].exp(), point[2], point[3].exp(), point[4]
        distribution = GH(lam, zeta / delta * theta.cosh(), zeta / delta * theta.sinh(), delta, loc)
        return distribution.log_prob(data).mean()

    point = torch.tensor([-1.3, 0.4, 0.7, 0.2, 0.5], dtype=torch.float64)
    functional = torch.autograd.functional
    expected = [f(compute_mean_log_prob, point) for f in (functional.jacobian, functional.hessian)]
    actual = [
        part[0] for part in compute_score(data, point[None], point[None, :1], is_lam_free=True)
    ]
    torch.testing.assert_close(
        actual, [compute_mean_log_prob(point), *expected], rtol=1e-10, atol=1e-12
    )


@pytest.mark.parametrize("scale", [1e-200, 1e-21, -1.0, 1e150])
def test_fit_is_invariant_to_scale_and_shift(scale):
    data = sample_data(500)
    unit, scaled = GH.fit(data, 1), GH.fit((data + 1e4) * scale, 1)
    assert scaled.xi.item() == pytest.approx(unit.xi.item(), abs=1e-4)
    expected = unit.log_likelihood.item() - 500 * math.log(abs(scale))
    assert scaled.log_prob((data + 1e4) * scale).sum().item() == pytest.approx(expected, abs=1e-6)


def test_batch_matches_single_fits_and_flags_invalid_samples():
    data = sample_data(2, 2, 800)
    data[0, 1, 5], data[1, 0] = math.nan, 7.0
    with pytest.warns(RuntimeWarning, match="2 of 4"):
        fitted = GH.fit(data, lam=-0.5)
    assert fitted.converged.tolist() == [[True, False], [False, True]]
    assert fitted.xi[0, 1].isnan()
    torch.testing.assert_close(fitted.alpha[1, 1], GH.fit(data[1, 1], lam=-0.5).alpha)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("distribution", "boundary"),
    [(stats.uniform, "gaussian"), (stats.cauchy, "heavy-tailed"), (stats.expon, "skew")],
)
def test_boundary_fit_warns_and_has_consistent_likelihood(distribution, boundary, dtype):
    data = torch.from_numpy(distribution.ppf(np.linspace(0, 1, 302)[1:-1])).to(dtype)
    with pytest.warns(th.BoundaryWarning) as caught:
        fitted = GH.fit(data, lam=1)
    assert any(boundary in str(warning.message) for warning in caught)
    assert fitted.on_boundary & fitted.boundaries[boundary] & fitted.converged
    assert fitted.alpha.dtype == dtype
    assert fitted.log_prob(data).sum().item() == pytest.approx(
        fitted.log_likelihood.item(), abs=0.01
    )


def test_lists_arrays_and_inference_mode():
    data = sample_data(300)
    expected = GH.fit(data, 1).xi
    with torch.inference_mode():
        for converted in (data.tolist(), data.numpy()[::-1], data.clone()):
            torch.testing.assert_close(GH.fit(converted, 1).xi, expected)


@pytest.mark.parametrize(
    "data",
    [[1.0, 2.0], [3.0] * 9, [1, 2, 3, 4, 5, math.inf], np.ma.masked_equal(range(9), 4), ["a"] * 9],
)
def test_invalid_data_raise_input_error(data):
    with pytest.raises(th.InputError, match=r"points|constant|real"):
        GH.fit(data)
