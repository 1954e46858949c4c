import gc
import json
import re

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from synthetic_series import generate_white_noise

import torchhyp as th
from torchhyp.analysis.report import write_result_file
from torchhyp.reporting.formatting import format_relative_interval


def generate_series(*batch_shape):
    """Return white noise with a spectral line and a one-sample transient."""
    x = generate_white_noise(*batch_shape, 8192) + np.sin(np.arange(8192))
    x[..., 5000] += 50
    return x


@pytest.fixture(scope="module")
def report():
    return th.characterize(generate_series(), 4, bins=[0.1, 0.101, 0.5, 1, 2], seed=1)


@pytest.mark.parametrize(
    "x",
    [generate_series(), generate_series(2, 3), generate_series()[:4000] - np.sin(np.arange(4000))],
)
def test_save_and_load_round_trip(x, tmp_path):
    report = th.characterize(x, 4, bins=3, draws=20)
    loaded = th.load(report.save(tmp_path / "new" / "directory"))
    xr.testing.assert_equal(loaded.table, report.table)
    xr.testing.assert_equal(loaded.spectrum, report.spectrum)
    pd.testing.assert_frame_equal(loaded.transients, report.transients)
    pd.testing.assert_frame_equal(loaded.lines, report.lines)
    pd.testing.assert_frame_equal(loaded.sample_statistics, report.sample_statistics)
    assert loaded.settings == report.settings
    assert str(loaded) == str(report)
    for name in report.posterior:
        assert torch.equal(loaded.posterior[name], report.posterior[name])
        assert torch.allclose(
            loaded.posterior.quantile(name, 0.9), report.posterior.quantile(name, 0.9)
        )
    assert loaded.plot().axes


def test_saved_files_open_in_pandas_and_arviz(report, tmp_path):
    arviz = pytest.importorskip("arviz")
    report.save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "result.nc",
        "spectrum.png",
        "table.csv",
    ]
    table = pd.read_csv(tmp_path / "table.csv")
    assert table["verdict"].tolist() == report.table["verdict"].values.tolist()
    np.testing.assert_allclose(table["psd"], report.table["psd"], rtol=1e-12)
    assert arviz.from_netcdf(tmp_path / "result.nc").posterior["xi"].shape == (1, 1000, 4)


def test_recorded_seed_reproduces_draws():
    first = th.characterize(generate_series(), 4)
    second = th.characterize(generate_series(), 4, seed=first.settings["seed"])
    assert torch.equal(first.posterior["xi"], second.posterior["xi"])


def test_text_lists_reasons_and_ends_with_summary(report):
    text = str(report)
    assert "unresolved: fewer than 32 frequencies" in text
    assert "non-gaussian: line on a Gaussian floor" in text
    assert "1 line at 0.636" in text
    assert "gaussian: once a transient is cut" in text
    assert "Transient at 1250 s" in text
    assert text.startswith("Apart from 1 line and 1 transient, the series is consistent with")
    assert "lines on a Gaussian floor in 1 of 4 bins" in text.splitlines()[-1]
    assert max(map(len, text.splitlines()[2:7])) <= 115


def test_existing_result_is_replaced_only_with_overwrite(report, tmp_path):
    (tmp_path / "table.csv").write_text("existing")
    with pytest.raises(th.InputError, match="already"):
        report.save(tmp_path)
    assert (tmp_path / "table.csv").read_text() == "existing"
    assert th.load(report.save(tmp_path, overwrite=True)).settings["seed"] == 1


def test_failed_save_leaves_no_files(report, tmp_path, monkeypatch):
    def raise_disk_full(*args, **kwargs):
        raise OSError("disk full")

    monkeypatch.setattr(xr.DataTree, "to_netcdf", raise_disk_full)
    with pytest.raises(OSError, match="disk full"):
        report.save(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_load_rejects_invalid_files(report, tmp_path):
    with pytest.raises(th.InputError, match="no report"):
        th.load(tmp_path)
    report.save(tmp_path)
    with pytest.raises(th.InputError, match="not a torchhyp result"):
        th.load(tmp_path / "table.csv")
    with h5py.File(tmp_path / "result.nc", "r+") as file:
        file.attrs["torchhyp"] = json.dumps({"format_version": 99})
    with pytest.raises(th.InputError, match="newer"):
        th.load(tmp_path)


def test_channel_names_and_units_are_escaped(tmp_path):
    names = ("=1+1", "[red]$x^{\x1b[2J")
    series = th.Series(generate_series(2), 4.0, channels=names, unit=r"$\bad$")
    report = th.characterize(series, bins=2)
    report.save(tmp_path)
    assert pd.read_csv(tmp_path / "table.csv")["channel"][0] == "'=1+1"
    assert tuple(th.load(tmp_path).table["channel"].values) == names
    assert "\x1b" not in str(report)


def test_save_leaves_no_draws_in_reference_cycles(report, tmp_path):
    def count_copies():
        shape = report.posterior["xi"].shape
        return sum(type(item) is xr.Variable and item.shape == shape for item in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        initial_count = count_copies()
        report.save(tmp_path)
        assert count_copies() == initial_count
    finally:
        gc.enable()


def test_text_never_says_gaussian_if_samples_are_not():
    report = th.characterize(np.random.default_rng(0).integers(2, size=16384), 1, bins=4)
    assert (report.table["verdict"] == "gaussian").all()
    headline, *_, conclusion = str(report).splitlines()
    assert "non-Gaussian in its samples" in headline
    assert not re.search(r"(?i)(?<!non-)gaussian", headline + conclusion)
    assert "non-Gaussian" in report.plot().get_suptitle()


def test_modulated_series_shows_peak_time_and_power_over_time():
    x = generate_white_noise(32768)
    assert len(th.characterize(x, 64, bins=2).plot().axes) == 2
    x[8192:12288] *= 1.4
    report = th.characterize(x, 64, band=(4, 30), bins=2)
    assert str(report).startswith("The series is non-stationary in 2 of 2 bins")
    times = [float(time) for time in re.findall(r"non-stationary: worst at (\S+) s", str(report))]
    assert times == pytest.approx([160, 160], abs=32)
    assert report.plot().axes[2].get_xlabel() == "Time [s]"


def test_plot_selects_channel_by_name():
    x = generate_white_noise(2, 4096) * [[1], [100]]
    report = th.characterize(th.Series(x, 1.0, channels=("H1", "L1")), bins=2)
    limits = [report.plot(series).axes[0].get_ylim() for series in ("L1", 1, "H1")]
    assert limits[0] == limits[1] != limits[2]
    for series in ("V1", 2, -1, 0.5):
        with pytest.raises(th.InputError, match="one of 'H1', 'L1', or an index from 0 to 1"):
            report.plot(series)


@pytest.mark.parametrize(
    ("half_width", "expected"),
    [(0.2, "-20 +20"), (0.042, "-4.2 +4.2"), (4e-4, "-0.04 +0.04"), (3e-5, "-0.003 +0.003")],
)
def test_narrow_interval_is_printed_with_enough_digits(half_width, expected):
    assert format_relative_interval(2, 2 - 2 * half_width, 2 + 2 * half_width) == expected


def test_many_channels_print_one_line_each_worst_first():
    x = generate_white_noise(30, 4096)
    x[17, 2048:] *= 2
    x[23] += np.sin(np.arange(4096))
    names = tuple(f"c{index}" for index in range(30))
    lines = str(th.characterize(th.Series(x, 1.0, channels=names), bins=3)).splitlines()
    assert len(lines) <= 40
    assert [line.split()[0] for line in lines[2:5]] == ["channel", "c17", "c23"]


def test_draws_beyond_storage_limit_are_sampled_again_on_load(report, tmp_path):
    write_result_file(report, tmp_path / "result.nc", max_draws=40)
    assert xr.load_datatree(tmp_path / "result.nc")["posterior"].sizes["draw"] == 10
    torch.testing.assert_close(
        th.load(tmp_path).posterior["xi"], report.posterior["xi"], equal_nan=True
    )
