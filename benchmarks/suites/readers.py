"""Readers: a file in the page cache, compared with the library call that only loads its numbers."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import scipy.io.wavfile

import torchhyp as th

from ..comparison import Comparison, register_cases

COLUMNS = ("amplitude", "f0", "fdot", "phi0", "cos_iota", "psi", "longitude", "latitude")


def generate_strain(*shape):
    return 1e-21 * np.random.default_rng(0).normal(size=shape)


def compare_read(reference_name, run_reference, path, **options):
    return Comparison(
        lambda: np.asarray(th.read(path, **options).values),
        reference_name,
        run_reference,
        is_floor=True,
    )


def compare_with_h5py(*names, **options):
    def run_reference():
        with h5py.File("x.h5") as file:
            return [file[name][()] for name in names]

    return compare_read("h5py", run_reference, "x.h5", **options)


@register_cases({"GWOSC HDF5, 32 s": 32, "GWOSC HDF5, 2,048 s": 2048})
def compare_gwosc(seconds):
    with h5py.File("x.h5", "w") as file:
        values = file.create_dataset(
            "strain/Strain", data=generate_strain(4096 * seconds), compression=1
        )
        values.attrs.update(Xstart=1126259446, Xspacing=1 / 4096)
        file["meta/Detector"] = "H1"
        file["quality/simple/DQmask"] = np.where(np.arange(seconds) % 100 == 9, 0, 127)
    return compare_with_h5py("strain/Strain")


@register_cases({"gwpy HDF5, 4,099 samples": 4099, "gwpy HDF5, 8.4e6": 8_400_000})
def compare_gwpy(samples):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("H1:X", data=generate_strain(samples)).attrs.update(
            x0=1e9, dx=2**-12, xunit="s"
        )
    return compare_with_h5py("H1:X")


@register_cases(
    {"LDC HDF5, A from X, Y, Z, 4,099 rows": 4099, "LDC HDF5, A from X, Y, Z, 8.4e6": 8_400_000}
)
def compare_ldc(rows):
    with h5py.File("x.h5", "w") as file:
        table = np.rec.fromarrays(
            [5.0 * np.arange(rows), *generate_strain(3, rows)], names="t,X,Y,Z"
        )
        file.create_dataset("obs/tdi", data=table[:, None]).attrs.update(t0=0.0, dt=5.0)
    return compare_with_h5py("obs/tdi", channel="A")


@register_cases({"pandas HDF5, 4,099 rows": 4099, "pandas HDF5, 8.4e6": 8_400_000})
def compare_pandas_frame(rows):
    channels = [f"TDI Channel {number}" for number in (1, 2, 3)]
    with h5py.File("x.h5", "w") as file:
        frame = file.create_group("df")
        frame.attrs.update(pandas_type="frame", nblocks=2)
        frame["axis0"], frame["axis1"] = np.array([*channels, "Time"], "S"), np.arange(rows)
        frame["block0_items"], frame["block0_values"] = (
            np.array(channels, "S"),
            generate_strain(rows, 3),
        )
        frame["block1_items"] = np.array(["Time"], "S")
        frame["block1_values"] = 15 * np.arange(rows)[:, None]
    return compare_with_h5py("df/block0_values", "df/block1_values", channel="A")


@register_cases(
    {
        "HDF5 with times, 4,099 samples": 4099,
        "HDF5 with times, 8.4e6": 8_400_000,
        "HDF5 with times, 8.4e7": 84_000_000,
        "HDF5 with times, 8.4e6, 1% of rows missing": (8_400_000, 0.01),
    }
)
def compare_plain_hdf5(samples, missing=0):
    times = 0.1 * np.flatnonzero(np.random.default_rng(1).random(samples, np.float32) >= missing)
    with h5py.File("x.h5", "w") as file:
        file["time"], file["x"] = times, generate_strain(len(times))
    return compare_with_h5py("time", "x")


@register_cases(
    {
        ".npy, 4,099 samples": 4099,
        ".npy, 8.4e6, float32": (8_400_000, np.float32),
        ".npy with times, 8.4e6": (8_400_000, np.float64, True),
    }
)
def compare_npy(samples, dtype=np.float64, has_times=False):
    x = generate_strain(samples).astype(dtype)
    np.save("x.npy", np.c_[0.1 * np.arange(samples), x] if has_times else x)
    return compare_read("`numpy.load`", lambda: np.load("x.npy"), "x.npy", dt=0.1)


@register_cases({".npz with times, 4,099 samples": 4099, ".npz with times, 8.4e6": 8_400_000})
def compare_npz(samples):
    np.savez("x.npz", time=0.1 * np.arange(samples), x=generate_strain(samples))
    return compare_read("`numpy.load`", lambda: dict(np.load("x.npz")), "x.npz")


@register_cases({"WAV, 8.4e6, 16 bits": 8_400_000})
def compare_wav(samples):
    scipy.io.wavfile.write("x.wav", 48000, (1e24 * generate_strain(samples)).astype(np.int16))
    return compare_read("`scipy.io.wavfile`", lambda: scipy.io.wavfile.read("x.wav"), "x.wav")


@register_cases({"Parquet with times, 1e6 rows": 10**6})
def compare_parquet(rows):
    pd.DataFrame({"time": 0.1 * np.arange(rows), "x": generate_strain(rows)}).to_parquet("x.pq")
    return compare_read("`pandas.read_parquet`", lambda: pd.read_parquet("x.pq"), "x.pq")


@register_cases({"GWF, 32 s": 32})
def compare_gwf(seconds):
    from gwpy.timeseries import TimeSeries

    TimeSeries(generate_strain(4096 * seconds), sample_rate=4096, name="H1:X").write("x.gwf")
    return Comparison(lambda: th.read("x.gwf"), "gwpy", lambda: TimeSeries.read("x.gwf", "H1:X"))


@register_cases({"gwpy HDF5, all of 100 channels of 32 s": 100})
def compare_all_channels(count):
    names = [f"H1:X{index}" for index in range(count)]
    with h5py.File("x.h5", "w") as file:
        for name, values in zip(names, generate_strain(count, 32 * 4096), strict=True):
            file.create_dataset(name, data=values).attrs.update(x0=1e9, dx=2**-12, xunit="s")
    return compare_with_h5py(*names, channel="all")


def generate_dates(rows):
    return pd.date_range("2024-01-01", periods=rows, freq="s")


# For each kind of time column: its generator, and the options that pandas needs to parse it.
TIME_COLUMNS = {
    "none": (None, {}),
    "seconds": (lambda rows: np.arange(rows) / 10, {}),
    "GPS": (lambda rows: 1187008867 + np.arange(rows) / 4096, {}),
    "ISO": (generate_dates, {"parse_dates": ["time"], "date_format": "ISO8601"}),
    "day first": (
        lambda rows: generate_dates(rows).strftime("%d/%m/%Y %H:%M:%S"),
        {"parse_dates": ["time"], "date_format": "%d/%m/%Y %H:%M:%S"},
    ),
    "clock": (
        lambda rows: generate_dates(rows).strftime("%H:%M:%S"),
        {"parse_dates": ["time"], "date_format": "%H:%M:%S"},
    ),
}


@register_cases(
    {
        "text, 1,009 rows, seconds": (1009, "seconds"),
        "text, 1,009 rows, ISO dates": (1009, "ISO"),
        "text, 1e6 rows, one column": (10**6, "none"),
        "text, 1e6 rows, seconds": (10**6, "seconds"),
        "text, 1e6 rows, GPS times": (10**6, "GPS"),
        "text, 1e6 rows, ISO dates": (10**6, "ISO"),
        "text, 3e5 rows, dates as 31/01/2024": (300_000, "day first"),
        "text, 3e5 rows, times of day": (300_000, "clock"),
        "text, 1e6 rows, semicolons and decimal commas": (10**6, "seconds", "x.csv", ";", ","),
        "text, 1e6 rows, spaces": (10**6, "seconds", "x.txt", " "),
        "gzipped text, 1,009 rows, GPS times": (1009, "GPS", "x.csv.gz"),
        "gzipped text, 1e6 rows, one column": (10**6, "none", "x.csv.gz"),
        "gzipped text, 1e6 rows, GPS times": (10**6, "GPS", "x.csv.gz"),
        "gzipped text, 1e6 rows, ISO dates": (10**6, "ISO", "x.csv.gz"),
    }
)
def compare_text(rows, kind, path="x.csv", sep=",", decimal="."):
    times, parse_options = TIME_COLUMNS[kind]
    table = pd.DataFrame(({"time": times(rows)} if times else {}) | {"x": generate_strain(rows)})
    compression = {"method": "gzip", "compresslevel": 1} if path.endswith(".gz") else None
    table.to_csv(path, index=False, sep=sep, decimal=decimal, compression=compression)

    def run_reference():
        return pd.read_csv(path, sep=sep, decimal=decimal, **parse_options)

    return compare_read("`pandas.read_csv`", run_reference, path, dt=None if times else 1)


@register_cases({"`read_psd`, 1,009 rows of text": 1009, "`read_psd`, 1e6 rows of text": 10**6})
def compare_read_psd(rows):
    np.savetxt("psd.txt", np.c_[np.arange(1, rows + 1) / 8, generate_strain(rows) ** 2])
    return Comparison(
        lambda: th.read_psd("psd.txt"),
        "`pandas.read_csv`",
        lambda: pd.read_csv("psd.txt", sep=" ", header=None),
        is_floor=True,
    )


@register_cases({"`read_notches`, 300 bands": ()})
def compare_read_notches():
    Path("x.txt").write_text("".join(f"{f}.25,{f}.75,line {f}\n" for f in range(300)))
    return Comparison(
        lambda: th.read_notches("x.txt"),
        "`pandas.read_csv`",
        lambda: pd.read_csv("x.txt", header=None),
        is_floor=True,
    )


@register_cases(
    {
        "`read_catalog`, 1,009 binaries in text": (1009, "x.csv"),
        "`read_catalog`, 2e5 in text": (200_000, "x.csv"),
        "`read_catalog`, 4e6 in HDF5 records": (4_000_000, "x.h5"),
    }
)
def compare_read_catalog(count, path):
    table = pd.DataFrame(th.lisa.draw_galaxy(count).parameters.numpy().T, columns=COLUMNS)
    if path == "x.csv":
        table.to_csv(path, index=False)
        reference_name, run_reference = "`pandas.read_csv`", lambda: pd.read_csv(path)
    else:
        with h5py.File(path, "w") as file:
            file["sky/cat"] = table.to_records(index=False)[:, None]
        reference_name, run_reference = "h5py", compare_with_h5py("sky/cat").reference_call
    return Comparison(
        lambda: th.lisa.read_catalog(path), reference_name, run_reference, is_floor=True
    )
