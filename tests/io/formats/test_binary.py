"""GWF, Mojito, WAV, Parquet and MATLAB files, written by the libraries that define them."""

import sys

import astropy.units as u
import h5py
import lalframe
import mojito.sampling
import mojito.writer
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.io.wavfile
from astropy.table import Table
from gwpy.timeseries import TimeSeries, TimeSeriesDict

import torchhyp as th
from torchhyp.io.reading import list_channels, read_separately

GPS = 1126259447
X = np.random.default_rng(0).normal(size=4096)
TIMES = np.arange(4096) / 8


def write_gwf(path, *series):
    TimeSeriesDict({x.name: x for x in series}).write(str(path), format="gwf")
    return path


def test_gwosc_frame_matches_hdf5(tmp_path):
    values = np.tile(X, 2)
    strain = TimeSeries(values, t0=GPS, sample_rate=4096, name="H1:GWOSC-4KHZ_R1_STRAIN")
    masks = [
        TimeSeries(np.int32([127, 126]), t0=GPS, dt=1, name=f"H1:GWOSC-4KHZ_R1_{name}MASK")
        for name in ("DQ", "INJ")
    ]
    path = write_gwf(tmp_path / "a.gwf", strain, *masks).rename(tmp_path / "H-X[1]-100-4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"strain/Strain": values, "quality/simple/DQmask": [127, 126]})
        file["strain/Strain"].attrs.update(Xstart=GPS, Xspacing=1 / 4096)
    actual, expected = th.read(path), th.read(tmp_path / "a.h5")
    np.testing.assert_array_equal(actual.values, np.r_[X, X * np.nan])
    np.testing.assert_array_equal(actual.values, expected.values)
    for name in "sample_rate", "start_time", "unit", "valid_band":
        assert getattr(actual, name) == getattr(expected, name)
    assert list_channels(path) == [strain.name] == list(th.read(path, channel="H1").channels)
    assert th.read(path, channel=masks[0].name).values.tolist() == [127, 126]


def test_frame_channels_keep_their_rates_and_units(tmp_path):
    fast = TimeSeries(np.float32(X), "m", t0=GPS + 0.5, sample_rate=1024, name="H1:FAST_DQ")
    slow = TimeSeries(np.int16(100 * X[:64]), t0=GPS + 0.5, sample_rate=16, name="H1:SLOW")
    results = read_separately(write_gwf(tmp_path / "a.gwf", fast, slow), channel="all")
    for expected in fast, slow:
        actual = results[expected.name].to_gwpy()
        np.testing.assert_array_equal(actual.value, expected.value)
        assert (actual.t0, actual.dt, actual.unit) == (expected.t0, expected.dt, expected.unit)


def test_missing_frame_is_a_gap(tmp_path):
    file = lalframe.FrameUFrFileOpen(str(tmp_path / "a.gwf"), "w")
    for second in 0, 1, 3:
        frame = lalframe.FrameNew(GPS + second, 1, "test", 0, second, 0)
        series = TimeSeries(X[:4] + second, t0=GPS + second, sample_rate=4, name="H1:X")
        lalframe.FrameAddREAL8TimeSeriesProcData(frame, series.to_lal())
        lalframe.FrameUFrameHWrite(file, frame)
    del file  # closes it
    expected = np.add.outer([0, 1, np.nan, 3], X[:4]).ravel()
    np.testing.assert_array_equal(th.read(tmp_path / "a.gwf").values, expected)


def test_real_frame(real_data):
    series = th.read(real_data / "gwosc/H-H1_GWOSC_4KHZ_R1-1126259447-32.gwf")
    assert (series.channels, series.values.shape) == (("H1:GWOSC-4KHZ_R1_STRAIN",), (131072,))
    assert (series.sample_rate, series.start_time, series.valid_band) == (4096, GPS, (10, 1700))
    assert series.values[0] == pytest.approx(9.06730891e-21, rel=1e-8, abs=0)


def test_mojito_channels_match_the_mojito_reader(tmp_path):
    path, rng = tmp_path / "a.h5", np.random.default_rng(0)
    with mojito.MojitoL1File(path, "w") as file:
        mojito.writer.write_attrs(
            file, pipeline_name="test", laser_frequency=2.816e14, lolipops_version="0"
        )
        mojito.writer.create_tdis(
            file, mojito.sampling.UniformTimeSampling(t0=1e8, dt=2.5, size=16)
        )
        mojito.writer.create_ltts(file, mojito.sampling.UniformTimeSampling(t0=1e8, dt=10, size=4))
        for name in file.tdis.DATASETS:
            values = rng.random(16) < 0.2 if "flags" in name else rng.normal(size=16)
            file.files[0]["tdis"][name][:] = values
    with mojito.MojitoL1File(path) as file:
        xyz = np.where(file.tdis.xyz_flags[:], np.nan, file.tdis.xyz_doppler[:].T)
        eta = np.where(file.tdis.eta_flags[:], np.nan, file.tdis.eta_doppler[:][:, 0])
    series = th.read(path, channel=["X2", "y", "tdis/Z2", "eta_12"])
    np.testing.assert_allclose(series.values, [*xyz, eta], rtol=1e-15)
    assert (series.sample_rate, series.start_time) == (0.4, 1e8)
    assert sorted(list_channels(path)) == ["A2", "E2", "T2", "X2", "Y2", "Z2"]
    assert th.read(path, channel="ltts/ltt_12").sample_rate == 0.1


def test_mojito_file_without_aet_combines_xyz(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs["laser_frequency"] = 2.816e14
        file.update({f"tdis/{letter}2": 2.816e14 * np.arange(1, 5) for letter in "XYZ"})
        file["tdis/tdi_flags"] = [0, 1, 0, 0]
        file.create_group("tdis/sampling").attrs.update(dt=2.5, t0=1e8, size=4)
    series = th.read(tmp_path / "a.h5", channel=["X2", "T"])
    np.testing.assert_allclose(series.values, np.outer([1, 3**0.5], [1, np.nan, 3, 4]))
    assert series.channels == ("X2", "T2")


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "i2", "i4"])
def test_wav(tmp_path, dtype):
    samples = np.c_[np.arange(100), 100 + 20 * X[:100]].astype(dtype)  # the ramp is not a time axis
    scipy.io.wavfile.write(tmp_path / "mono.wav", 8000, samples[:, 1])
    scipy.io.wavfile.write(tmp_path / "stereo.wav", 44100, samples)
    mono, stereo = th.read(tmp_path / "mono.wav"), th.read(tmp_path / "stereo.wav", channel="all")
    np.testing.assert_array_equal(mono.values, samples[:, 1])
    np.testing.assert_array_equal(stereo.values, samples.T)
    assert (mono.sample_rate, stereo.sample_rate) == (8000, 44100)


DATES = pd.date_range("2024-01-01 09:00", periods=4096, freq="125ms", tz="Asia/Tokyo")


@pytest.mark.parametrize(
    ("frame", "start"),
    [
        (pd.DataFrame({"time": TIMES, "v": X}), 0),
        (pd.DataFrame({"v": X, "site": "H1"}, DATES), 1704067200),
        (pd.DataFrame({"v": X, "when": DATES.astype(str)}), 1704067200),
        (pd.DataFrame({"v": X}, pd.Index(1000 * TIMES, name="time (ms)"), dtype="Float64"), 0),
        (pd.DataFrame({"time": TIMES, "v": X}, np.random.default_rng(0).permutation(4096)), 0),
    ],
)
def test_parquet(tmp_path, frame, start):
    frame.drop(frame.index[7]).to_parquet(tmp_path / "a.parquet")
    series = th.read(tmp_path / "a.parquet")
    np.testing.assert_array_equal(series.values, np.where(np.arange(4096) == 7, np.nan, X))
    assert (series.sample_rate, series.start_time, series.channels) == (8, start, ("v",))


@pytest.mark.parametrize("name", ["a.parquet", "a.ecsv"])
def test_astropy_table_keeps_its_units(tmp_path, name):
    Table({"time": 1000 * TIMES * u.ms, "v": X * u.m / u.s}).write(tmp_path / name)
    series = th.read(tmp_path / name)
    assert (series.sample_rate, series.unit) == (8, "m / s")


def test_matlab(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"x": X, "Fs": 8, "note": "text", "options": {"a": 1}})
    series = th.read(tmp_path / "a.mat")
    np.testing.assert_array_equal(series.values, X)
    assert series.sample_rate == 8


WRITERS = {
    "a.gwf": lambda path: write_gwf(path, TimeSeries(X, dt=0.125, name="H1:X")),
    "a.parquet": pd.DataFrame({"v": X}).to_parquet,
    "a.mat": lambda path: scipy.io.savemat(path, {"x": X}),
    "a.nc": lambda path: pd.DataFrame({"v": X}).to_xarray().to_netcdf(path, engine="scipy"),
    "a.wav": lambda path: scipy.io.wavfile.write(path, 8, X),
}


def test_interrupted_recording_is_read_with_a_warning(tmp_path):
    WRITERS["a.wav"](path := tmp_path / "a.wav")
    path.write_bytes(path.read_bytes()[:-800])
    with pytest.warns(scipy.io.wavfile.WavFileWarning, match="EOF"):
        np.testing.assert_array_equal(th.read(path).values, X[:-100])


@pytest.mark.parametrize(
    ("name", "size"),
    [(name, size) for name in WRITERS for size in (12, 30, 40 if name == "a.wav" else 10001)],
)
def test_truncated_file_raises_input_error(tmp_path, capfd, name, size):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(th.InputError, match=r"damaged or truncated|not a whole WAV"):
        th.read(path, dt=0.125)
    assert not capfd.readouterr().err


@pytest.mark.parametrize(("extra", "module"), [("gwf", "lalframe"), ("parquet", "pyarrow")])
def test_missing_library_error_names_its_extra(tmp_path, monkeypatch, extra, module):
    WRITERS[f"a.{extra}"](path := tmp_path / f"a.{extra}")
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"torchhyp.io.formats.{extra}", raising=False)
    with pytest.raises(th.InputError, match=rf"pip install 'torchhyp\[{extra}\]'"):
        th.read(path)
