"""Storing and plotting every kind of posterior."""

import warnings

import numpy as np
import pytest
import torch
from torch import distributions as D

import torchhyp as th
from torchhyp.inference.storage import deserialize_posterior, serialize_posterior
from torchhyp.models.parameters import SiteParameters

SHORT_HMC = th.HMC(warmup=10)


class QuadraticModel(th.Model):
    def log_likelihood(self, z):
        return -z.square().sum(-1)


@pytest.fixture(scope="module")
def fits():
    f = np.linspace(1, 10, 600)
    r = np.random.default_rng(0).chisquare(2, (2, 600)) * f
    r[1, 0] = np.nan
    power, vector = th.Power(r, f), D.Independent(D.Normal(torch.zeros(2), 1), 1)
    selected = {
        "quadrature": (th.Binned(power, 3), "auto"),
        "bounded": (th.Binned(power, 3, priors={"variance": D.Uniform(1.5, 50)}), "auto"),
        "student-t": (th.Binned(power, 3, likelihood="student-t"), "auto"),
        "whittle": (th.Binned(power, 3, likelihood="whittle"), th.SVI(max_steps=5)),
        "hmc": (th.Binned(power, 3), SHORT_HMC),
        "spline": (th.Spline(power, 4, xi_knots=2), SHORT_HMC),
        "own": (QuadraticModel({"slope": D.Normal(0, 1), "ends": vector}, (2,)), SHORT_HMC),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", th.ConvergenceWarning)
        return {name: th.fit(*pair, draws=30, seed=0) for name, pair in selected.items()}


@pytest.mark.parametrize(
    "kind", ["quadrature", "bounded", "student-t", "whittle", "hmc", "spline", "own"]
)
def test_saved_posterior_loads_unchanged(kind, fits, tmp_path):
    posterior = fits[kind]
    path = posterior.save(tmp_path / "new" / "posterior.nc")
    loaded = th.load_posterior(str(path))

    def get_contents(fit):
        curves = [] if kind == "own" else [fit.curve("level", [2.0, 7.0])]
        quantiles = {name: fit.quantile(name, [0.1, 0.9]) for name in fit}
        return dict(fit), quantiles, curves, fit.statistics, fit.transitions, fit.converged

    torch.testing.assert_close(get_contents(loaded), get_contents(posterior), equal_nan=True)
    assert loaded.diagnosis == posterior.diagnosis
    arviz = pytest.importorskip("arviz")
    inference_data = arviz.from_netcdf(path)
    assert set(inference_data.posterior.data_vars) == set(posterior)
    if posterior.transitions:
        assert inference_data.sample_stats["diverging"].dims[:3] == ("chain", "draw", "batch_0")
    if kind == "own":
        energy = inference_data.sample_stats["energy"]
        assert np.isfinite(energy.diff("draw").var("draw") / energy.var("draw")).all()


def test_named_quantities_load_without_their_class(tmp_path):
    class DerivedParameters(SiteParameters):
        names = ("x", "x/2", "draw")

        def get_event_dims(self, name):
            return () if name == "draw" else ("x_index",)

        def compute_value(self, name, z):
            return {"x": z, "x/2": z / 2, "draw": z.sum(-1)}[name]

    model = QuadraticModel({"x": D.Normal(torch.zeros(3), 1)}, (2,))
    model.parameters = DerivedParameters({"x": 3})
    posterior = th.fit(model, "svi", draws=20, seed=0)
    loaded = th.load_posterior(posterior.save(tmp_path / "first.nc"))
    for restored in (loaded, th.load_posterior(loaded.save(tmp_path / "second.nc"))):
        torch.testing.assert_close(dict(restored), dict(posterior), rtol=0, atol=0)
        torch.testing.assert_close(restored.statistics, posterior.statistics, equal_nan=True)
    with pytest.raises(th.InputError, match="no curves"):
        loaded.curve("x", [1.0])


@pytest.mark.parametrize("priors", [None, {"variance": D.Uniform(0.5, 2.0)}])
def test_large_quadrature_fit_is_stored_compactly_with_the_same_draws(priors, tmp_path):
    r = np.random.default_rng(0).chisquare(2, (600, 1, 200))
    r[7] *= 2  # at the prior's bound
    posterior = th.fit(th.Binned(th.Power(r, np.arange(200)), 1, priors=priors), seed=2**40)
    for _ in range(2):
        groups = serialize_posterior(posterior, ["series", "channel"])
        assert sum(group.nbytes for group in groups.values()) < 6e6
        loaded, preview = deserialize_posterior(groups), groups["posterior"]["xi"].values
        assert torch.equal(loaded.coordinates, posterior.coordinates)
        np.testing.assert_allclose(preview, posterior["xi"][:, : preview.shape[1]], rtol=1e-5)
        posterior = loaded


def test_invalid_paths_raise_input_error(fits, tmp_path):
    with pytest.raises(th.InputError, match="is a directory"):
        fits["own"].save(tmp_path)
    with pytest.raises(th.InputError, match="no file"):
        th.load_posterior(tmp_path / "absent.nc")
    path = fits["own"].save(tmp_path / "posterior.nc")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(th.InputError, match="damaged"):
        th.load_posterior(path)


def test_derived_quantities_are_consistent(fits):
    posterior = fits["quadrature"]
    alpha, delta = posterior["alpha"], posterior["delta"]
    torch.testing.assert_close(alpha * delta, posterior["zeta"], equal_nan=True)
    torch.testing.assert_close((delta / alpha).log10(), posterior["log10_level"], equal_nan=True)
    large_sample = th.fit(
        th.Binned(th.Power(np.arange(1, 90.0) ** 2, np.arange(89)), 1), draws=20_000, seed=0
    )
    for name in ("alpha", "delta"):
        below = (large_sample[name] < large_sample.quantile(name, 0.2)).double().mean()
        assert abs(below - 0.2) < 0.015
    with pytest.raises(AttributeError, match="HMC"):
        _ = posterior.r_hat


def test_corner_plot(fits):
    both = {name: fits[name] for name in ("hmc", "whittle")}
    figure = th.corner_plot(both, element=(0, 2), truths={"variance": 7})
    variance, pair, shape = figure.axes
    assert (pair.get_xlabel(), pair.get_ylabel()) == ("variance", "log₁₀ ζ")
    assert (len(variance.patches), len(shape.patches)) == (2, 1)
    assert variance.lines[0].get_xdata() == [7, 7]
    assert [text.get_text() for text in figure.legends[0].texts] == list(both)
    assert len(th.corner_plot(fits["own"]).axes) == 6


def test_trace_plot(fits):
    trace = th.trace_plot(fits["spline"], ["xi"]).axes[2]
    assert trace.get_ylabel() == "ξ [1]"
    draws = [line.get_ydata() for line in trace.lines]
    np.testing.assert_array_equal(draws, fits["spline"]["xi"][:, :, 0, 1])


@pytest.mark.parametrize("kind", ["spline", "quadrature"])
def test_band_plot(kind, fits, tmp_path):
    figure = th.band_plot(fits[kind], truths={"variance": lambda f: f})
    median, truth = figure.axes[0].lines
    f, draws = median.get_data()
    expected = np.median(fits[kind].curve("variance", f)[:, :, 0].flatten(0, 1).numpy(), 0)
    np.testing.assert_allclose(draws, expected)
    np.testing.assert_allclose(truth.get_ydata(), f)
    figure.savefig(tmp_path / "band.png", dpi=30)


def test_invalid_plot_arguments_raise_input_error(fits):
    with pytest.raises(th.InputError, match="no usable data"):
        th.trace_plot(fits["spline"], element=1)
    with pytest.raises(th.InputError, match="no element"):
        th.corner_plot(fits["hmc"], element=(0,))
    with pytest.raises(th.InputError, match="function of frequency"):
        th.band_plot(fits["own"])
