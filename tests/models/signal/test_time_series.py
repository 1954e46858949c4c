import math

import numpy as np
import pytest
import scipy.linalg
import torch
from binomial_bounds import assert_rate_close

import torchhyp as th
from benchmarks import strain
from benchmarks.glitches import LOCAL_SEARCH, add_gaps, build_series_model, draw_errors
from benchmarks.strain import BAND, FREQUENCIES, SAMPLE_RATE, TRUTH, compute_chirp, compute_psd

CHIRP = compute_chirp(FREQUENCIES, **TRUTH)
BASES = ["frequency", "time", "time-frequency"]
pytestmark = pytest.mark.filterwarnings("ignore::torchhyp.ConvergenceWarning")


def simulate_strain(count, duration=strain.DURATION, **changes):
    return strain.simulate_strain(
        count, torch.Generator().manual_seed(0), TRUTH | changes, duration
    )


def build_likelihood(x, **options):
    defaults = {"psd": compute_psd, "band": BAND, "likelihood": "gaussian", "channels": None}
    return th.SignalLikelihood.from_series(x, SAMPLE_RATE, **defaults | options)


def fit_amplitude(likelihood, template=CHIRP):
    """Return the estimate and the width, from the quadratic ln L of a Gaussian likelihood."""
    low, center, high = (likelihood(amplitude * template) for amplitude in (0, 1, 2))
    curvature = 2 * center - low - high
    return 1 + (high - low) / 2 / curvature, curvature.rsqrt()


def test_white_noise_matches_likelihood_in_time():
    x = torch.randn(4096, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    time = torch.arange(2048).double() / SAMPLE_RATE
    pulse = 3 * torch.exp(-((time - 1) / 0.05).square()) * torch.cos(600 * time)
    likelihood = build_likelihood(x, psd=2 / SAMPLE_RATE, band=None, interval=(3, 7))
    template = torch.fft.rfft(pulse) / SAMPLE_RATE
    expected = x[1536:3584] @ pulse - pulse @ pulse / 2
    assert likelihood(template) - likelihood(0 * template) == pytest.approx(
        expected.item(), rel=2e-3
    )
    in_band = template[torch.searchsorted(FREQUENCIES, likelihood.frequencies)]
    assert likelihood(in_band.numpy()) == pytest.approx(likelihood(template).item())


def test_gate_matches_dense_marginalization():
    """Dropping the rows and columns of the gate from the covariance is exact."""

    def compute_line_psd(f):
        return 1 + (30 / (f + 5)) ** 4 + 300 / (1 + ((f - 60) / 0.5) ** 2)

    count, time = 1024, torch.arange(1024).double() / SAMPLE_RATE
    fine = compute_line_psd(torch.fft.rfftfreq(16 * count, 1 / SAMPLE_RATE).double())
    covariance = scipy.linalg.toeplitz(torch.fft.irfft(fine)[:count] * SAMPLE_RATE / 2)
    pulse = 30 * torch.exp(-((time - 1) / 0.2).square()) * torch.cos(420 * time)
    is_kept = (time < 0.9) | (time > 1.05)
    weights = torch.tensor(np.linalg.solve(covariance[is_kept][:, is_kept], pulse[is_kept].numpy()))
    options = {"batch_shape": (20,), "generator": torch.Generator().manual_seed(0)}
    x = pulse + th.colored_noise(compute_line_psd, count, SAMPLE_RATE, **options)
    likelihood = build_likelihood(x, psd=compute_line_psd, band=(1, 256), gates=(0.9, 1.05))
    estimate, width = fit_amplitude(likelihood, torch.fft.rfft(pulse) / SAMPLE_RATE)
    exact_width = (weights @ pulse[is_kept]).rsqrt()
    # The prewhitening filter extends the gate by 16 samples, and inpainting by a few each side.
    is_far = (time < 0.9 - 6 / SAMPLE_RATE) | (time > 1.05 + 22 / SAMPLE_RATE)
    information = (
        np.linalg.solve(covariance[is_far][:, is_far], pulse[is_far].numpy())
        @ pulse[is_far].numpy()
    )
    assert exact_width < width.min() <= width.median() < 1.05 * information**-0.5
    # An unbiased estimate differs from the optimal one by the excess of its variance.
    difference = estimate - x[:, is_kept] @ weights * exact_width**2
    assert difference.square().mean() < 2 * (width.square().mean() - exact_width**2)


@pytest.mark.parametrize(
    ("has_gaps", "gates", "merger_time"),
    [
        (False, [], 2.5),
        (False, [], 3.97),
        (True, [(2.3, 2.45)], 2.5),
        (True, [(-1, 0.1), (0.2, 2.0)], 2.5),
    ],
    ids=["plain", "in the taper", "inpainted", "too long to inpaint"],
)
def test_amplitude_has_nominal_coverage(has_gaps, gates, merger_time):
    count, x = 400, simulate_strain(400, time=merger_time)
    likelihood = build_likelihood(add_gaps(x) if has_gaps else x, gates=gates, basis="frequency")
    estimate, width = fit_amplitude(
        likelihood, compute_chirp(FREQUENCIES, **TRUTH | {"time": merger_time})
    )
    assert_rate_close(100 * ((estimate - 1).abs() < 1.645 * width).double().mean(), 90, count)
    assert ((estimate - 1) / width).mean() == pytest.approx(0, abs=4 / count**0.5)


@pytest.mark.parametrize("basis", BASES)
def test_fitted_variance_is_one_with_gaps_and_gates(basis):
    likelihood = build_likelihood(
        add_gaps(simulate_strain(20)), gates=[(3, 3.5)], basis=basis, likelihood="whittle"
    )
    grid = torch.linspace(0.8, 1.2, 41).double()
    assert grid[likelihood(CHIRP, variance=grid[:, None]).sum(-1).argmax()] == pytest.approx(
        1, abs=0.07
    )


def test_basis_does_not_change_gaussian_likelihood_ratio():
    x = add_gaps(simulate_strain(2)) + strain.build_glitch(300, 2.2)
    likelihoods = [build_likelihood(x, basis=basis, bands=3) for basis in BASES]
    first, *others = (likelihood(CHIRP) - likelihood(0 * CHIRP) for likelihood in likelihoods)
    torch.testing.assert_close(others, [first, first])


def test_samples_in_a_gate_have_no_effect_and_equal_a_gap():
    x = simulate_strain(1)[0]
    corrupted, with_gap = x.clone(), x.clone()
    corrupted[512:577], with_gap[512:577] = 1e9, math.nan
    actual = build_likelihood(corrupted, psd=None, gates=[(1, 1.125)])(CHIRP)
    assert actual == build_likelihood(with_gap, psd=None)(CHIRP)


@pytest.mark.parametrize("duration", [4.0, 16.0], ids=["on source", "off source"])
def test_signal_does_not_bias_estimated_psd(duration):
    quiet, loud = (simulate_strain(6, duration, snr=snr) for snr in (0.0, 200.0))
    options = {"likelihood": "gaussian", "interval": (0, 4)}
    expected = fit_amplitude(build_likelihood(quiet, psd=None, **options))[1].mean().item()
    model = build_series_model(loud, start=TRUTH | {"snr": 200}, search=0, **options)
    for likelihood in (model.likelihood, build_likelihood(loud, psd=None, **options)):
        assert fit_amplitude(likelihood)[1].mean() == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("duration", [4.0, 16.0])
def test_continuous_signal_is_not_estimated_as_a_line(duration):
    time = torch.arange(round(duration * SAMPLE_RATE)).double() / SAMPLE_RATE

    def compute_sinusoid(amplitude, frequency, phase):
        angle = 2 * math.pi * frequency[:, None] * time[:2048] + phase[:, None]
        return torch.fft.rfft(amplitude[:, None] * angle.cos()) / SAMPLE_RATE

    noise = torch.randn(len(time), dtype=time.dtype, generator=torch.Generator().manual_seed(0))
    priors = {"amplitude": (0, 3), "frequency": (49, 52), "phase": th.Periodic(0, 2 * math.pi)}
    x = noise + torch.cos(2 * math.pi * 50.37 * time + 1)
    model = th.SignalInNoise.from_series(
        x, SAMPLE_RATE, compute_sinusoid, priors, interval=(0, 4), search=128
    )
    amplitude = th.fit(model, th.SVI(particles=8), draws=500, seed=0)["amplitude"]
    assert amplitude.mean() == pytest.approx(1, abs=4 / 1024**0.5)
    assert amplitude.std() == pytest.approx(1024**-0.5, rel=0.25)


def test_default_recovers_chirp_beside_loud_glitch_and_gaussian_does_not():
    x = simulate_strain(2) + strain.build_glitch(1000, 2.35)
    robust, gaussian = (
        draw_errors(build_series_model(x, search=256, **options))
        for options in ({}, {"likelihood": "gaussian"})
    )
    assert (robust.mean(0).abs() < 4 * robust.std(0)).all()
    assert (robust[..., 0].std(0) < 2).all()
    assert (gaussian[..., 0].mean(0) > 50).all()


def test_intervals_on_clean_noise_are_as_narrow_as_gaussian():
    x, options = simulate_strain(12), LOCAL_SEARCH | {"psd": compute_psd}
    robust, gaussian = (
        draw_errors(build_series_model(x, likelihood=name, **options)).std(0)
        for name in ("student-t", "gaussian")
    )
    assert 0.95 < (robust / gaussian).mean() < 1.05


def test_chirp_is_recovered_beside_glitch_of_gw170817(real_data):
    series = th.read(real_data / "gwosc" / "L-L1_GWOSC_4KHZ_R1-1187008867-32.hdf5")
    x = torch.tensor(np.asarray(series.values))
    start = round((14.39 + 0.15 - TRUTH["time"]) * 4096)
    chirp = compute_chirp(torch.fft.rfftfreq(16384, 1 / 4096).double(), **TRUTH)
    x[start : start + 16384] += torch.fft.irfft(4096 * chirp)
    interval = start / 4096, start / 4096 + 4
    model = th.SignalInNoise.from_series(
        x, 4096, compute_chirp, strain.PRIORS, band=(20, 300), interval=interval, search=512
    )
    assert model.best["snr"] == pytest.approx(20, abs=4)
    assert model.best["chirp_mass"] == pytest.approx(20, abs=0.4)


@pytest.mark.parametrize("channels", ["joint", "pooled", "apart"])
def test_channels_and_invalid_batch_element(channels):
    def compute_pair(frequencies, snr):
        return compute_chirp(frequencies, **TRUTH | {"snr": snr})[:, None].expand(-1, 2, -1)

    x = simulate_strain(6).view(3, 2, -1)
    x[0, 1, 1100:1150] = x[1, 0] = math.nan
    model = th.SignalInNoise.from_series(
        x, SAMPLE_RATE, compute_pair, {"snr": (0, 50)}, band=BAND, channels=channels, search=8
    )
    snr = th.fit(model, th.SVI(particles=4), draws=100, seed=0).quantile("snr", 0.5)
    assert snr[1].isnan()
    assert (snr[[0, 2]] - 20).abs().max() < 3


def test_equivalent_psd_arguments_agree():
    x, values = simulate_strain(1)[0], compute_psd(FREQUENCIES)
    expected = build_likelihood(x, psd=(FREQUENCIES, values))(CHIRP)
    assert build_likelihood(x, psd=values.numpy())(CHIRP) == expected
    in_band = build_likelihood(x, psd=values[strain.IS_IN_BAND])
    assert in_band(CHIRP) == pytest.approx(expected.item(), rel=1e-12)
    table = FREQUENCIES[100:500], values[100:500]
    assert build_likelihood(x, psd=table, band=None).frequencies.equal(table[0])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"interval": (1e9, 1e9 + 4)}, "seconds from the first sample"),
        ({"interval": (3, 1)}, "increasing pair"),
        ({"interval": (1, 1.1)}, "needs 128 samples"),
        ({"gates": [(0, 4)]}, "needs 128 samples"),
        ({"gates": [(1e9, 1e9 + 1)]}, "seconds from the first sample"),
        ({"gates": [1, 2, 3]}, "increasing pair"),
        ({"gates": [(1, 2), (3,)]}, "gates="),
        ({"band": (300, 400)}, "must hold 8 frequencies"),
        ({"basis": "wavelet"}, "one of frequency"),
        ({"psd": np.ones(5)}, "psd= has 5 values"),
        ({"psd": -1.0}, "positive"),
        ({"x": np.zeros(2048)}, "not all equal"),
        ({"sample_rate": None}, "sample_rate="),
        (
            {
                "waveform": lambda frequencies, snr: snr * frequencies.expand(2, -1) * 1j,
                "priors": {"snr": (0, 1)},
            },
            "2 channels",
        ),
    ],
)
def test_invalid_arguments_raise_input_error(overrides, message):
    arguments = {
        "x": simulate_strain(1)[0],
        "sample_rate": SAMPLE_RATE,
        "waveform": compute_chirp,
        "priors": strain.PRIORS,
    }
    with pytest.raises(th.InputError, match=message):
        th.SignalInNoise.from_series(**arguments | overrides)
