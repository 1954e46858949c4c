"""Results survive concurrent runs, --overwrite, a full disk and a kill."""

import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import torchhyp as th
from torchhyp.analysis import characterization
from torchhyp.io import archive
from torchhyp.io.locking import lock_directory

REPORT_FILES = ["result.nc", "spectrum.png", "table.csv"]
# Writes a series, then a result, under each of several limits on the size of a file.
WRITE_WITH_SIZE_LIMITS = """
import pathlib, resource
import numpy as np, xarray as xr
from torchhyp.io import archive, atomic, writing
x = np.arange(2000.0)
def write_result(path):
    with atomic.write_atomically(path) as temporary_path:
        groups = {name: xr.Dataset({"x": ("i", x), "s": ("j", ["a", "b"])}) for name in "ab"}
        archive.write_groups(temporary_path, groups, {})
def write_series(path):
    writing.write_series(path, {"a": x, "b": x}, 1.0, {})
for limit in (1, 500, 3000, 9000, 20000, 30000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    for write in (write_series, write_result):
        try:
            write(pathlib.Path("old.h5"))
        except OSError as error:
            print(error)
"""


def read_files(directory):
    paths = Path(directory).rglob("*")
    return {
        str(path.relative_to(directory)): path.is_file() and path.read_bytes() for path in paths
    }


def test_second_run_in_same_directory_fails_while_first_analyses(run_cli, monkeypatch):
    characterize, errors = th.characterize, []

    def start_other_runs(*args, **kwargs):
        for options in ("x.npy", "x.npy --overwrite", "x.npy y.npy --overwrite"):
            errors.append(run_cli(f"fit {options} --dt 2 --out d")[0])
        return characterize(*args, **kwargs)

    monkeypatch.setattr(characterization, "characterize", start_other_runs)
    assert run_cli("fit x.npy --dt 1 --bins 1 --out d")[0] == 0
    assert ["another run is writing to d" in error for error in errors] == [True] * 3
    report = th.load("d")
    assert report.settings["input"]["sample_rate"] == 1
    with lock_directory(Path("d")), pytest.raises(th.InputError, match="another run"):
        report.save("d", overwrite=True)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("table.csv", "fit d/table.csv --out d"),
        ("table.csv", "fit link.csv --out d/../d"),
        ("table.csv", "fit x.npy --dt 1 --psd d/table.csv --out d"),
        ("table.csv", "fit x.npy --dt 1 --exclude d/table.csv --out d"),
        ("summary.csv", "fit x.npy d/summary.csv --out d"),
        ("a.csv", "simulate galaxy --catalog d/a.csv --out d/a.csv"),
    ],
)
def test_overwrite_never_replaces_an_input(run_cli, name, command):
    Path("d").mkdir()
    Path("d", name).write_text("0.1,1\n0.2,1\n")
    Path("link.csv").symlink_to(Path("d", name))
    assert "would destroy the input" in run_cli(f"{command} --overwrite")[0]
    assert read_files("d") == {name: b"0.1,1\n0.2,1\n"}


def test_overwrite_deletes_all_of_old_result_and_nothing_else(run_cli):
    np.save("y.npy", np.load("x.npy")[::-1])
    fit = "fit --dt 1 --bins 1 --draws 50 --out d x.npy"
    assert run_cli(f"{fit} --diagnostics")[0] == 0
    Path("d/notes.txt").touch()
    assert run_cli(f"{fit} --overwrite")[0] == 0
    assert sorted(read_files("d")) == ["notes.txt", *REPORT_FILES]
    assert "already holds" in run_cli(f"{fit} y.npy")[0]
    assert run_cli(f"{fit} y.npy --overwrite")[0] == 0
    assert {path.name for path in Path("d").iterdir()} == {"notes.txt", *archive.BATCH_ENTRIES}
    assert "already holds" in run_cli(fit)[0]
    assert run_cli(f"{fit} --overwrite")[0] == 0
    assert sorted(read_files("d")) == ["notes.txt", *REPORT_FILES]


def test_overwrite_keeps_unrelated_directory_with_name_of_batch_entry(run_cli):
    Path("d/series").mkdir(parents=True)
    assert "series is a directory" in run_cli("fit x.npy y.npy --dt 1 --out d --overwrite")[0]
    assert Path("d/series").exists()


def test_hdf5_writers_raise_when_a_write_fails(tmp_path):
    (tmp_path / "old.h5").write_text("old")
    command = [sys.executable, "-c", WRITE_WITH_SIZE_LIMITS]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert process.stdout.splitlines() == ["cannot write old.h5: File too large"] * 12
    assert not process.stderr
    assert read_files(tmp_path) == {"old.h5": b"old"}


@pytest.mark.parametrize("files", ["x.npy", "x.npy y.npy"])
def test_full_disk_leaves_earlier_result_intact(run_cli, files):
    np.save("y.npy", np.load("x.npy")[::-1])
    assert run_cli(f"fit {files} --dt 1 --bins 2 --out d")[0] == 0
    expected, limits = read_files("d"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
    try:
        errors = [
            run_cli(f"fit {files} --dt 2 --bins 2 --out {out} --overwrite")[0] for out in "de"
        ]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert errors == [f"error: cannot write {out}: File too large" for out in "de"]
    assert read_files("d") == expected
    assert not Path("e").exists()


def test_sigterm_during_write_leaves_no_files(run_cli, monkeypatch, tmp_path):
    monkeypatch.setattr(
        xr.DataTree, "to_netcdf", lambda *_, **__: signal.raise_signal(signal.SIGTERM)
    )
    assert run_cli("fit x.npy --dt 1 --bins 1 --out d")[0] == 128 + signal.SIGTERM
    assert list(read_files(tmp_path)) == ["x.npy"]


def test_same_command_cleans_up_after_sigkill(run_cli, tmp_path):
    command = "fit x.npy --dt 1 --bins 1 --out d"
    script = (
        "import signal, xarray, torchhyp.cli\n"
        "xarray.DataTree.to_netcdf = lambda *_, **__: signal.raise_signal(signal.SIGKILL)\n"
        "torchhyp.cli.main()"
    )
    assert subprocess.call([sys.executable, "-c", script, *command.split()]) == -signal.SIGKILL
    assert run_cli(command)[0] == 0
    assert sorted(read_files(tmp_path)) == ["d", *(f"d/{name}" for name in REPORT_FILES), "x.npy"]
