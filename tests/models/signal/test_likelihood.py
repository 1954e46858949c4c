import numpy as np
import pytest
import torch
from scipy import special, stats

import torchhyp as th

DURATION = 4.0
FREQUENCIES = np.arange(10, 106) / DURATION
PSD = 1e-42 * np.stack([FREQUENCIES, 3 + FREQUENCIES**2])
SIGMA = np.sqrt(PSD * DURATION / 4)


def draw_noise(*shape, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape, *PSD.shape))
    return SIGMA * (real + 1j * imaginary)


def compute_reference_log_prob(x, alpha, delta):
    d = x.shape[-1]
    order = (d + 1) / 2
    constant = order * np.log(alpha / delta) + (1 - d) / 2 * np.log(2 * np.pi)
    constant -= np.log(2 * alpha * special.kv(order, alpha * delta))
    return constant - alpha * np.sqrt(delta**2 + (x**2).sum(-1))


def whiten_residual(residual, joint):
    x = np.stack([residual.real, residual.imag], -1) / SIGMA[..., None]
    return np.concatenate(list(x), -1) if joint else x


DENSITIES = {
    "gaussian": ({}, lambda x: stats.norm.logpdf(x)),
    "whittle": ({"variance": 2.5}, lambda x: stats.norm.logpdf(x, scale=2.5**0.5)),
    "student-t": (
        {"level": 2.0, "nu": 3.0},
        lambda x: stats.multivariate_t(shape=2 * np.eye(x.shape[-1]), df=3).logpdf(x),
    ),
    "hyperbolic": ({"alpha": 1.5, "delta": 2.0}, lambda x: compute_reference_log_prob(x, 1.5, 2.0)),
}


@pytest.mark.parametrize("channels", ["joint", "pooled", "apart"])
@pytest.mark.parametrize("name", DENSITIES)
def test_log_likelihood_matches_reference_density(name, channels):
    data, templates, (noise, density) = draw_noise(), draw_noise(3, seed=1), DENSITIES[name]
    likelihood = th.SignalLikelihood(data, FREQUENCIES, PSD, likelihood=name, channels=channels)
    actual = likelihood(templates, **noise)
    expected = [
        density(whiten_residual(data - template, channels == "joint")).sum()
        for template in templates
    ]
    assert isinstance(actual, np.ndarray)
    np.testing.assert_allclose(actual + 2 * np.log(SIGMA).sum(), expected, rtol=1e-10)


def test_each_channel_and_band_has_its_own_noise():
    data, edges = draw_noise(), [2.0, 10.0, 20.0]
    alpha, delta = np.array([[1.0, 2.0], [3.0, 0.5]]), np.array([[0.3, 2.0], [4.0, 1.0]])
    likelihood = th.SignalLikelihood(data, FREQUENCIES, PSD, bands=edges, channels="apart")
    in_bands, band = FREQUENCIES <= 20, (FREQUENCIES >= 10).astype(int)
    expected = compute_reference_log_prob(
        whiten_residual(data, False), alpha[:, band], delta[:, band]
    )
    expected = (expected - 2 * np.log(SIGMA))[:, in_bands].sum()
    assert likelihood.noise_shape == (2, 2)
    assert likelihood(0 * data, alpha=alpha, delta=delta) == pytest.approx(expected, rel=1e-12)


def test_equivalent_psd_and_noise_arguments_agree():
    data = draw_noise()[0]
    expected = th.SignalLikelihood(data, FREQUENCIES, PSD[0])(0 * data, level=2.0, zeta=3.0)
    for psd in (lambda f: 1e-42 * f, ([1, 100], [1e-42, 1e-40]), torch.tensor(PSD[0])):
        likelihood = th.SignalLikelihood(data, FREQUENCIES, psd)
        for noise in ({"log_level": np.log(2), "xi": 0.5}, {"delta": 6**0.5, "alpha": 1.5**0.5}):
            assert likelihood(0 * data, **noise) == pytest.approx(expected, rel=1e-12)
    raw, flat = (th.SignalLikelihood(data, FREQUENCIES, psd) for psd in (None, 1e-41))
    assert raw(0 * data, variance=2e-41, xi=0.3) == pytest.approx(
        flat(0 * data, variance=2, xi=0.3)
    )


def test_the_variance_of_raw_white_noise_is_its_psd():
    rate, x = 8.0, 3 * np.random.default_rng(0).normal(size=20_001)
    data, frequencies = np.fft.rfft(x + 100) / rate, np.fft.rfftfreq(len(x), 1 / rate)
    variances = np.linspace(2, 2.5, 101)
    log_likelihoods = th.SignalLikelihood(data, frequencies, None, likelihood="whittle")(
        0 * data, variance=variances
    )
    assert variances[log_likelihoods.argmax()] == pytest.approx(2 * x.var() / rate, abs=0.005)


def test_out_of_range_noise_gives_negative_infinity_and_nan_propagates():
    likelihood = th.SignalLikelihood(draw_noise(), FREQUENCIES, PSD)
    actual = likelihood(draw_noise(), variance=[1, -1, 0, 1, np.nan], xi=[0.5, 0.5, 0.5, 1.2, 0.5])
    assert np.isfinite(actual[0])
    np.testing.assert_array_equal(actual[1:], [-np.inf, -np.inf, -np.inf, np.nan])
    at_bounds = likelihood(0 * draw_noise(), variance=1, xi=[0, 1e-7, 1 - 1e-12, 1])
    np.testing.assert_allclose(at_bounds[[0, 3]], at_bounds[[1, 2]], rtol=1e-9)


def test_tensors_keep_their_gradients(device):
    likelihood = th.SignalLikelihood(draw_noise(), FREQUENCIES, PSD, device=device)
    shape = torch.tensor(draw_noise(seed=1), device=device)
    inputs = [shape.real.new_tensor(x).requires_grad_() for x in (0.3, 1.2, 0.4)]
    torch.autograd.gradcheck(lambda a, v, xi: likelihood(a * shape, variance=v, xi=xi), inputs)


def test_emcee_matches_exact_posterior():
    emcee = pytest.importorskip("emcee")
    shape = draw_noise(seed=1) / 10
    data = 5 * shape + 2 * draw_noise()
    likelihood = th.SignalLikelihood(data, FREQUENCIES, PSD, likelihood="whittle")
    sampler = emcee.EnsembleSampler(
        64,
        2,
        lambda x: likelihood(x[:, 0, None, None] * shape, log_variance=x[:, 1]),
        vectorize=True,
    )
    initial_state = np.random.default_rng(0).normal([5, 1], 0.1, (64, 2))
    sampler.run_mcmc(
        emcee.State(initial_state, random_state=np.random.RandomState(0).get_state()), 500
    )
    draws = torch.tensor(sampler.get_chain(discard=100)[..., 0].T)

    x, y = whiten_residual(shape, True).ravel(), whiten_residual(data, True).ravel()
    estimate = x @ y / (x @ x)
    width = np.sqrt(((y - estimate * x) ** 2).sum() / (len(x) - 3) / (x @ x))
    error = 4 * width / th.ess(draws).sqrt().item()
    assert (draws.mean().item(), draws.std().item()) == pytest.approx((estimate, width), abs=error)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data": draw_noise().real}, "complex"),
        ({"frequencies": FREQUENCIES[1:]}, "one frequency for each"),
        ({"frequencies": FREQUENCIES[::-1]}, "increasing"),
        ({"frequencies": FREQUENCIES**2}, "duration= is required"),
        ({"psd": None, "likelihood": "gaussian"}, "requires psd="),
        ({"psd": -PSD}, "positive"),
        ({"psd": PSD[:, 1:]}, "psd= has"),
        ({"psd": ([1, 5], [1, 1])}, "covers only 1 to 5"),
        ({"likelihood": "cauchy"}, "one of gaussian"),
        ({"channels": "both"}, "one of joint"),
        ({"bands": [1, 2, 20]}, "every band"),
    ],
)
def test_invalid_constructor_arguments_raise_input_error(overrides, message):
    with pytest.raises(th.InputError, match=message):
        th.SignalLikelihood(
            **{"data": draw_noise(), "frequencies": FREQUENCIES, "psd": PSD} | overrides
        )


@pytest.mark.parametrize(
    ("template", "noise", "message"),
    [
        (draw_noise()[0], {"variance": 1, "xi": 0.1}, "must end with"),
        (draw_noise(), {"variance": 1}, "needs variance and zeta"),
        (draw_noise(), {"variance": 1, "nu": 3}, "nu"),
        (draw_noise(3), {"variance": np.ones(4), "xi": 0.1}, "do not broadcast"),
    ],
)
def test_invalid_call_arguments_raise_input_error(template, noise, message):
    with pytest.raises(th.InputError, match=message):
        th.SignalLikelihood(draw_noise(), FREQUENCIES, PSD)(template, **noise)


def test_chunked_templates_match_single_evaluations():
    rng = np.random.default_rng(0)
    data, *templates = rng.normal(size=(301, 2, 500, 2)).view(complex)[..., 0]
    likelihood, xi = th.SignalLikelihood(data, np.arange(1, 501), 1.0), rng.uniform(size=300)
    expected = [
        likelihood(template, variance=2, xi=xi[row]) for row, template in enumerate(templates)
    ]
    np.testing.assert_allclose(likelihood(np.stack(templates), variance=2, xi=xi), expected)


NOISE_ARGUMENTS = [
    ("gaussian", {}),
    ("whittle", {"log10_level": 0.3}),
    ("student-t", {"level": 2.0, "xi": 0.4}),
    ("student-t", {"log_level": 0.1, "log10_nu": 10.0}),
    ("hyperbolic", {"variance": 2.0, "xi": 0.9}),
    ("hyperbolic", {"log_variance": 0.2, "log10_zeta": 10.0}),
    ("hyperbolic", {"level": 0.5, "alpha": 3.0}),
    ("hyperbolic", {"level": 0.5, "delta": 3.0}),
    ("hyperbolic", {"alpha": 0.5, "zeta": 1e-6}),
    ("hyperbolic", {"delta": 0.5, "zeta": 3.0}),
]


@pytest.mark.parametrize(("name", "noise"), NOISE_ARGUMENTS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"channels": "pooled", "bands": 3},
        {"channels": "apart", "bands": 2, "window": "hann"},
        {"basis": "time", "window": "hann"},
    ],
)
def test_numpy_and_torch_arguments_agree(name, noise, options):
    likelihood = th.SignalLikelihood(draw_noise(), FREQUENCIES, PSD, likelihood=name, **options)
    for shape in [(), (2, 3), (100,)]:
        templates = draw_noise(*shape, seed=1)
        factors = np.random.default_rng(0).uniform(0.9, 1, (*shape, *likelihood.noise_shape))
        for values in (noise, {key: value * factors for key, value in noise.items()}):
            expected = likelihood(torch.tensor(templates), **values)
            np.testing.assert_allclose(
                likelihood(templates, **values), expected, rtol=1e-10, strict=True
            )


class FrequencySeries(np.ndarray):
    frequencies = np.array([5.0, 10, 15, 20])


def test_frequency_series_keep_their_own_frequencies():
    data, psd = (np.array(x).view(FrequencySeries) for x in ([1 + 0j] * 4, [1.0, 2, 3, 4]))
    likelihood = th.SignalLikelihood(
        np.ones(4, complex), np.arange(10.0, 14), psd, likelihood="gaussian"
    )
    assert likelihood(np.zeros(4)) == pytest.approx(-8.63057, abs=1e-5)
    assert th.SignalLikelihood(data, data.frequencies, 1.0).duration == pytest.approx(0.2)
    with pytest.raises(th.InputError, match="contradict frequencies="):
        th.SignalLikelihood(data, np.arange(10.0, 14), 1.0)
