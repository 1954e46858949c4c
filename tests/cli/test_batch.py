import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from synthetic_series import generate_white_noise

import torchhyp as th
from torchhyp.analysis import characterization
from torchhyp.batch import worker
from torchhyp.io import reading

ANALYSIS = "--band 4 30 --bins 3 --seed 1"


def write_channels(path, channels, start_time=1e9, dt=1 / 64):
    with h5py.File(path, "a") as file:
        for name, values in channels.items():
            file.create_dataset(name, data=values).attrs.update(x0=start_time, dx=dt, xunit="s")


def generate_faulty_channels(count=12, seed=0):
    x = generate_white_noise(count, 4096, seed=seed)
    x[3] += np.sin(np.arange(4096))
    x[5, 2000] += 60
    x[7, 2048:] *= 2
    return {f"c{index:02d}": values for index, values in enumerate(x)}


def read_summary(directory="out"):
    return pd.read_csv(Path(directory) / "summary.csv")


@pytest.fixture
def stack_sizes(monkeypatch):
    """Record the number of series in each call of `characterize`."""
    characterize, sizes = th.characterize, []

    def record_call(series, **options):
        sizes.append(len(series.values))
        return characterize(series, **options)

    monkeypatch.setattr(characterization, "characterize", record_call)
    return sizes


def test_planted_faults_rank_first_and_each_series_keeps_its_result(run_cli, stack_sizes):
    write_channels("day.h5", generate_faulty_channels())
    code, output = run_cli(f"fit day.h5 --channel all {ANALYSIS} --out out")
    summary = read_summary()
    assert (code, stack_sizes, len(summary)) == (0, [12], 12)
    assert summary["channel"][:3].tolist() == ["c07", "c05", "c03"]
    assert summary["verdict"][1:4].tolist() == ["transient", "non-gaussian", "gaussian"]
    assert "line at 10.1" in summary["evidence"][2]
    assert Path("out/overview.png").is_file()
    assert output.startswith(run_cli("show out")[1])

    for row in summary[:3].itertuples():
        actual = th.load(Path("out", row.result))
        expected = th.characterize(th.read("day.h5", channel=row.channel), band=(4, 30), bins=3)
        xr.testing.assert_allclose(actual.table, expected.table, rtol=1e-4)
        for name in ("transients", "lines", "sample_statistics"):
            pd.testing.assert_frame_equal(getattr(actual, name), getattr(expected, name), rtol=1e-4)
        assert actual.settings["input"] == expected.settings["input"] | {"file": "day.h5"}
        assert actual.posterior["xi"].shape == (1, 1000, 3)
        np.testing.assert_allclose(actual.posterior.quantile("xi", 0.95), actual.table["xi_high"])
        table = pd.read_csv(Path("out", row.result, "table.csv"))
        np.testing.assert_allclose(table["psd"], actual.table["psd"])
    assert run_cli("show out --series c07 --figure c07.png") == run_cli("show out/series/day/c07")
    assert "12 series in out match" in run_cli("show out --series day.h5")[0]
    assert str(th.load(actual.save("copy"))) == str(actual)
    with pytest.raises(th.InputError, match="holds a batch"):
        th.load("out")


def test_bad_inputs_get_rows_and_stop_no_other(run_cli):
    x = generate_white_noise(4096)
    write_channels("a.h5", {"good": x, "short": x[:20], "flat": 0 * x})
    write_channels("a.h5", {"slow": x}, dt=1)
    Path("b.h5").write_bytes(Path("a.h5").read_bytes()[:3000])
    error, output = run_cli(f"fit a.h5 b.h5 x.npy missing.npy --channel all {ANALYSIS} --out out")
    rows = read_summary()
    rows = rows.set_index(rows["channel"].where(rows["file"] == "a.h5", rows["file"]))
    expected = {
        "short": "too short",
        "flat": "constant",
        "slow": "outside the data",
        "b.h5": "damaged",
        "x.npy": "give --dt or --sample-rate",
        "missing.npy": "no such file",
    }
    for name, message in expected.items():
        assert message in rows["evidence"][name]
        assert message in output
    assert rows["verdict"].index[-1] == "good"
    assert "b.h5" in error


def test_second_run_does_only_what_is_missing(run_cli, stack_sizes, monkeypatch):
    Path("data").mkdir()
    for index, values in enumerate(generate_white_noise(3, 4096)):
        np.save(f"data/{index}.npy", values)
    command = f"fit data --sample-rate 64 {ANALYSIS} --out out"
    assert run_cli(command)[0] == 0
    expected = read_summary()
    with monkeypatch.context() as patch:
        patch.setattr(reading, "read_separately", None)  # a complete file is not opened
        assert "Analysed 0 series, and kept 3" in run_cli(command)[1]
    pd.testing.assert_frame_equal(read_summary(), expected)

    np.save("data/1.npy", np.load("x.npy")[:4096])
    np.save("data/3.npy", generate_white_noise(4096, seed=1))
    assert run_cli(command)[0] == 0
    assert stack_sizes == [3, 2]
    assert read_summary()["file"][0] == "data/1.npy"

    assert "another --bins (3, not 4)" in run_cli(f"{command} --bins 4")[0]
    assert run_cli(command.replace("data", "x.npy data/3.npy"))[0] == 0
    assert len(read_summary()) == 5
    assert run_cli(command.replace("data", "x.npy data/3.npy --overwrite"))[0] == 0
    assert len(read_summary()) == len(list(Path("out/series").iterdir())) == 2


def test_batch_resumes_after_moving_it_with_its_data(run_cli, monkeypatch, tmp_path):
    (tmp_path / "old").mkdir()
    monkeypatch.chdir(tmp_path / "old")
    write_channels("day.h5", {"a": generate_white_noise(1024)})
    command = "fit day.h5 --channel all --bins 1 --out out"
    assert run_cli(command)[0] == 0
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    assert "Analysed 0 series, and kept 1" in run_cli(command)[1]


def test_interrupted_and_damaged_results_are_computed_again(run_cli, stack_sizes, monkeypatch):
    write_channels("day.h5", generate_faulty_channels(8))
    command = f"fit day.h5 --channel c0* {ANALYSIS} --out out"
    write_chunk = worker.write_chunk

    def interrupt_second_chunk(*arguments):
        if len(stack_sizes) == 2:
            raise KeyboardInterrupt
        return write_chunk(*arguments)

    monkeypatch.setattr(worker, "MAX_STACK_SERIES", 5)
    monkeypatch.setattr(worker, "write_chunk", interrupt_second_chunk)
    assert run_cli(command)[0] != 0
    assert "unfinished" in run_cli("show out")[0]
    (first_chunk,) = Path("out/chunks").iterdir()
    assert run_cli(command)[0] == 0
    assert stack_sizes == [5, 3, 3]
    expected = read_summary()

    os.truncate(first_chunk, 200)
    os.truncate("out/series/day/c07/series.json", 20)
    assert "damaged" in run_cli("show out/series/day/c00")[0]
    assert run_cli(command)[0] == 0
    assert stack_sizes[3:] == [5, 1]
    assert not first_chunk.exists()
    pd.testing.assert_frame_equal(read_summary(), expected, rtol=1e-4)


def test_names_from_files_stay_text(run_cli):
    names = ["=1+1", "../../up", "$\\bad$ \x1b[2J", "A:b", "a/B"]
    for directory in "pq":
        Path(directory).mkdir()
        frame = pd.DataFrame(generate_white_noise(1024, 5), columns=names)
        frame.to_csv(f"{directory}/-x.csv", index=False)
    code, output = run_cli("fit p q --dt 1 --bins 1 --channel all --out out")
    summary = read_summary()
    assert code == 0
    assert "\x1b" not in output
    assert (summary["channel"] == "'=1+1").sum() == 2
    assert summary["result"].str.casefold().nunique() == 10
    assert len(list(Path("out/series").glob("*/*/series.json"))) == 10
    assert "\x1b" not in run_cli("compare out out")[1]


def test_join_matches_analysis_of_whole_series(run_cli):
    x = generate_white_noise(2, 4096)
    for index, name in enumerate("dcba"):
        parts = x[:, 1024 * index : 1024 * (index + 1)]
        write_channels(f"{name}.h5", {"u": parts[0], "v": parts[1]}, 1e9 + 16 * index)
    assert run_cli(f"fit a.h5 b.h5 --join --channel all {ANALYSIS} --out out")[0] == 0
    assert run_cli(f"fit a.h5 b.h5 c.h5 d.h5 --join --channel all {ANALYSIS} --out out")[0] == 0
    summary = read_summary().set_index("channel")
    assert summary[["file_count", "duration", "start_time"]].values.tolist() == [[4, 64, 1e9]] * 2
    expected = th.characterize(x[1], 64, band=(4, 30), bins=3).table
    xr.testing.assert_allclose(
        th.load(Path("out", summary["result"]["v"])).table, expected, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "row_count", "dims"),
    [
        ("--channels joint", 2, ("bin",)),
        ("--segment 32 --segments apart", 4, ("segment", "bin")),
        ("--knots 2 --method svi --draws 20", 4, ("bin",)),
        ("--likelihood whittle --psd psd.csv --psd-channel p --psd-channel q", 4, ("bin",)),
    ],
)
@pytest.mark.filterwarnings("ignore::torchhyp.ConvergenceWarning")
def test_analysis_options_apply_to_each_series(run_cli, options, row_count, dims):
    x = generate_white_noise(2, 4096)
    write_channels("a.h5", {"u": x[0], "v": 3 * x[1]})
    shutil.copy("a.h5", "b.h5")
    pd.DataFrame({"f": [1, 32], "p": 1 / 32, "q": 9 / 32}).to_csv("psd.csv", index=False)
    command = f"fit a.h5 b.h5 --channel u --channel v {ANALYSIS} {options} --out out"
    assert run_cli(command)[0] == 0
    results = read_summary()["result"]
    assert len(results) == row_count
    report = th.load(Path("out", results.max()))
    assert report.table["n"].dims == dims
    assert report.posterior["variance"].isfinite().all()
    if "--psd" in options:
        assert report.posterior["variance"].mean() == pytest.approx(1, rel=0.1)
    assert str(report)


def test_compare_pairs_channels_of_differently_named_files(run_cli):
    write_channels(
        "monday.h5",
        {f"c{index:02d}": x for index, x in enumerate(generate_white_noise(9, 4096, seed=1))},
    )
    channels = generate_faulty_channels(8)
    write_channels("tuesday.h5", channels | {"c01": 2 * channels["c01"]})
    for day in ("monday", "tuesday"):
        assert run_cli(f"fit {day}.h5 --channel all {ANALYSIS} --out {day}")[0] == 0
    code, output = run_cli("compare monday tuesday --out diff")
    series = pd.read_csv("diff/comparison-series.csv").set_index("series")
    assert code == 0
    assert sorted(series.index[series["changed"]]) == [f"c0{index}" for index in (1, 3, 5, 7)]
    assert "line appeared at 10.1" in output
    assert "Only in the first: 'c08'" in output
    assert Path("diff/comparison.png").is_file()
    assert "already holds" in run_cli("compare monday tuesday --out diff")[0]
    assert (
        "floor moved in 3 bins"
        in run_cli("compare monday/series/monday/c01 tuesday/series/tuesday/c01")[1]
    )


@pytest.mark.slow
def test_torchrun_shards_channels_and_gives_same_summary(run_cli):
    write_channels("day.h5", generate_faulty_channels(8))
    command = f"fit day.h5 --channel all {ANALYSIS} --out"
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    arguments = [sys.executable, "-m", *launcher, "-m", "torchhyp", *command.split(), "sharded"]
    output = subprocess.run(arguments, check=True, capture_output=True, text=True).stdout
    assert output.count("Analysed 8 series") == 1
    assert len(list(Path("sharded/chunks").iterdir())) == 2
    assert run_cli(f"{command} out")[0] == 0
    pd.testing.assert_frame_equal(read_summary("sharded"), read_summary(), rtol=1e-4)
