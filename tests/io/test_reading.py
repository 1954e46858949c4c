"""HDF5, .npy and .npz files, and files that are none of these."""

import pickle
import subprocess
import sys
import tracemalloc

import astropy.units as u
import h5py
import numpy as np
import pytest

import torchhyp as th
from torchhyp.io.reading import list_channels, read_separately

X, Y, Z = XYZ = np.random.default_rng(0).normal(size=(3, 64))
TIMES = 100 + 5.0 * np.arange(64)


@pytest.fixture
def write_hdf5(tmp_path):
    """Write datasets by path. ``(values, attributes)`` adds attributes; no values, a group."""

    def write(nodes):
        with h5py.File(tmp_path / "data.h5", "w") as file:
            for name, node in nodes.items():
                values, attributes = node if isinstance(node, tuple) else (node, {})
                if values is None:
                    file.require_group(name)
                else:
                    file[name] = values
                file[name].attrs.update(attributes)
        return tmp_path / "data.h5"

    return write


def save_npy(directory, array):
    np.save(directory / "data.npy", array)
    return directory / "data.npy"


def assert_series(series, values, rate=0.2, start=100):
    np.testing.assert_allclose(series.values, values, rtol=1e-14, atol=1e-15)
    assert (series.sample_rate, series.start_time) == (rate, start)


@pytest.mark.parametrize(
    ("detector", "rate", "valid_band"),
    [
        ("L1", 4096, (10, 1700)),
        ("L1", 16384, (10, 5000)),
        ("K1", 4096, (30, 1500)),
        ("K1", 16384, (30, 1500)),
        ("G1", 4096, (40, 1620)),
        ("G1", 16384, (40, 6000)),
    ],
)
def test_gwosc_applies_only_the_data_flag(write_hdf5, detector, rate, valid_band):
    path = write_hdf5(
        {
            "strain/Strain": (np.ones(4 * rate), {"Xstart": 10**9, "Xspacing": 1 / rate}),
            "quality/simple/DQmask": np.array([127, 126, 1, 0], np.uint32),
            "meta/Detector": detector,
        }
    )
    series = th.read(path)
    assert_series(series, np.repeat([1, np.nan, 1, np.nan], rate), rate, 1e9)
    np.testing.assert_array_equal(series.values[2 * rate - 1 : 2 * rate + 1], [np.nan, 1])
    assert (series.channels, series.valid_band) == ((f"{detector}:Strain",), valid_band)
    path = write_hdf5({f"{detector}:GWOSC-4KHZ_R1_STRAIN": (X, {"dx": 1 / rate})})
    assert th.read(path).valid_band == valid_band


def test_gwpy_channels_are_selected_by_name(write_hdf5):
    time_attributes = {"x0": 100.0, "dx": 5.0, "unit": "m"}
    path = write_hdf5(
        {
            "H1:X": (X, time_attributes),
            "L1:X": (Y, time_attributes),
            "V1:X": (Z, {**time_attributes, "dx": 1.0}),
        }
    )
    with pytest.raises(th.InputError, match="channel= from 'H1:X', 'L1:X', 'V1:X'"):
        th.read(path)
    assert_series(th.read(path, channel=["l1", "H1:X"]), [Y, X])
    assert th.read(path, channel="H1").unit == "m"
    with pytest.raises(th.InputError, match="not sampled at the same times"):
        th.read(path, channel=["H1", "V1"])
    with pytest.raises(th.InputError, match="sample_rate=1 contradicts"):
        th.read(path, channel="H1", sample_rate=1)


@pytest.mark.parametrize("release", ["Sangria", "Radler"])
def test_lisa_data_challenge(write_hdf5, release):
    if release == "Sangria":
        tdi = np.rec.fromarrays([TIMES, *XYZ], names="t,X,Y,Z")[:, None]
        path = write_hdf5({"obs/tdi": (tdi, {"dt": 5.0, "t0": 100.0}), "sky/mbhb/tdi": tdi})
        assert_series(th.read(path, channel="sky/mbhb/tdi/Y"), Y)
    else:
        path = write_hdf5({"H5LISA/PreProcess/TDIdata": np.c_[TIMES, X, Y, Z]})
    with pytest.raises(th.InputError, match=r"from 'X', 'Y', 'Z', 'A', 'E', 'T'$"):
        th.read(path)
    assert_series(th.read(path, channel="x"), X)
    expected = [(Z - X) / 2**0.5, (X - 2 * Y + Z) / 6**0.5, (X + Y + Z) / 3**0.5]
    assert_series(th.read(path, channel=["A", "E", "T"]), expected)


def test_pandas_fixed_frame_with_tdi_channels(write_hdf5):
    names = [f"TDI Channel {n}".encode() for n in (1, 2, 3)]
    path = write_hdf5(
        {
            "df": (None, {"pandas_type": "frame", "nblocks": 2}),
            "df/axis0": [*names, b"Time"],
            "df/axis1": np.arange(64),
            "df/block0_items": [b"Time"],
            "df/block0_values": 15 * np.arange(64)[:, None],
            "df/block1_items": names,
            "df/block1_values": XYZ.T,
        }
    )
    series = th.read(path, channel=["TDI Channel 1", "E", "T"])
    assert_series(series, XYZ, 1 / 15, 0)
    assert series.channels == ("A", "E", "T")


class MarkerOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(write_hdf5, tmp_path):
    marker = MarkerOnUnpickle(tmp_path / "marker")
    pickled = np.bytes_(pickle.dumps(marker, 0))
    names = np.bytes_(pickle.dumps(["A", "E"], 0))
    table = np.zeros(64, [("index", "i8"), ("block", "f8", 2)])
    table["index"], table["block"] = TIMES * 1e9, XYZ[:2].T
    axes = np.bytes_(pickle.dumps([(1, ["A", "E"])], 0))
    path = write_hdf5(
        {
            "df": (None, {"pandas_type": "frame_table", "non_index_axes": axes, "info": pickled}),
            "df/table": (table, {"index_kind": "datetime64", "block_kind": names}),
            "s": (None, {"pandas_type": "series", "name": pickled}),
            "s/index": (TIMES, {"name": pickled}),
            "s/values": Z,
        }
    )
    assert_series(th.read(path, channel="E"), Y)
    assert_series(th.read(path, channel="s"), Z)
    (tmp_path / "data.pkl").write_bytes(pickle.dumps(marker))
    np.savez(tmp_path / "data.npz", x=np.array([marker] * 3))
    for path in (
        save_npy(tmp_path, np.array([marker])),
        tmp_path / "data.pkl",
        tmp_path / "data.npz",
    ):
        with pytest.raises(th.InputError, match="pickle"):
            th.read(path, dt=1)
    assert not marker.path.exists()


@pytest.mark.parametrize(
    "nodes",
    [
        {"run/x": (X, {"sample_rate": 0.2, "t0": 100}), "run/gain": 3.0, "note": "text"},
        {"run/x": (X, {"delta_t": 5, "start_time": 100})},
        {"/": (None, {"dt": 5, "t0": 100}), "run/x": X},
        {"run/x": X, "run/dt": 5.0, "run/t0": 100.0},
        {"run/x": X, "run/time": (TIMES * 1000, {"units": "ms"})},
        {"run/x": X, "run/dt": (5000.0, {"units": "ms"}), "run/t0": 100.0},
        {"run/x": (X, {"sample_rate": 200, "sample_rate_unit": "mHz", "t0": 100})},
        {"run/x": np.c_[TIMES, X]},
        {"run/x": X[None], "run/t": TIMES[None], "loop": h5py.SoftLink("/")},
    ],
)
def test_sample_rate_and_start_are_found_in_any_layout(write_hdf5, nodes):
    path = write_hdf5(nodes)
    for channel in None, "/run/x":
        assert_series(th.read(path, channel=channel), X)


def test_packed_netcdf_values_are_unpacked(write_hdf5):
    packing = {"_FillValue": -1, "scale_factor": 0.5, "add_offset": 10, "dt": 1}
    series = th.read(write_hdf5({"x": (np.array([2, -1, 4], np.int16), packing)}))
    np.testing.assert_array_equal(series.values, [11, np.nan, 12])


@pytest.mark.parametrize(
    "array", [np.c_[TIMES, X], np.array([TIMES, X]), np.rec.fromarrays([X, TIMES], names="x,t")]
)
def test_npy_with_times(tmp_path, array):
    assert_series(th.read(save_npy(tmp_path, array)), X)


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "i2"])
def test_npy_of_any_real_type_gives_float64(tmp_path, dtype):
    values = th.read(save_npy(tmp_path, np.array([3, 1, 2], dtype)), dt=1).values[..., :]
    assert (values.dtype, values.tolist(), values.flags.writeable) == (np.float64, [3, 1, 2], True)


def test_npz(tmp_path):
    path = tmp_path / "data.npz"
    for arrays in {"x": X, "time": TIMES}, {"x": X, "fs": 0.2, "t0": 100}:
        np.savez_compressed(path, **arrays)
        assert_series(th.read(path), X)
    np.savez(path, TIMES, X)
    assert_series(th.read(path), X)
    np.savez(path, t=TIMES, data=XYZ)
    assert_series(th.read(path, channel="data/2"), Z)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (XYZ, r"3 channels: choose with channel= from 0, 1, 2 \(columns count from 0\)"),
        (X + 1j, "complex"),
        (np.zeros(0), "is empty"),
        (np.float64(1), "single value"),
        (np.zeros((4, 4, 4)), r"shape \(4, 4, 4\)"),
        (np.array(["a", "b"]), "does not hold numbers"),
    ],
)
def test_invalid_array_raises_input_error(tmp_path, array, message):
    with pytest.raises(th.InputError, match=message):
        th.read(save_npy(tmp_path, array), dt=1)


@pytest.mark.parametrize("attributes", [{"x0": 0, "dx": 1.0, "xunit": "Hz"}, {"delta_f": 1.0}])
def test_frequency_series_raises_input_error(write_hdf5, attributes):
    with pytest.raises(th.InputError, match="frequency series"):
        th.read(write_hdf5({"asd": (X, attributes)}), dt=1)


def test_unreadable_path_raises_input_error(write_hdf5, tmp_path):
    np.savez(tmp_path / "data.npz", x=X)
    truncated_paths = [write_hdf5({"x": X}), save_npy(tmp_path, X), tmp_path / "data.npz"]
    for path in truncated_paths:
        path.write_bytes(path.read_bytes()[:-100])
    (tmp_path / "empty").touch()
    (tmp_path / "junk").write_bytes(bytes(range(256)))
    causes = {"absent": "no such file", "": "directory", "empty": "empty", "junk": "binary"}
    for name, message in (causes | {path.name: "truncated" for path in truncated_paths}).items():
        with pytest.raises(th.InputError, match=message):
            th.read(tmp_path / name, dt=1)


@pytest.mark.parametrize(
    "options", [{"dt": 0}, {"sample_rate": -1}, {"dt": np.nan}, {"dt": 1, "sample_rate": 2}]
)
def test_invalid_rate_error_names_its_parameter(tmp_path, options):
    with pytest.raises(th.InputError, match=r"^(dt|sample_rate)="):
        th.read(save_npy(tmp_path, X), **options)


def test_series_larger_than_memory_is_read_lazily(tmp_path):
    with h5py.File(tmp_path / "long.h5", "w") as file:
        for name, length in ("long", 10**10), ("oversized", 10**12):
            file.create_dataset(name, (length,), "f8", chunks=(4096,), fillvalue=7)
    series = th.read(tmp_path / "long.h5", dt=1, channel="long")
    assert series.between(9e9).values[..., :3].tolist() == [7, 7, 7]
    with pytest.raises(th.InputError, match="at most 536,870,912"):
        np.asarray(series.values)
    with pytest.raises(th.InputError, match="limit"):
        th.read(tmp_path / "long.h5", dt=1, channel="oversized")


@pytest.mark.filterwarnings("ignore:.*as a spectrum has")  # its values are a ramp
def test_long_time_column_is_validated_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("torchhyp.io.times.spacing._CHUNK_ROWS", 2**14)
    monkeypatch.setattr("torchhyp.io.times.spacing._SAMPLE_ROWS", 2**10)
    gaps = [2**14, 2**15 + 2, 700_000, 700_001]
    times = np.delete(np.arange(10.0**6), gaps)
    path = save_npy(tmp_path, np.c_[times / 10, times])
    tracemalloc.start()
    series = th.read(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < times.nbytes / 4
    assert np.flatnonzero(np.asarray(series.values) != np.arange(10**6)).tolist() == gaps
    np.testing.assert_array_equal(series.values[700_001:700_003], [np.nan, 700_002])


def test_reading_npy_does_not_import_torch_pandas_or_h5py(tmp_path):
    code = "import sys, torchhyp; torchhyp.read(sys.argv[1], dt=1); print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code, save_npy(tmp_path, X)], text=True
    )
    assert not {"torch", "pandas", "h5py"} & set(modules.split())


def test_real_files(real_data):
    for path in (real_data / "gwosc").glob("*.hdf5"):
        series = th.read(path)
        assert (series.sample_rate, series.duration) == (4096, 32)
        assert series.start_time == int(path.name.split("-")[2])
        assert np.isfinite(series.values).all()
    assert th.read(real_data / "gwpy/H1-1126259446-32-4096Hz.hdf5").start_time % 1 > 0.39
    assert th.read(real_data / "gwpy/HLV-HW100916-968654552-1.hdf", channel="V1").duration == 1
    layouts = real_data / "layouts"
    assert th.read(layouts / "pandas_frame.h5", channel="E").sample_rate == 1 / 15
    assert th.read(layouts / "pandas_series_datetime.h5").sample_rate == 10
    assert th.read(layouts / "pandas_table.h5", channel="E", dt=1).values[0] == 0.9034701816518086


@pytest.mark.parametrize("layout", [{}, {"chunks": True}, {"compression": "gzip"}], ids=str)
@pytest.mark.parametrize("kind", ["<f8", ">f8", "<f4"])
def test_values_do_not_depend_on_hdf5_storage_layout(tmp_path, layout, kind):
    table = np.c_[TIMES, X, Y].astype(kind)
    padded = np.dtype([("flag", "u1"), ("t", kind), ("x", kind)], align=True)
    with h5py.File(tmp_path / "data.h5", "w", userblock_size=512) as file:
        file.create_dataset("rows", data=table, **layout)
        file.create_dataset("columns", data=table.T, **layout)
        file.create_dataset("records", data=np.rec.fromarrays([X > 0, TIMES, X], padded), **layout)
        file.create_dataset("unwritten", (64, 2), kind, fillvalue=7, **layout)
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["elsewhere"] = h5py.ExternalLink("data.h5", "rows")
    for name, channel in [
        *(("data.h5", column) for column in ("rows/1", "columns/1", "records/x")),
        ("link.h5", "elsewhere/1"),
    ]:
        series = th.read(tmp_path / name, channel=channel)
        assert (series.sample_rate, series.start_time) == (0.2, 100)
        np.testing.assert_array_equal(series.values[3:50], table[3:50, 1])
    assert (th.read(tmp_path / "data.h5", channel="unwritten/1", dt=1).values[:] == 7).all()


def test_rate_arguments_accept_quantities(tmp_path):
    path = save_npy(tmp_path, X)
    assert th.read(path, sample_rate=2 * u.kHz, dt=0.5 * u.ms).sample_rate == 2000
    with pytest.raises(th.InputError, match="dt= has the unit 'Hz'"):
        th.read(path, dt=1 * u.Hz)


def test_patterns_select_data_channels(write_hdf5):
    path = write_hdf5(
        {
            "H1:A": X,
            "H1:B_DQ": Y,
            "L1:A": Z,
            "H1:DQMASK": np.ones(64, int),
            "time": TIMES,
            "gain": 2,
        }
    )
    assert list_channels(path) == ["H1:A", "H1:B_DQ", "L1:A"]
    assert_series(th.read(path, channel="all"), XYZ)
    assert_series(th.read(path, channel="h1:*"), [X, Y])
    assert_series(th.read(path, channel="L?:A"), [Z])
    assert th.read(path, channel=["L1", "H1:*"]).channels == ("L1:A", "H1:A", "H1:B_DQ")
    assert th.read(path, channel="*MASK").channels == ("H1:DQMASK",)
    with pytest.raises(th.InputError, match=r"no channel matches 'V1:\*'"):
        th.read(path, channel="V1:*")


def test_channel_name_takes_precedence_over_pattern(write_hdf5):
    path = write_hdf5({"all": X, "v [V]": Y, "a/x": Z, "b/x": X, "dt": 5, "t0": 100})
    assert_series(th.read(path, channel="all"), X)
    assert_series(th.read(path, channel="v [V]"), Y)
    assert list_channels(path, "*") == ["all", "v", "a/x", "b/x"]


def test_read_separately_keeps_each_rate_and_error(write_hdf5, tmp_path):
    path = write_hdf5({"a": (X, {"dt": 1}), "b": (Y[:9], {"dt": 2}), "c": Z})
    results = read_separately(path, channel=["all", "d"])
    assert [results[name].duration for name in "ab"] == [64, 18]
    assert "no sample rate" in str(results["c"])
    assert "no channel 'd'" in str(results["d"])
    (tmp_path / "a.csv").write_text("time,a,b\n0,1,2\n1,oops,3\n2,3,1\n")
    results = read_separately(tmp_path / "a.csv", channel="all")
    assert "'oops' in row 2" in str(results["a"])
    assert results["b"].values.tolist() == [2, 3, 1]
