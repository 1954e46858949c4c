"""Rounded, jittered and missing times give the correct grid; irregular ones raise InputError."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import torchhyp as th
from torchhyp.io.converters import as_series

GPS = 1187008867
RNG = np.random.default_rng(0)


def convert_with_times(times, sample_rate=None):
    return as_series(pd.Series(np.arange(len(times)), pd.Index(times, name="time")), sample_rate)


def round_as_printed(times, number_format):
    return np.char.mod(number_format, times).astype(float)


@pytest.mark.parametrize("rate", [3, 100, 256, 1000, 1024, 4096, 8192, 16384, 44100])
@pytest.mark.parametrize(
    ("start", "number_format"),
    [(GPS, "%.18e"), (GPS, "%.6f"), (GPS, "%.4f"), (0, "%.3f"), (0, "%g")],
)
def test_printed_times_give_the_exact_rate(rate, start, number_format):
    series = convert_with_times(round_as_printed(start + np.arange(20_000) / rate, number_format))
    assert (series.sample_rate, series.start_time, len(series.values)) == (rate, start, 20_000)


@pytest.mark.parametrize(
    ("times", "rate"),
    [
        ((np.arange(100_000) / 10).astype(np.float32), 10),
        (np.arange(1e9, 1e9 + 5, 0.01), 100),
        (np.full(5000, 0.1).cumsum(), 10),
        (np.arange(500, dtype=np.uint16) * 15, 1 / 15),
        (1_700_000_000_000_000_000 + np.arange(500) * 100, 1e7),
        (np.arange(2000) / 50 + RNG.normal(0, 2e-4, 2000), 50),
        (np.arange(1000) / 1234.567, 1234.567),
    ],
)
def test_uniform_times_give_exact_rate(times, rate):
    series = convert_with_times(times)
    assert (series.sample_rate, len(series.values)) == (rate, len(times))


@given(
    rate=st.sampled_from([1 / 15, 1, 10, 4096]),
    start=st.sampled_from([0, -3.5, GPS]),
    gaps=st.lists(st.tuples(st.integers(1, 1500), st.integers(1, 400)), max_size=12),
)
def test_missing_rows_become_gaps_at_their_indices(rate, start, gaps):
    kept = np.ones(2000, bool)
    for first, length in gaps:
        kept[first : first + length] = False
    series = convert_with_times(round_as_printed(start + np.flatnonzero(kept) / rate, "%.6f"))
    assert series.sample_rate == rate
    np.testing.assert_array_equal(~np.isnan(series.values), kept)
    np.testing.assert_array_equal(series.values[kept], np.arange(kept.sum()))


@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.3])
def test_scattered_dropouts_are_gaps(fraction):
    rows = np.flatnonzero(np.random.default_rng(1).random(3000) > fraction)
    series = convert_with_times(rows * 1.0)
    np.testing.assert_array_equal(np.flatnonzero(~np.isnan(series.values)), rows - rows[0])


def test_times_may_resume_off_grid_after_gap():
    series = convert_with_times(np.append(np.arange(300), np.arange(300) + 400.37))
    assert (series.sample_rate, np.isnan(series.values).sum()) == (1, 100)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (RNG.exponential(size=500).cumsum(), "unevenly spaced.*resample the data$"),
        (np.geomspace(1, 1000, 500), "unevenly spaced"),
        (np.append(np.arange(300), 300 + 2 * np.arange(200)) / 4, r"unevenly.*row 302 \(75"),
        (np.append(np.arange(200) * 2, 400 + np.arange(300)) / 4, "unevenly spaced"),
        (np.arange(500) + 0.4 * (np.arange(500) == 77), r"unevenly.*row 7[89]"),
        (np.insert(np.arange(500.0), 250, 250), "repeats a time at row 252.*each time$"),
        (np.arange(500.0) % 300, "out of order at row 301"),
        (np.full(500, 1e9), "does not advance"),
        (np.append(np.arange(500.0), np.nan), "has no time at row 501"),
        (np.append(np.arange(500.0), 1e15), "jumps at row 501.*limit"),
        (np.append(np.arange(500.0), 1e300), "jumps at row 501.*limit"),
    ],
)
def test_irregular_times_raise_input_error(times, message):
    with pytest.raises(th.InputError, match=message):
        convert_with_times(times)


@pytest.mark.parametrize(
    "times", [(np.arange(500) + RNG.uniform(-0.4, 0.4, 500)) / 10, np.arange(500) // 10 * 1.0]
)
def test_declared_rate_overrides_imprecise_timestamps(times):
    with pytest.raises(th.InputError, match=r"give sample_rate= to treat the rows as 0\.1 s apart"):
        convert_with_times(times)
    assert (
        convert_with_times(times, 10).sample_rate,
        len(convert_with_times(times, 10).values),
    ) == (10, 500)
    with pytest.raises(th.InputError):
        convert_with_times(times, 20)


def test_times_take_precedence_over_rounded_declared_rate():
    assert convert_with_times(np.arange(500) / 4096, 1 / 0.000244).sample_rate == 4096
