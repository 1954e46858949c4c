import numpy as np
import pytest
import scipy.signal
import torch
from binomial_bounds import compute_max_rate
from synthetic_series import generate_red_noise, generate_white_noise

import torchhyp as th
from benchmarks.noises import SAMPLE_RATE, SHAPES, add_glitch, simulate_noise
from benchmarks.transients import (
    DETECTION_SHAPES,
    build_clean_cases,
    measure_detection,
    search_series,
)
from torchhyp.spectra.transients import tails

MAX_FALSE_ALARM_RATE = 0.4  # percent of series


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def generate_burst(sample_count, center, duration, frequency, snr):
    """Return a sine-Gaussian whose matched-filter SNR in unit white noise is `snr`."""
    time = np.arange(sample_count) - center
    burst = np.exp(-((time / duration) ** 2)) * np.cos(2 * np.pi * frequency * time)
    return snr * burst / np.linalg.norm(burst)


def search_array(x, **options):
    return search_series(torch.tensor(np.atleast_2d(x)), **options)[0]


def compute_series_rate(events, series_count):
    return 100 * len(events.row.unique()) / series_count


@pytest.mark.parametrize("position", [0.004, 0.1, 0.47, 0.996])
def test_glitch_is_listed_flagged_and_excluded(position, device):
    psd, generator = SHAPES["LISA"], torch.Generator().manual_seed(0)
    clean = simulate_noise(psd, 32768, 1, generator)
    x = add_glitch(clean, psd, 1000, generator, position)[0].to(device)
    report, expected = (
        th.characterize(x, SAMPLE_RATE, bins=4),
        th.characterize(clean[0], SAMPLE_RATE, bins=4),
    )
    (event,) = report.transients.itertuples()
    assert event.time == pytest.approx(position * 32768 / SAMPLE_RATE, abs=3)
    assert event.snr == pytest.approx(1000, rel=0.4)
    assert event.f_low < 0.1 < event.f_high
    assert report.table["p_time"][-1] < 1e-5
    np.testing.assert_allclose(report.table["psd"][2:], expected.table["psd"][2:], rtol=0.1)


def test_keep_mode_includes_glitch_in_psd():
    x = generate_red_noise(16384)
    x[8000] += 1000
    kept, cut = (th.characterize(x, 1, bins=1, transients=mode) for mode in ("keep", "cut"))
    assert (kept.transients["cut"].tolist(), cut.transients["cut"].tolist()) == ([False], [True])
    assert kept.table["psd"] > 30 * cut.table["psd"]


@pytest.mark.parametrize("has_gap", [False, True])
@pytest.mark.parametrize("fill_value", [-9999, 9.97e36])
def test_outlier_sample_does_not_bias_psd(fill_value, has_gap):
    x = generate_white_noise(16384)
    x[3000 : 3000 + 10 * has_gap], x[9000] = np.nan, fill_value
    report = th.characterize(x, 2, bins=[0.1, 1])
    assert report.transients["time"].tolist() == [pytest.approx(4500, abs=1)]
    assert report.table["psd"].item() == pytest.approx(1, rel=0.05)


def test_low_frequency_glitch_is_detected():
    time = np.arange(200_000)
    x = generate_white_noise(len(time)) + 1.5 * np.sinc((time - 70_000) / 300) ** 3
    (event,) = th.characterize(x, 1).transients.itertuples()
    assert event.time == pytest.approx(70_000, abs=200)
    assert event.f_high < 0.01


@pytest.mark.parametrize("spacing", [250, 3000])
def test_search_handles_intervals_too_short_for_coarse_scales(spacing):
    x = generate_white_noise(2, 2**17, seed=spacing)
    x[:, ::spacing] = x[0, :120_000] = np.nan
    report = th.characterize(x, 1.0, bins=[0.1, 0.5])
    np.testing.assert_allclose(report.table["psd"], 2, rtol=0.08)
    assert report.transients.empty


@pytest.mark.parametrize(
    ("snr", "threshold", "min_rate"), [(12, None, 99), (9, None, 90), (9, 7, 85)]
)
def test_burst_is_detected_with_its_matched_filter_snr(snr, threshold, min_rate):
    x = generate_white_noise(100, 8192) + generate_burst(8192, 4000, 20, 1 / (2 * np.pi), snr)
    events = search_array(x, transient_snr=threshold)
    events = events.select((events.time - 4000).abs() < 20)
    assert compute_series_rate(events, 100) >= min_rate
    assert events.snr.median() == pytest.approx(snr, rel=0.1)
    assert ((events.f_low < 0.16) & (events.f_high > 0.16)).all()


@pytest.mark.parametrize("name", ["white", "red", "LISA below its null"])
def test_sine_gaussians_of_snr_9_are_detected(name, generator):
    table = measure_detection(DETECTION_SHAPES[name], 8192, 128, generator)
    assert 100 * (~table["is_detected"]).mean() <= compute_max_rate(7, len(table))


def test_threshold_applies_to_the_snr_of_the_whole_event():
    x = generate_white_noise(16384) + generate_burst(16384, 3000, 5, 0.2, 15)
    x[9000:9100] += 4 * generate_white_noise(100, seed=1)  # no template has more than a tenth
    assert len(search_array(x).row) == 2
    assert search_array(x, transient_snr=25).time.tolist() == [pytest.approx(9050, abs=60)]
    assert len(search_array(x, transient_snr=60).row) == 0


@pytest.mark.parametrize("name", build_clean_cases(128, None))
def test_gaussian_noise_has_no_transients_or_heavy_tails(name, generator):
    events, is_heavy_tailed = search_series(build_clean_cases(8192, generator)[name](64))
    assert compute_series_rate(events, 64) <= compute_max_rate(MAX_FALSE_ALARM_RATE, 64)
    assert not is_heavy_tailed.any()


@pytest.mark.parametrize("sample_count", [128, 333, 1500])
def test_short_series_have_nominal_false_alarm_rate(sample_count):
    events = search_array(generate_red_noise(2000, sample_count + 100)[:, 100:])
    assert compute_series_rate(events, 2000) <= compute_max_rate(MAX_FALSE_ALARM_RATE, 2000)


def test_segments_share_one_false_alarm_probability():
    x = generate_white_noise(200, 2048) + generate_burst(2048, 1000, 4, 0.2, 6.5)
    single, shared = (len(search_array(x, segment_count=count).row) for count in (1, 10_000))
    assert single > 2 * shared > 0


@pytest.mark.parametrize("amplitude", [12, 1e3, 1e37])
@pytest.mark.parametrize("index", [20, 3011, 5000, 8191])
def test_spike_is_one_short_broadband_event(index, amplitude):
    x = generate_white_noise(8192)
    x[2900:2990], x[index] = np.nan, amplitude
    events = search_array(x)
    assert events.time.tolist() == [pytest.approx(index, abs=1)]
    assert events.snr.item() == pytest.approx(amplitude, rel=0.3)
    assert events.start <= index < events.end < events.start + 250
    assert (events.f_low.item(), events.f_high.item()) == (0, 0.5)


@pytest.mark.parametrize(
    ("duration", "frequency"), [(3, 0.3), (40, 0.1), (300, 0.01), (300, 0), (100, 0.3)]
)
@pytest.mark.parametrize("snr", [30, 1000])
def test_extent_covers_the_event_and_little_else(duration, frequency, snr):
    burst = generate_burst(65536, 30000, duration, frequency, snr)
    events = search_array(generate_white_noise(65536) + burst)
    start, end = int(events.start.item()), int(events.end.item())
    assert np.hypot(np.linalg.norm(burst[:start]), np.linalg.norm(burst[end:])) < 4
    assert end - start < 12 * duration + 200
    assert events.snr.item() == pytest.approx(snr, rel=0.3)
    assert events.f_low <= frequency < events.f_high


def test_loud_spike_does_not_hide_other_events():
    x = generate_white_noise(65536) + generate_burst(65536, 50000, 400, 0.002, 15)
    x[10000], x[10400] = 1e20, 15
    events = search_array(x)
    np.testing.assert_allclose(events.time, [10000, 10400, 50000], rtol=0.005)
    np.testing.assert_allclose(events.snr, [1e20, 15, 15], rtol=0.3)


def test_outlier_beyond_float32_range_is_excluded():
    x = 1e-21 * generate_white_noise(16384)
    x[9000] = 9.97e36
    report = th.characterize(x, 2, bins=[0.1, 1])
    assert report.transients["time"].tolist() == [pytest.approx(4500, abs=10)]
    assert report.table["psd"].item() / 1e-42 == pytest.approx(1, rel=0.05)


def test_events_do_not_depend_on_the_other_rows():
    x = np.stack([generate_white_noise(8192), generate_red_noise(8192) + np.sin(np.arange(8192))])
    x[:, 4000] += 20
    together = search_array(x)
    for row in range(2):
        actual, expected = together.select(together.row == row), search_array(x[row])
        torch.testing.assert_close(actual[1:], expected[1:], rtol=1e-4, atol=0)


def test_weak_event_outside_the_band_is_not_listed():
    noise = generate_white_noise(16384)
    for snr, band, count in [(9, (0.01, 0.5), 1), (9, (0.2, 0.5), 0), (30, (0.2, 0.5), 1)]:
        x = noise + generate_burst(16384, 8000, 30, 0.05, snr)
        assert len(th.characterize(x, 1, band=band, bins=1).transients) == count


HEAVY_TAILED_SAMPLERS = {
    "poisson": lambda rng, shape: rng.poisson(1, shape).astype(float),
    "sparse": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.3),
    "laplace": lambda rng, shape: rng.laplace(size=shape),
    "student-t": lambda rng, shape: rng.standard_t(3, shape),
}


@pytest.mark.parametrize("pole", [0, 0.9])
@pytest.mark.parametrize("name", HEAVY_TAILED_SAMPLERS)
def test_heavy_tailed_noise_has_only_loud_transients(name, pole):
    x = HEAVY_TAILED_SAMPLERS[name](np.random.default_rng(0), (100, 4096))
    x[0, 2000] += 1e4
    x = scipy.signal.lfilter([1], [1, -pole], x)
    events, is_heavy_tailed = search_series(torch.tensor(x))
    assert events.time[events.row == 0].tolist() == [pytest.approx(2000, abs=1)]
    others = events.select(events.row > 0)
    assert compute_series_rate(others, 99) <= compute_max_rate(1, 99)
    assert is_heavy_tailed.all() or name == "poisson"  # which is skewed more than heavy-tailed


def test_many_glitches_are_not_heavy_tails():
    x = generate_white_noise(2**17)
    x[1000::2000] += 30
    events, is_heavy_tailed = search_series(torch.tensor(x[None]))
    np.testing.assert_allclose(events.time, np.arange(1000, 2**17, 2000), atol=1)
    assert not is_heavy_tailed


def test_geary_ratio_constants_match_simulation():
    blocks = generate_white_noise(200_000, 32)
    ratio = np.abs(blocks).mean(-1) / np.sqrt(np.square(blocks).mean(-1))
    ratio = ratio.clip(*tails.RATIO_RANGE)
    assert (ratio.mean(), ratio.std()) == pytest.approx(
        (tails.RATIO_MEAN, tails.RATIO_DEVIATION), abs=3e-4
    )


@pytest.mark.parametrize("sample_count", [300, 520, 1000])
def test_loud_spike_is_cut_from_short_series(sample_count):
    x = np.random.default_rng(0).normal(size=(8, sample_count))
    x[np.arange(8), np.linspace(30, sample_count - 10, 8).astype(int)] += 5000
    report = th.characterize(x, 1, bins=1)
    assert report.transients["cut"].all()
    assert report.table["psd"].values == pytest.approx(2, rel=0.5)
