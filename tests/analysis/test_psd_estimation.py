import numpy as np
import pytest
import scipy.signal
import torch
from synthetic_series import generate_red_noise, generate_white_noise

import torchhyp as th
from benchmarks import noises
from benchmarks.noises import LINE_FLOOR, LINES, SAMPLE_RATE, SHAPES, simulate_noise
from benchmarks.psd import measure_accuracy
from torchhyp.numerics.leakage import convolve_with_window

TIME = np.arange(16384)


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def simulate_lines(sample_count, series_count, generator):
    x = simulate_noise(LINE_FLOOR, sample_count, series_count, generator)
    return noises.add_lines(x, LINE_FLOOR, generator)


def test_estimate_is_closer_to_truth_than_best_welch(generator):
    errors = measure_accuracy(
        lambda *shape: simulate_lines(*shape, generator), LINE_FLOOR, 16384, 6
    )
    assert errors["estimate_psd"] < 0.4 * errors["best Welch"]
    assert errors["floor coverage"] > 75


@pytest.mark.parametrize("name", ["red", "LISA", "knee", "step", "resonance"])
def test_floor_follows_smooth_spectra(name, generator, device):
    x = simulate_noise(SHAPES[name], 16384, 4, generator).to(device)
    estimate = th.estimate_psd(x, SAMPLE_RATE, band=(0.005, 0.85))
    truth = SHAPES[name](estimate.frequencies)
    assert (estimate.psd / truth).log().abs().mean() < 0.06
    assert ((estimate.psd_low < truth) & (truth < estimate.psd_high)).double().mean() > 0.75


def test_lines_have_true_frequency_and_power(generator):
    estimate = th.estimate_psd(simulate_lines(65536, 1, generator)[0], SAMPLE_RATE)
    f, excess = estimate.frequencies, estimate.psd / estimate.noise_floor - 1
    for frequency, width, power in LINES:
        line = estimate.lines.loc[(estimate.lines["frequency"] - frequency).abs().idxmin()]
        assert line["frequency"] == pytest.approx(frequency, abs=1e-4)
        if not width:
            assert line["width"] < 3 * f.diff()[0]
            total = excess[(f - frequency).abs() < 6e-4].sum() * f.diff()[0]
            assert total == pytest.approx(power, rel=0.4)


def test_width_of_lorentzian_line_is_its_full_width_at_half_maximum(generator):
    def compute_psd(f):
        return 1 + 300 / (1 + ((f - 0.6) / 2e-4) ** 2)

    lines = th.estimate_psd(simulate_noise(compute_psd, 65536, 8, generator), SAMPLE_RATE).lines
    assert lines.groupby("series")["width"].first().median() == pytest.approx(4e-4, rel=0.3)


@pytest.mark.parametrize("damage", ["glitch", "fill value", "gaps", "zeros"])
def test_glitches_and_gaps_do_not_raise_estimate(damage):
    x = generate_white_noise(16384) + np.sin(TIME)
    if damage in ("glitch", "fill value"):
        x[7000] += 300 if damage == "glitch" else 1e37
    else:
        x[3000:4000] = x[9000:9100] = np.nan if damage == "gaps" else 0
    estimate = th.estimate_psd(x, 1)
    assert estimate.noise_floor.median() == pytest.approx(2, rel=0.05)
    # The posterior mean fills the nulls between the side lobes that gaps give the line.
    assert (estimate.psd - estimate.noise_floor).mean() == pytest.approx(1, rel=0.3)
    assert estimate.lines["frequency"].tolist() == [pytest.approx(1 / (2 * np.pi), abs=1e-4)]


def test_invalid_series_is_nan_and_does_not_affect_batch():
    x = generate_red_noise(2, 2, 4096)
    x[0, 1] = 3
    estimate = th.estimate_psd(x, 8)
    assert estimate.psd.shape == (2, 2, len(estimate.frequencies))
    assert estimate.psd[0, 1].isnan().all()
    torch.testing.assert_close(
        estimate.psd[1, 0], th.estimate_psd(x[1, 0], 8).psd, rtol=1e-5, atol=0
    )


@pytest.mark.parametrize("sample_count", [128, 131, 1009])
def test_short_series_give_unbiased_estimate(sample_count):
    estimate = th.estimate_psd(generate_white_noise(60, sample_count), 2)
    assert estimate.psd.mean() == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("segment_duration", [512, 4096])
def test_segments_give_coarser_estimate_of_same_power(segment_duration):
    x = generate_white_noise(16384) + np.sin(TIME)
    estimate = th.estimate_psd(x, 1, segment_duration=segment_duration)
    assert estimate.frequencies.diff()[0] == pytest.approx(1 / segment_duration)
    assert estimate.noise_floor.median() == pytest.approx(2, rel=0.06)
    assert estimate.psd.mean() == pytest.approx(3, rel=0.06)


@pytest.mark.parametrize("window", ["hann", "boxcar", ("tukey", 0.1)], ids=str)
def test_window_gives_expected_periodogram(window):
    """The mean of many periodograms of an AR(1) process and a sinusoid is the reference."""
    samples = scipy.signal.get_window(window, 256)
    long = generate_red_noise(2**18) + 5 * np.sin(0.9 * np.arange(2**18))
    f, expected = scipy.signal.welch(long, 1, samples, noverlap=0, detrend=False)
    actual = th.estimate_psd(long[:32768], 1).evaluate_psd(f[2:-1], samples)
    np.testing.assert_allclose(actual, expected[2:-1], rtol=0.25)


@pytest.mark.parametrize("length", [4096, 16384, 40000])
@pytest.mark.parametrize("window", ["hann", ("tukey", 0.125)], ids=str)
def test_window_of_any_length_leaves_psd_far_from_wall(window, length, generator):
    estimate = th.estimate_psd(simulate_noise(LINE_FLOOR, 16384, 1, generator), SAMPLE_RATE)
    f = np.linspace(0.2, 0.7, 999)
    windowed = estimate.evaluate_psd(f, scipy.signal.get_window(window, length))
    np.testing.assert_allclose(windowed, estimate.evaluate_psd(f), rtol=0.02)


def test_sharpening_inverts_window_autocorrelation():
    """A line with the width of the estimate's window gets exactly that of a shorter window."""
    own, other = (scipy.signal.get_window(("tukey", 0.25), length) for length in (4096, 1024))
    tone = np.cos(np.arange(4096))
    psd, expected = (
        scipy.signal.periodogram(tone[: len(window)], 1, window)[1] for window in (own, other)
    )
    actual = convolve_with_window(torch.tensor(psd), torch.tensor(other), 1024).numpy()
    main_lobe = expected > 0.02 * expected.max()
    np.testing.assert_allclose(actual[main_lobe], expected[main_lobe], rtol=0.15)


@pytest.mark.parametrize("name", ["lines", "red", "LISA"])
def test_whitened_series_has_unit_variance_and_keeps_times(name, generator):
    if name == "lines":
        x = simulate_lines(32768, 2, generator)
    else:
        x = simulate_noise(SHAPES[name], 32768, 2, generator)
    estimate = th.estimate_psd(x[0], SAMPLE_RATE, band=(0.01, 0.7))
    other = x[1, :20001].clone()
    assert estimate.whiten_series(x[0]).var() == pytest.approx(1, abs=0.06)
    assert estimate.whiten_series(other).var() == pytest.approx(1, abs=0.1)
    other[5000:5100] = np.nan
    other[12345] += 300 * x[1].diff(n=4).std()
    white = estimate.whiten_series(other)
    assert torch.equal(white.isnan(), other.isnan())
    assert white.nan_to_num().argmax() == 12345


@pytest.mark.parametrize("name", ["red", "LISA", "lines"])
def test_whitened_template_matches_division_by_asd(name, generator):
    if name == "lines":
        (x,) = simulate_lines(16384, 1, generator)
    else:
        (x,) = simulate_noise(SHAPES[name], 16384, 1, generator)
    estimate = th.estimate_psd(x, SAMPLE_RATE, band=(0.01, 0.7))
    frequencies = np.fft.rfftfreq(16384, 1 / SAMPLE_RATE)
    envelope = np.exp(-(np.log((frequencies + 1e-9) / 0.1) ** 2) / 0.5)
    white_spectrum = envelope * np.exp(-1j * np.pi * np.arange(len(frequencies)))
    template = np.fft.irfft(white_spectrum * estimate.full_psd.sqrt().numpy())
    expected = np.fft.irfft(white_spectrum) / np.sqrt(0.7 - 0.01)
    actual = estimate.whiten_series(template).numpy()
    assert np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)
    difference = estimate.whiten_series(x.numpy() + template) - estimate.whiten_series(x)
    assert np.linalg.norm(actual - difference.numpy()) < 1e-3 * np.linalg.norm(expected)


def test_zeros_are_padding_in_template_and_gap_in_noise(generator):
    (x,) = simulate_noise(SHAPES["red"], 16384, 1, generator)
    estimate, time = th.estimate_psd(x, SAMPLE_RATE), np.arange(-8192, 8192)
    template = x.diff().std().item() * np.sin(0.3 * time) * np.exp(-((time / 60) ** 2))
    padded = np.where(abs(time) < 400, template, 0)
    expected = estimate.whiten_series(x.numpy() + padded) - estimate.whiten_series(x)
    assert (estimate.whiten_series(padded) - expected).norm() < 1e-3 * expected.norm()
    x[4000:6000] = 0
    assert estimate.whiten_series(x).isnan().sum() == 2000


@pytest.mark.parametrize("amplitude", [False, True])
def test_text_file_round_trips(amplitude, tmp_path):
    estimate = th.estimate_psd(1e-21 * generate_red_noise(4096), 64)
    path = estimate.write_text(tmp_path / "psd.txt", amplitude)
    np.testing.assert_allclose(np.loadtxt(path)[:, 1] ** (1 + amplitude), estimate.psd, rtol=1e-8)
    np.testing.assert_allclose(
        th.read_psd(path, amplitude=amplitude), [estimate.frequencies, estimate.psd], 1e-8
    )


def test_estimate_serves_as_reference_and_agrees_with_report():
    x = generate_red_noise(16384) + np.sin(TIME)
    estimate, report = th.estimate_psd(x, 1), th.characterize(x, 1, bins=4)
    np.testing.assert_allclose(estimate.lines["frequency"], report.lines["frequency"])
    table = th.characterize(x, 1, bins=4, psd=estimate).table
    assert (table["verdict"] == "gaussian").all()
    np.testing.assert_allclose(table["psd"], report.table["psd"], rtol=0.05)
    assert th.colored_noise(estimate, 16384, 1.0).var() == pytest.approx(x.var(), rel=0.25)
    assert estimate.plot().axes[0].get_xlabel() == "Frequency [Hz]"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda estimate: estimate.evaluate_psd([0.1, 0.6]), "from 0 to 0.5 Hz"),
        (lambda estimate: estimate.evaluate_psd([0.1], np.zeros(8)), "window="),
        (lambda estimate: estimate.whiten_series(np.ones((2, 999))), "constant"),
        (lambda estimate: estimate.whiten_series(generate_white_noise(3, 999)), "broadcast"),
        (lambda estimate: estimate.write_text("unused.txt"), "one series"),
        (lambda estimate: estimate.plot(2), "series=2"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(th.InputError, match=message):
        call(th.estimate_psd(generate_white_noise(2, 999), 1))
