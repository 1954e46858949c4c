"""Converting from and to the objects of pandas, xarray, astropy, gwpy, PyCBC and bilby."""

import sys
from datetime import timedelta
from types import SimpleNamespace

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from gwpy.timeseries import TimeSeries

import torchhyp as th
from torchhyp.io.converters import as_series
from torchhyp.io.exports import to_bilby_psd, to_gwpy_frequency_series

GPS = 1187008867
VALUES = np.arange(100.0)
GRID = np.arange(60.0).reshape(3, 20)


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024", periods=100, freq="500ms", tz="Asia/Tokyo"),
        pd.timedelta_range(0, periods=100, freq="500ms"),
        pd.period_range("2024", periods=100, freq="500ms"),
        pd.date_range("2024", periods=100, freq="500ms").astype(str),
        pd.Index(VALUES / 2),
        pd.Index(np.arange(100) * 500, name="time (ms)"),
    ],
)
def test_pandas_index_determines_times_and_gaps(index):
    x = pd.Series(VALUES, index, "Float64", name="level (m)").drop(index[[10, 11]])
    x.iloc[0] = pd.NA
    series = as_series(x, None)
    assert (series.sample_rate, series.channels, series.unit) == (2, ("level",), "m")
    assert np.flatnonzero(series.values != VALUES).tolist() == [0, 10, 11]
    with pytest.raises(th.InputError, match="sample_rate=3 contradicts"):
        as_series(x, 3)


def test_row_number_index_requires_sample_rate_and_marks_gaps():
    complete, with_gap = pd.Series(VALUES), pd.Series(VALUES).drop([5])
    for x in complete, with_gap:
        with pytest.raises(th.InputError, match="give sample_rate"):
            as_series(x, None)
    np.testing.assert_array_equal(as_series(complete, 8).values, VALUES)
    assert np.flatnonzero(np.isnan(as_series(with_gap, 8).values)).tolist() == [5]


class Gwpy:
    value, ndim, name, unit, xunit, xindex = VALUES, 1, "H1:X", "m", "s", None
    x0, dx = SimpleNamespace(value=GPS), SimpleNamespace(value=0.25)


class PyCBC:
    delta_t, start_time, numpy = 0.25, GPS, staticmethod(VALUES.copy)


@pytest.mark.parametrize("x", [Gwpy(), PyCBC(), th.Series(VALUES, 4.0, GPS)])
def test_sample_rate_attribute_is_used_and_validated(x):
    series = as_series(x, 4)
    assert (series.sample_rate, series.start_time) == (4, GPS)
    np.testing.assert_array_equal(series.values, VALUES)
    with pytest.raises(th.InputError, match="sample_rate=5 contradicts"):
        as_series(x, 5)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (type("FrequencySeries", (Gwpy,), {"xunit": "Hz"})(), "indexed by frequency"),
        (type("FrequencySeries", (PyCBC,), {"sample_frequencies": None})(), "indexed by frequency"),
        (pd.DataFrame(GRID), "pass one column"),
        (pd.Series(VALUES * 1j), "complex"),
        (pd.Series(["a", "b"]), "does not hold numbers"),
        (pd.Series([], dtype=float), "is empty"),
    ],
)
def test_invalid_object_raises_input_error(x, message):
    with pytest.raises(th.InputError, match=message):
        as_series(x, 1)


def test_plain_array_returns_none():
    assert as_series(VALUES, 1) is None
    assert as_series([1.0, 2.0], None) is None


@pytest.mark.parametrize(
    ("times", "attributes", "start"),
    [
        (VALUES / 8, {}, 0),
        (VALUES * 125, {"units": "ms"}, 0),
        (VALUES / 8, {"units": "seconds since 2024-01-01"}, 1704067200),
        (pd.date_range("2024", periods=100, freq="125ms"), {}, 1704067200),
    ],
)
def test_xarray_coordinate_determines_times(times, attributes, start):
    x = xr.DataArray(VALUES, {"time": ("time", times, attributes)}, "time", "v", {"units": "V"})
    series = as_series(x.drop_isel(time=[5]))
    assert (series.sample_rate, series.start_time) == (8, start)
    assert (series.channels, series.unit) == (("v",), "V")
    assert np.flatnonzero(series.values != VALUES).tolist() == [5]
    with pytest.raises(th.InputError, match="sample_rate=100 contradicts"):
        as_series(x, 100)


def test_xarray_time_dimension_is_moved_last():
    x = xr.DataArray(GRID.T, {"time": np.arange(20) / 8, "detector": ["H1", "L1", "V1"]})
    series = as_series(x)
    np.testing.assert_array_equal(series.values, GRID)
    assert (series.sample_rate, series.channels) == (8, ("H1", "L1", "V1"))
    np.testing.assert_array_equal(as_series(x.expand_dims(trial=2)).values, [GRID, GRID])
    np.testing.assert_array_equal(as_series(xr.DataArray(GRID), 8).values, GRID)
    with pytest.raises(th.InputError, match="indexed by frequency"):
        as_series(xr.DataArray(VALUES, {"frequency": VALUES}), 8)
    with pytest.raises(th.InputError, match="pass one variable"):
        as_series(x.to_dataset(name="v"))


def test_quantities_keep_their_units():
    series = as_series(GRID * u.mV, 1 * u.kHz)
    assert (type(series.values), series.sample_rate, series.unit) == (np.ndarray, 1000, "mV")
    assert series.between(2 * u.ms, timedelta(milliseconds=4)).values[0].tolist() == [2, 3]
    with pytest.raises(th.InputError, match="start= has the unit 'Hz'"):
        series.between(1 * u.Hz)
    dated = th.Series(VALUES, 1, 1704067200)
    assert dated.between(np.datetime64("2024-01-01T00:01:38", "ns")).values.tolist() == [98, 99]


def test_gwpy_round_trip():
    original = TimeSeries(VALUES, "m", t0=GPS * u.s, dt=0.25, name="H1:X")
    actual = as_series(original).to_gwpy()
    assert (actual == original).all()
    assert (actual.t0, actual.dt, actual.name) == (original.t0, original.dt, "H1:X")
    assert as_series(TimeSeries(VALUES, times=VALUES * u.ms)).sample_rate == 1000
    assert list(th.Series(GRID, 2, channels=("a", "b", "c")).to_gwpy()) == ["a", "b", "c"]


def test_spectrum_converts_to_gwpy(tmp_path):
    frequencies = 0.1 * np.arange(3, 23)
    spectra = to_gwpy_frequency_series(frequencies, GRID + 1, unit="m", name="abc", epoch=GPS)
    assert (spectra[1].unit, spectra[1].epoch.gps) == (u.m**2 / u.Hz, pytest.approx(GPS, abs=1e-5))
    assert "a.u." in str(to_gwpy_frequency_series(frequencies, GRID[0], unit="a.u.").unit)
    spectra[1].write(tmp_path / "a.h5")
    np.testing.assert_allclose(th.read_psd(tmp_path / "a.h5"), [frequencies, GRID[1] + 1])


def test_spectrum_converts_to_bilby():
    pytest.importorskip("bilby")
    spectrum = to_bilby_psd(VALUES, 2 * VALUES)
    assert spectrum.power_spectral_density_interpolated(1.5) == 3


def test_missing_library_error_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "bilby.gw.detector", None)
    with pytest.raises(th.InputError, match=r"pip install 'torchhyp\[bilby\]'"):
        to_bilby_psd(VALUES, VALUES)
