import math

import numpy as np
import pytest
import torch
from parametric_helpers import (
    PRIORS,
    assert_within_posterior,
    build_frequencies,
    compute_psd,
    draw_chi_squared,
)
from torch.distributions import HalfNormal, Independent, Normal, Uniform

import torchhyp as th

TRUTH = {"noise": 1e-42, "amplitude": 3e-42, "slope": 1.0}


def simulate_power(generator, count=2000, batch_shape=(), **truth):
    f = build_frequencies(count, generator.device)
    return th.Power(
        compute_psd(f, **TRUTH | truth) * draw_chi_squared(generator, *batch_shape, count), f
    )


def integrate_on_grid(power, limits):
    """Return the evidence and marginals by the midpoint rule in (ln noise, ln amplitude, slope)."""
    axes = [low + (high - low) * (np.arange(n) + 0.5) / n for low, high, n in limits]
    f, r = power.frequencies.cpu().numpy(), power.values.cpu().numpy()
    bump = (f / 5) ** axes[2][:, None] * np.exp(-f / 10) * np.exp(axes[1])[:, None, None]
    variances = (np.exp(noise) * (1 + (0.3 / f) ** 4) + bump for noise in axes[0])
    logs = np.stack([-(np.log(2 * np.pi * v) + r / (2 * v)).sum(-1) for v in variances])
    weights = np.exp(logs - logs.max())
    volume = np.prod([axis[1] - axis[0] for axis in axes]) / (math.log(1e8) * math.log(1e10) * 5)
    marginals = [weights.sum(tuple({0, 1, 2} - {k})) / weights.sum() for k in range(3)]
    return logs.max() + np.log(weights.sum() * volume), axes, marginals


@pytest.mark.parametrize("amplitude", [6e-42, 8e-43, 0], ids=["loud", "marginal", "absent"])
def test_whittle_posterior_matches_brute_force_grid(amplitude, generator):
    power = simulate_power(generator, 600, amplitude=amplitude)
    model = th.Parametric(power, compute_psd, PRIORS, likelihood="whittle")
    posterior = th.fit(model, draws=4000, seed=0)  # a quantile's Monte Carlo error is below 0.03 sd
    log_noise, log_amplitude = math.log(1e-42), math.log(amplitude or 1e-42)
    limits = [(log_noise - 1.5, log_noise + 0.6, 90), (math.log(1e-48), log_amplitude + 1.5, 150)]
    limits.append((-2, 3, 100))
    if amplitude > 1e-42:
        limits[0] = (log_noise - 1.5, log_noise + 1.2, 60)
        limits[1:] = (log_amplitude - 0.8, log_amplitude + 0.8, 50), (0.4, 1.6, 60)
    log_evidence, axes, marginals = integrate_on_grid(power, limits)
    assert max(marginals[0][0], marginals[0][-1], marginals[1][-1]) < 1e-4, "the grid is too small"
    assert posterior.log_evidence.item() == pytest.approx(log_evidence, abs=0.1)
    for name, axis, marginal in zip(PRIORS, axes, marginals, strict=True):
        levels = [0.05, 0.16, 0.5, 0.84, 0.95]
        actual = posterior.quantile(name, levels).cpu().numpy()
        expected = np.interp(levels, marginal.cumsum(), axis + (axis[1] - axis[0]) / 2)
        sd = np.sqrt(marginal @ axis**2 - (marginal @ axis) ** 2)
        np.testing.assert_allclose(
            actual if name == "slope" else np.log(actual), expected, atol=0.15 * sd, rtol=0
        )


@pytest.mark.parametrize("likelihood", ["whittle", "hyperbolic"])
def test_constant_variance_has_evidence_of_binned_model(likelihood, generator):
    x = torch.randn(4096, generator=generator, device=generator.device)
    power, prior = th.whiten(x, 2.0, psd=1.0, taper=False), Normal(0.0, 1.0)
    binned = th.fit(th.Binned(power, 1, likelihood=likelihood, priors={"log_variance": prior}))
    model = th.Parametric(power, lambda f, a: a.exp(), {"a": prior}, likelihood=likelihood)
    posterior = th.fit(model, seed=0)
    assert posterior.log_evidence.item() == pytest.approx(binned.log_evidence.item(), abs=0.1)


def test_bayes_factors_do_not_depend_on_whitening(generator):
    x = th.colored_noise(lambda f: 1 + 1 / f, 2**13, 8.0, periodic=True, generator=generator)
    factors = []
    for psd in (None, 5.0):
        power = th.whiten(x, 8.0, psd=psd, band=(0.1, 4), taper=False)
        evidences = [
            th.fit(
                th.Parametric(power, lambda f, a, b: a + b / f, {"a": (0, 3), "b": prior}), seed=0
            ).log_evidence
            for prior in ((0, 3), 1.1)
        ]
        factors.append((evidences[0] - evidences[1]).item())
    assert factors[0] == pytest.approx(factors[1], abs=0.2)


@pytest.mark.parametrize("likelihood", ["hyperbolic", "student-t"])
def test_each_band_has_own_shape(likelihood, generator):
    power = simulate_power(generator, 8000)
    normal = torch.randn(4000, generator=generator, device=generator.device)
    power.values[4000:] *= (0.6 * normal - 0.18).exp()
    posterior = th.fit(
        th.Parametric(power, compute_psd, PRIORS, likelihood=likelihood, bands=2), seed=0
    )
    assert posterior["xi"].shape == (4, 1000, 2)
    assert posterior.quantile("xi", 0.95)[0] < 0.2 < posterior.quantile("xi", 0.05)[1]
    torch.testing.assert_close(posterior.curve("xi", [1.0, 39.0]), posterior["xi"])
    assert_within_posterior(posterior, TRUTH)
    whittle = th.fit(th.Parametric(power, compute_psd, PRIORS, likelihood="whittle"), seed=0)
    assert posterior.log_evidence > whittle.log_evidence + 20


@pytest.mark.parametrize(
    "prior",
    [
        th.LogUniform(1e-80, 1e10),
        (0, 1e-30),
        (-1e-40, 1e-40),
        HalfNormal(torch.tensor(1e-41, dtype=torch.float64)),
        Normal(*torch.tensor([0, 1e-41], dtype=torch.float64)),
    ],
    ids=["log-uniform", "uniform", "signed", "half-normal", "normal"],
)
def test_mode_is_found_under_wide_priors(prior, generator):
    priors = {"noise": prior, "amplitude": prior, "slope": (-20, 20)}
    model = th.Parametric(simulate_power(generator), compute_psd, priors)
    assert_within_posterior(th.fit(model, seed=0), TRUTH)


def test_invalid_element_does_not_affect_others(generator):
    power = simulate_power(generator, batch_shape=(2, 2))
    power.values[0, 1, 7] = math.nan
    priors = PRIORS | {"slope": (torch.tensor([-2.0, 0.0]), 3.0)}
    posterior = th.fit(th.Parametric(power, compute_psd, priors), draws=200, seed=0)
    assert posterior.converged.tolist() == [[True, False], [True, True]]
    assert posterior["slope"][..., 0, 1].isnan().all()
    f = power.frequencies[::500]
    parameters = [posterior[name][..., None] for name in PRIORS]
    torch.testing.assert_close(
        posterior.curve("psd", f), compute_psd(f, *parameters), atol=0, rtol=1e-12, equal_nan=True
    )


def test_fixed_vector_and_shape_priors(generator):
    def compute_from_vector(f, log_levels, slope):
        return compute_psd(f, *log_levels.exp(), slope)

    levels = Independent(Uniform(torch.full((2,), -110.0), -80.0), 1)
    priors = {"log_levels": levels, "slope": 1.0, "xi": (0.01, 0.05)}
    posterior = th.fit(
        th.Parametric(simulate_power(generator), compute_from_vector, priors), seed=0
    )
    assert list(posterior) == ["log_levels", "zeta", "xi", "excess"]
    assert 0.01 < posterior["xi"].min() < posterior["xi"].max() < 0.05
    expected = posterior.log_evidence.new_tensor([1e-42, 3e-42]).log()
    assert_within_posterior(posterior, {"log_levels": expected})


@pytest.mark.parametrize("method", [th.HMC(warmup=150), "svi"], ids=["hmc", "svi"])
def test_gradient_methods_agree_with_default(method, generator):
    model = th.Parametric(simulate_power(generator), compute_psd, PRIORS, likelihood="whittle")
    expected, actual = th.fit(model, seed=0), th.fit(model, method, draws=400, seed=0)
    assert actual.log_evidence.item() == pytest.approx(expected.log_evidence.item(), abs=0.15)
    for name in PRIORS:
        assert abs(actual[name].mean() - expected[name].mean()) < 0.25 * expected[name].std()


def test_saved_posterior_keeps_draws(generator, tmp_path):
    model = th.Parametric(simulate_power(generator), compute_psd, PRIORS, bands=2)
    posterior = th.fit(model, draws=50, seed=0)
    loaded = th.load_posterior(posterior.save(tmp_path / "posterior.nc"))
    torch.testing.assert_close(
        dict(loaded), dict(posterior), check_device=False, rtol=1e-12, atol=0
    )
    expected = posterior.curve("psd", [1.0])
    torch.testing.assert_close(model.compute_psd(loaded, [1.0]), expected, rtol=1e-12, atol=0)
    with pytest.raises(th.InputError, match="compute_psd"):
        loaded.curve("psd", [1.0])


def test_pyro_model_has_same_density(generator):
    import pyro

    model = th.Parametric(simulate_power(generator), compute_psd, PRIORS, bands=2)
    z = model.guess()
    trace = pyro.poutine.trace(pyro.condition(model.pyro_model, model.sites(z))).get_trace()
    log_jacobian = -2 * math.log(math.log(10))  # from log10 zeta to ln zeta
    assert trace.log_prob_sum().item() + log_jacobian == pytest.approx(
        model.log_prob(z).item(), abs=1e-6
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"power": [1.0, 2.0]}, "power= must be a Power"),
        ({"priors": {"noise": (0, 1)}}, "does not match"),
        ({"priors": TRUTH}, "at least one free"),
        ({"priors": PRIORS | {"slope": (torch.zeros(5), 1)}}, "batch shape"),
        ({"priors": PRIORS | {"nu": (1, 9)}, "likelihood": "student-t"}, "nu above 2"),
        ({"priors": PRIORS | {"nu": (3, 9)}}, "takes priors on"),
        ({"psd_function": lambda f, **p: np.ones(len(f))}, "torch tensor"),
        ({"psd_function": lambda f, **p: f if p["slope"] > 0 else 2 * f}, "torch.where"),
        ({"psd_function": lambda f, **p: compute_psd(f, **p).float()}, "float64"),
        ({"psd_function": lambda f, **p: compute_psd(f, **p)[:5]}, "must return"),
        ({"psd_function": lambda f, **p: compute_psd(f, **p).expand(3, -1)}, "channel axes"),
        ({"psd_function": lambda f, **p: compute_psd(f, **p) * (f != 10)}, "not at 10 Hz"),
        ({"psd_function": lambda f, **p: -compute_psd(f, **p)}, "positive"),
        ({"psd_function": lambda f, times, **p: compute_psd(f, **p)}, "segment_duration="),
        ({"shared_axes": 1}, "shared_axes=1"),
        ({"likelihood": "gamma"}, "likelihood="),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, message, generator):
    defaults = {
        "power": simulate_power(generator, 400),
        "psd_function": compute_psd,
        "priors": PRIORS,
    }
    with pytest.raises(th.InputError, match=message):
        th.Parametric(**defaults | arguments)
