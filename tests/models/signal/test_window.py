import numpy as np
import pytest
import torch
from binomial_bounds import assert_rate_close
from scipy import signal

import torchhyp as th

SAMPLE_COUNT, BAND = 1024, slice(20, 500)
TIMES = np.arange(SAMPLE_COUNT) / SAMPLE_COUNT  # one second of noise with a PSD of 1
FREQUENCIES = np.arange(SAMPLE_COUNT // 2 + 1.0)[BAND]
SIGNALS = {
    "pulse": 20 * np.exp(-(((TIMES - 0.5) / 0.03) ** 2)) * np.cos(1500 * TIMES),
    "pulse in ramp": 30 * np.exp(-(((TIMES - 0.19) / 0.02) ** 2)) * np.cos(1500 * TIMES),
    "continuous": 10 * np.cos(1000 * TIMES),
}


def draw_noise(*shape):
    return np.random.default_rng(0).normal(0, (SAMPLE_COUNT / 2) ** 0.5, (*shape, SAMPLE_COUNT))


def transform_series(x, window=1):
    return np.fft.rfft(x * window)[..., BAND] / SAMPLE_COUNT


def fit_amplitudes(likelihood, template):
    """Return each amplitude's estimate, width and variance, from a quadratic ln L."""
    names = {} if likelihood.name == "gaussian" else {"variance": 1.0}
    low, center, high = (likelihood(a * template, **names) for a in (0, 1, 2))
    curvature = 2 * center - low - high
    estimate, variance = 1 + (high - low) / 2 / curvature, np.ones(len(center))
    if names:
        grid = np.geomspace(0.3, 4, 150)
        variance = grid[likelihood(template, variance=grid[:, None]).argmax(0)]
    return estimate, (variance / curvature) ** 0.5, variance


@pytest.mark.parametrize("is_given", [True, False], ids=["given", "inferred"])
@pytest.mark.parametrize(
    ("name", "window_name"),
    [
        ("pulse", ("tukey", 0.5)),
        ("pulse", "hann"),
        ("pulse in ramp", ("tukey", 0.5)),
        ("continuous", ("tukey", 0.5)),
    ],
)
def test_windowed_data_give_unit_variance_and_nominal_coverage(name, window_name, is_given):
    count, window = 600, signal.get_window(window_name, SAMPLE_COUNT)
    data = transform_series(SIGNALS[name] + draw_noise(count), window)
    likelihood = th.SignalLikelihood(
        data,
        FREQUENCIES,
        1.0,
        likelihood="whittle",
        channels=None,
        window=window if is_given else None,
    )
    template = transform_series(SIGNALS[name], 1 if is_given else window)
    estimate, width, variance = fit_amplitudes(likelihood, template)
    assert variance.mean() == pytest.approx(1, abs=0.04)
    assert_rate_close(100 * np.mean(abs(estimate - 1) < 1.645 * width), 90, count)
    assert np.std((estimate - 1) / width) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("is_normalized", [True, False])
def test_gaussian_likelihood_infers_scale_of_window(is_normalized):
    window = signal.windows.tukey(SAMPLE_COUNT, 0.6)
    window /= np.mean(window**2) ** 0.5 if is_normalized else 1
    data = transform_series(SIGNALS["pulse"] + draw_noise(400), window)
    likelihood = th.SignalLikelihood(data, FREQUENCIES, 1.0, likelihood="gaussian", channels=None)
    estimate, width, _ = fit_amplitudes(likelihood, transform_series(SIGNALS["pulse"], window))
    assert np.std((estimate - 1) / width) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("amplitude", [0, 1, 30, 1000])
@pytest.mark.parametrize("name", [*SIGNALS, "chirp"])
def test_signals_in_unwindowed_data_are_not_taken_for_a_window(name, amplitude):
    chirp = 10 * np.sin(np.pi * TIMES) ** 2 * np.cos(200 * TIMES + 1400 * TIMES**2)
    data = transform_series(amplitude * SIGNALS.get(name, chirp) + draw_noise(100))
    actual, expected = (
        th.SignalLikelihood(data, FREQUENCIES, 1.0, channels=None, window=window)(
            0 * data, variance=1, xi=0.2
        )
        for window in (None, "boxcar")
    )
    np.testing.assert_array_equal(actual, expected)


def test_noiseless_data_are_not_taken_for_a_window():
    data = transform_series(SIGNALS["pulse"])
    likelihood = th.SignalLikelihood(data, FREQUENCIES, 1.0, likelihood="gaussian")
    assert likelihood(data) - likelihood(0 * data) == pytest.approx(2 * (abs(data) ** 2).sum())


@pytest.mark.parametrize("basis", ["frequency", "time", "time-frequency"])
def test_window_works_with_missing_frequencies_and_bands(basis):
    is_kept = (FREQUENCIES < 100) | (FREQUENCIES > 110)
    data = transform_series(
        SIGNALS["pulse"] + draw_noise(200), signal.windows.tukey(SAMPLE_COUNT, 0.4)
    )
    likelihood = th.SignalLikelihood(
        data[:, is_kept], FREQUENCIES[is_kept], 1.0, likelihood="whittle", channels=None,
        window=("tukey", 0.4), basis=basis, bands=[25, 200, 480],
    )  # fmt: skip
    grid, template = np.linspace(0.8, 1.2, 41), transform_series(SIGNALS["pulse"])[is_kept]
    variances = np.stack([grid, grid], -1)[:, None]
    assert grid[likelihood(template, variance=variances).sum(-1).argmax()] == pytest.approx(
        1, abs=0.04
    )


def test_model_accepts_window():
    def compute_waveform(amplitude):
        return amplitude * torch.tensor(transform_series(SIGNALS["pulse in ramp"]))

    window = signal.windows.hann(SAMPLE_COUNT)
    data = transform_series(30 * SIGNALS["pulse in ramp"] + draw_noise(), window)
    model = th.SignalInNoise(
        data, FREQUENCIES, 1.0, compute_waveform, {"amplitude": (0, 50)}, window=window, search=16
    )
    assert model.best["amplitude"] == pytest.approx(30, abs=0.6)


def test_model_infers_window_that_loud_signal_hides():
    window = signal.windows.tukey(SAMPLE_COUNT, 0.5)
    template = transform_series(
        np.sin(np.pi * TIMES) ** 2 * np.cos(200 * TIMES + 1400 * TIMES**2), window
    )
    data = 1e4 * template + transform_series(draw_noise(20), window)
    model = th.SignalInNoise(
        data, FREQUENCIES, 1.0, lambda amplitude: amplitude * torch.tensor(template),
        {"amplitude": (0, 2e4)}, likelihood="whittle", search=8,
    )  # fmt: skip
    assert model.parameters.compute_value("variance", model.guess()).mean() == pytest.approx(
        1, abs=0.06
    )
    assert (model.best["amplitude"] - 1e4).abs().max() < 10


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"window": np.zeros(9)}, "not all zero"),
        ({"window": np.ones((2, 9))}, "one row"),
        ({"window": "round"}, "not a window of SciPy"),
        ({"window": "hann", "duration": 1.37}, "spaced by 1/duration"),
        ({"basis": "wavelet"}, "one of frequency"),
    ],
)
def test_invalid_window_arguments_raise_input_error(overrides, message):
    with pytest.raises(th.InputError, match=message):
        th.SignalLikelihood(transform_series(draw_noise()), FREQUENCIES, 1.0, **overrides)
