"""Rates on simulated noise, in percent. Each bound is a target widened by its Monte Carlo error."""

import numpy as np
import pytest
import torch
import xarray as xr
from binomial_bounds import assert_rate_close, compute_max_rate
from scipy import stats

import torchhyp as th
from benchmarks.calibration import (
    compute_rates,
    measure_calibration,
    measure_floor,
    run_power_study,
)
from benchmarks.noises import (
    LINE_FLOOR,
    SAMPLE_RATE,
    SHAPES,
    add_gaps,
    add_glitch,
    add_lines,
    add_variance_scatter,
    simulate_modulated_noise,
    simulate_noise,
)

FALSE_ALARM_RATE, COVERAGE = 5, 90
# The largest true rates allowed, for any spectrum.
MAX_FAMILY_WISE_RATE = 1  # of series with any flag: a bin, a floor or the samples
MAX_SINGLE_BIN_RATE = 7
MAX_RATE_ERROR = 0.7  # of the false alarm rate and the coverage, averaged over the bins
BIN_COUNT = 16  # in a series of 8192 samples


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("series_count", [200, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SHAPES)
def test_gaussian_noise_has_nominal_rates(name, series_count, generator):
    x = simulate_noise(SHAPES[name], 8192, series_count, generator)
    rates, trial_count = measure_calibration(x, SHAPES[name]), series_count * BIN_COUNT
    assert_rate_close(rates["p < 0.05"], FALSE_ALARM_RATE, trial_count, MAX_RATE_ERROR)
    assert_rate_close(rates["coverage"], COVERAGE, trial_count, MAX_RATE_ERROR)
    assert rates["worst bin"] <= compute_max_rate(MAX_SINGLE_BIN_RATE, series_count)
    assert rates["any flag"] <= compute_max_rate(MAX_FAMILY_WISE_RATE, series_count)
    assert rates["p_time < 0.05"] <= compute_max_rate(FALSE_ALARM_RATE, trial_count)
    assert rates["line"] <= compute_max_rate(2, series_count)
    assert_rate_close(rates["samples p < 0.05"], FALSE_ALARM_RATE, series_count, MAX_RATE_ERROR)
    assert rates["max unresolved"] <= 2
    assert rates["transient"] <= compute_max_rate(0.4, series_count)


def test_detection_power_is_close_to_that_with_known_psd(generator):
    for case, rates in run_power_study(generator, series_count=100):
        assert rates["default"] > rates["known PSD"] - 15, case
        assert rates["default"] > (90 if case.startswith(("line, 50", "30%")) else 15), case


@pytest.mark.parametrize("artifact", ["few gaps", "many gaps", "glitch"])
def test_gaps_and_glitches_do_not_bias_psd(artifact, generator):
    psd = SHAPES["LISA, red with a knee"]
    x = simulate_noise(psd, 32768, 24, generator)
    if artifact == "glitch":
        x = add_glitch(x, psd, 1000, generator)
    else:
        x = add_gaps(x, 5 if artifact == "few gaps" else 30, 0.05, generator)
    rates = measure_calibration(x, psd)
    assert_rate_close(rates["coverage"], COVERAGE, 24 * 15)
    assert_rate_close(rates["p < 0.05"], FALSE_ALARM_RATE, 24 * 15)
    assert rates["transient"] == 100 if artifact == "glitch" else rates["transient"] < 10


@pytest.mark.parametrize("mode", ["pooled", "joint"])
def test_modulated_noise_is_gaussian_and_non_stationary(mode, generator):
    settings = {"segment_duration": 1024, "segments": mode}
    series = (simulate_modulated_noise(202 * 2048, generator) for _ in range(12))
    table = xr.concat([th.characterize(x, SAMPLE_RATE, **settings).table for x in series], "series")
    z_scores = stats.norm.isf(table["p_value"].values)
    assert np.abs(z_scores.mean(0)).max() < 0.4 + 3 / 12**0.5  # the knee is in the second bin
    assert abs(z_scores.mean()) < 0.1 + 3 / z_scores.size**0.5
    assert (table["verdict"][:, 0] == "non-stationary").all()
    assert compute_rates(table.isel(bin=slice(3, None)))["p_time < 0.05"] < 11


def test_floor_of_gaussian_noise_with_lines_is_calibrated(generator):
    series_count = 60
    x = simulate_noise(LINE_FLOOR, 32768, series_count, generator)
    rates = measure_floor(add_lines(x, LINE_FLOOR, generator))
    trial_count = series_count * int(rates["line bins"])
    assert_rate_close(rates["floor p < 0.05"], FALSE_ALARM_RATE, trial_count, 1)
    assert_rate_close(rates["coverage"], COVERAGE, trial_count, 3)
    assert rates["bias"] < 5
    assert rates["lines found"] > 95


def test_floor_test_detects_scatter_beside_lines(generator):
    x = add_variance_scatter(simulate_noise(LINE_FLOOR, 32768, 30, generator), 0.3, generator)
    table = th.characterize(add_lines(x, LINE_FLOOR, generator), SAMPLE_RATE).table
    assert (table["floor_verdict"][:, -3:] == "non-gaussian").mean() >= 0.9


def test_knee_and_lobes_of_long_series_are_not_lines(generator):
    """One high cell must not turn the whole concave region around it into a line's wings."""
    x = simulate_noise(SHAPES["elliptic filter"], 131072, 100, generator)
    assert (th.characterize(x, SAMPLE_RATE).lines["width"] < 1e-4).all()
