"""Results that a release stored open whole. `tests/data/format1` was written by version 0.1.0."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from typer.testing import CliRunner

import torchhyp as th
from torchhyp.cli import app

FORMAT_1 = Path(__file__).parents[1] / "data" / "format1"
REPORT_NAMES = ["batch", "segments", "spline"]


@pytest.mark.parametrize("name", REPORT_NAMES)
def test_format_1_report_loads_every_stored_value(name):
    report = th.load(FORMAT_1 / name)
    with xr.open_datatree(FORMAT_1 / name / "result.nc", engine="h5netcdf") as stored:
        for group in ("table", "spectrum", "lines", "transients", "posterior"):
            for key, expected in stored[group].data_vars.items():
                np.testing.assert_array_equal(getattr(report, group)[key], expected, f"{key=}")
    assert report.settings["input"]["sample_rate"] == 64


@pytest.mark.parametrize("name", REPORT_NAMES)
def test_format_1_report_marks_new_values_as_not_recorded(name):
    report, current = (
        th.load(FORMAT_1 / name),
        th.characterize(np.random.default_rng(0).normal(size=512), 1),
    )
    with xr.open_datatree(FORMAT_1 / name / "result.nc", engine="h5netcdf") as stored:
        new_columns = set(current.table) - set(stored["table"].data_vars)
    assert set(report.table) == set(current.table)
    assert (report.table["floor_verdict"] == "unresolved").all()
    assert all(report.table[column].isnull().all() for column in new_columns - {"floor_verdict"})
    assert list(report.lines) == list(current.lines)
    assert list(report.sample_statistics) == list(current.sample_statistics)
    assert len(report.sample_statistics) == report.table["n"][..., 0].size
    assert report.sample_statistics.isna().all(axis=None)
    assert "stored in format 1" in str(report)
    assert "Gaussian floor" not in str(report)
    assert "nan" not in str(report)


@pytest.mark.parametrize("name", ["batch", "spline"])
def test_format_1_report_equals_itself_in_comparison(name):
    comparison = th.compare_reports(FORMAT_1 / name, th.load(FORMAT_1 / name))
    assert not comparison.series["changed"].any()
    assert "format 1" in str(comparison)


@pytest.mark.parametrize("name", ["batch", "segments"])
def test_format_1_posterior_reproduces_stored_quantiles(name):
    report = th.load(FORMAT_1 / name)
    np.testing.assert_allclose(report.posterior.quantile("xi", 0.95), report.table["xi_high"])


def test_format_1_spline_evaluates_curves():
    report = th.load(FORMAT_1 / "spline")
    median = report.posterior.curve("xi", report.spectrum["spline_frequency"].values)
    median = median.flatten(0, 1).quantile(0.5, 0)
    np.testing.assert_allclose(median, report.spectrum["spline_xi"].sel(quantile=0.5))


@pytest.mark.parametrize("name", REPORT_NAMES)
def test_format_1_report_prints_and_saves_again(name, tmp_path):
    report = th.load(FORMAT_1 / name)
    reloaded = th.load(report.save(tmp_path / "copy", diagnostics=True))
    xr.testing.assert_identical(reloaded.table, report.table)
    torch.testing.assert_close(reloaded.posterior["xi"], report.posterior["xi"])
    assert str(reloaded) == str(report)
    result = CliRunner().invoke(app, ["show", str(FORMAT_1 / name)])
    assert result.exit_code == 0
    assert "gaussian" in result.output


def test_format_1_study_resumes(tmp_path):
    def simulate_noise(count, generator):
        return torch.randn(count, 512, generator=generator, dtype=torch.float64), {"variance": 1.0}

    def build_model(x):
        return th.Binned(th.whiten(x, 2.0, psd=1.0), bins=1)

    directory = shutil.copytree(FORMAT_1 / "study", tmp_path / "study")
    stored = pd.DataFrame(np.load(directory / "chunks" / "000000000.npy"))
    study = th.calibrate(
        simulate_noise, build_model, realizations=20, block=10, seed=4, out=directory
    )
    pd.testing.assert_frame_equal(study.table[:10][stored.columns], stored, check_exact=True)
    fresh = th.calibrate(simulate_noise, build_model, realizations=20, block=10, seed=4).table
    pd.testing.assert_frame_equal(study.table[10:], fresh[10:], rtol=1e-6)
    # The random streams are those of 0.1.0. Its `whiten` differed slightly, far within the errors.
    released = pd.read_csv(FORMAT_1 / "study_realizations.csv")
    width = released["variance_high"] - released["variance_low"]
    assert (abs(study.table["variance"] - released["variance"]) < 0.05 * width).all()
