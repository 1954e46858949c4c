"""netCDF-3 and netCDF-4 files, with the CF conventions."""

import h5netcdf
import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr

import torchhyp as th
from torchhyp.io.reading import list_channels

NAN = np.nan


@pytest.fixture(params=[3, 4])
def write_netcdf(request, tmp_path):
    """Write ``name=(values, attributes)`` along the dimension "time", without any encoding."""

    def write(**variables):
        path, length = tmp_path / "data.nc", len(variables["v"][0])
        if request.param == 3:
            with scipy.io.netcdf_file(path, "w") as file:
                file.createDimension("time", length)
                for name, (values, attributes) in variables.items():
                    variable = file.createVariable(name, np.asarray(values).dtype, ["time"])
                    variable[:] = values
                    for key, value in attributes.items():
                        setattr(variable, key, value)
            return path
        with h5netcdf.File(path, "w") as file:
            file.dimensions["time"] = length
            for name, (values, attributes) in variables.items():
                fill_value = attributes.get("_FillValue")
                variable = file.create_variable(name, ["time"], data=values, fillvalue=fill_value)
                variable.attrs.update({k: v for k, v in attributes.items() if k != "_FillValue"})
        return path

    return write


@pytest.mark.parametrize(
    ("values", "attributes", "expected"),
    [
        ([1.0, -999, 3, 4], {"missing_value": -999}, [1, NAN, 3, 4]),
        ([1.0, -999, 3, -9], {"missing_value": [-999, -9]}, [1, NAN, 3, NAN]),
        (np.float32([1, 1e20, 3, 4]), {"missing_value": np.float64(1e20)}, [1, NAN, 3, 4]),
        ([1, 9.969209968386869e36, 3, 4], {}, [1, NAN, 3, 4]),
        (np.float32([1, 9.969209968386869e36, 3, 4]), {}, [1, NAN, 3, 4]),
        (np.int16([1, -32767, 3, 4]), {}, [1, NAN, 3, 4]),
        (np.int16([1, -32767, 3, 0]), {"_FillValue": np.int16(0)}, [1, -32767, 3, NAN]),
        (np.int16([2, 4, 6, 99]), {"scale_factor": 0.5, "valid_range": [3, 9]}, [NAN, 2, 3, NAN]),
        (
            np.int8([1, -1, -2, 4]),
            {"_Unsigned": "true", "_FillValue": np.int8(-1)},
            [1, NAN, 254, 4],
        ),
    ],
)
def test_missing_values_become_gaps(write_netcdf, values, attributes, expected):
    series = th.read(write_netcdf(v=(values, attributes | {"units": "m"})), dt=1)
    np.testing.assert_array_equal(series.values, expected)
    assert (series.channels, series.unit) == (("v",), "m")


@pytest.mark.parametrize(
    ("attributes", "rate", "start"),
    [
        ({"units": "seconds since 2024-01-01"}, 1, 1704067200),
        ({"units": "hours since 2024-1-1 0:0:0 -6:00"}, 1 / 3600, 1704088800),
        ({"units": "days since 1900-01-01 00:00:0.0"}, 1 / 86400, -2208988800),
        ({"units": "days since 2024-01-01", "calendar": "360_day"}, 1 / 86400, 0),
    ],
)
@pytest.mark.parametrize("name", ["time", "obs"])
def test_epoch_determines_start_time(write_netcdf, name, attributes, rate, start):
    path = write_netcdf(v=([5.0, 7, 6, 4], {}), **{name: (np.int32([0, 1, 2, 3]), attributes)})
    series = th.read(path)
    assert (series.sample_rate, series.start_time) == (pytest.approx(rate), start)


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_xarray_file_is_read_without_its_auxiliary_variables(tmp_path, engine):
    x = np.random.default_rng(0).normal(size=64)
    times = np.datetime64("2024-01-01") + np.arange(64) * np.timedelta64(125, "ms")
    flags = ("time", np.zeros(64, "i1"), {"flag_meanings": "good bad"})
    coordinates = {"time": times, "depth": ("time", x + 1), "band": [1.0, 2.0]}
    dataset = xr.Dataset({"v": ("time", x), "state": flags}, coordinates)
    dataset.to_netcdf(tmp_path / "a.nc", engine=engine)
    series = th.read(tmp_path / "a.nc")
    np.testing.assert_array_equal(series.values, x)
    assert (series.sample_rate, series.start_time) == (8, 1704067200)
    assert list_channels(tmp_path / "a.nc") == ["v"]


def test_records_after_the_last_written_one_are_gaps(tmp_path):
    with h5netcdf.File(tmp_path / "a.nc", "w") as file:
        file.dimensions["time"] = None
        times, values = (file.create_variable(name, ["time"], "f8") for name in ("time", "v"))
        file.resize_dimension("time", 4)
        times[:], values[:] = range(4), [5, 7, 6, 4]
    with h5py.File(tmp_path / "a.nc", "a") as file:
        file["v"].resize([3])  # as the netCDF C library leaves it
    np.testing.assert_array_equal(th.read(tmp_path / "a.nc").values, [5, 7, 6, NAN])


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_dimensions_determine_time_axis_and_channel_names(tmp_path, engine):
    values, names = np.random.default_rng(0).normal(size=(6, 4)), [f"s{n}" for n in range(6)]
    array = xr.DataArray(values, {"station": names, "time": np.arange(4) / 8}, name="v")
    array.to_netcdf(tmp_path / "a.nc", engine=engine)
    series = th.read(tmp_path / "a.nc", channel="all")
    np.testing.assert_array_equal(series.values, values)
    assert (series.sample_rate, list(series.channels)) == (8, names)
