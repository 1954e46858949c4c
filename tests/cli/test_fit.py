import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import torchhyp as th


@pytest.mark.parametrize("command", ["--help", "fit --help"])
def test_help_does_not_import_numerical_libraries(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "torchhyp", *command.split()]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pandas", "matplotlib"}


def test_the_demo_flags_its_band_and_show_repeats_it(run_cli):
    assert run_cli("demo")[0] == 0
    code, output = run_cli("demo")
    table = pd.read_csv("torchhyp-out/demo/table.csv")
    in_band = (table["f_high"] > 2e-3) & (table["f_low"] < 3e-3)
    assert table["verdict"].tolist() == np.where(in_band, "non-gaussian", "gaussian").tolist()
    assert code == 0
    assert output.startswith(run_cli("show torchhyp-out/demo")[1])


def test_fit_matches_characterize(run_cli):
    assert run_cli("fit x.npy --dt 0.01 --band 5 45 --bins 3 --start 10 --end 70 --out out")[0] == 0
    expected = th.characterize(np.load("x.npy")[1000:7000], 100, band=(5, 45), bins=3).table
    np.testing.assert_allclose(pd.read_csv("out/table.csv")["psd"], expected["psd"])
    assert "already holds" in run_cli("fit x.npy --dt 1 --out out")[0]
    assert run_cli("fit x.npy --dt 1 --out out --overwrite")[0] == 0


def test_references_and_exclusions_come_from_files(run_cli, tmp_path):
    np.savetxt("asd.txt", [[10, 0.02**0.5], [40, 0.02**0.5]])
    (tmp_path / "notches.txt").write_text("29,31,a line\n")
    for exclusion in ("notches.txt", "29-31", "29 31"):
        run_cli(
            f"fit x.npy --sample-rate 100 --asd asd.txt --exclude {exclusion} --bins 2 --overwrite"
        )
        report = th.load("torchhyp-out/x")
        assert report.settings["band"] == [10, 40]
        assert (report.table["verdict"] == "gaussian").all()
        assert report.posterior.quantile("variance", 0.5).numpy() == pytest.approx(1, rel=0.15)


def test_each_channel_takes_its_column_of_a_reference(run_cli):
    x = np.random.default_rng(0).normal(size=(8192, 2)) * [1, 3]
    pd.DataFrame(x, columns=["a", "b"]).to_csv("two.csv", index=False)
    spectra = {"f": [0.05, 0.1, 0.4], "loud": [None, 18, 18], "quiet": [2, 2, 2]}
    pd.DataFrame(spectra).to_csv("psd.csv", index=False)
    fit = "fit two.csv --dt 1 --psd psd.csv --bins 1 --overwrite --channel b"
    assert "--psd-channel" in run_cli(fit)[0]
    for extra_options in ("", "--channel a --psd-channel quiet"):
        assert run_cli(f"{fit} --psd-channel loud {extra_options}")[0] == 0
        variance = th.load("torchhyp-out/two").posterior.quantile("variance", 0.5)
        assert variance.numpy() == pytest.approx(1, rel=0.08)


def test_psd_option_accepts_lisa(run_cli):
    import torch

    x = th.colored_noise(
        th.lisa.noise_psd, 8192, 1 / 15, generator=torch.Generator().manual_seed(0)
    )
    np.save("a.npy", x)
    assert run_cli("fit a.npy --dt 15 --psd lisa --bins 1")[0] == 0
    assert th.load("torchhyp-out/a").posterior["variance"].mean() == pytest.approx(1, rel=0.06)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit missing.npy --dt 1", "missing.npy"),
        ("fit x.npy", "give --dt or --sample-rate"),
        ("fit x.npy --dt 1 --start 5 --end 3", "--start 5 --end 3 selects no samples"),
        ("fit x.npy --dt 1 --sample-rate 2", "--dt 1 contradicts --sample-rate 2"),
        ("fit flat.npy --dt 1", "constant"),
        ("fit x.npy --dt 1 --band 3 4", "outside the data"),
        ("fit x.npy --dt 1 --psd zero.txt", "positive"),
        ("fit x.npy --dt 1 --exclude mains", "59-61"),
        ("fit x.npy --dt 1 --device cuda:99", "not available"),
        ("fit x.npy --dt 1 --out x.npy/out", "not a directory"),
        (
            "fit x.npy --dt 1 --draws 10000000000",
            "--draws 10000000000 must be an integer, from 1 to 1,000,000",
        ),
        ("fit x.npy --dt 1 --bins 10000000000", "from 1 to 100,000"),
        ("fit x.npy --dt 1 --transient-snr -1", "--transient-snr -1"),
        ("fit x.npy flat.npy", "none of the 2 inputs can be analysed; x.npy: "),
        ("fit x.npy flat.npy --dt 1 --method nuts", "error: --method nuts"),
        ("fit x.npy flat.npy --dt 1 --psd missing.txt", "error: missing.txt"),
        ("fit x.npy flat.npy --dt 1 --diagnostics", "for one file"),
        ("psd flat.npy --dt 1", "constant"),
        ("psd x.npy --dt 1 --out x.png", "must name a text file"),
        ("psd x.npy --dt 1 --out x.npy --overwrite", "would destroy the input"),
        ("compare nowhere nowhere", "no report"),
        ("show nowhere", "no report"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(run_cli, tmp_path, command, message):
    np.save("flat.npy", np.ones(1000))
    np.savetxt("zero.txt", [[0.1, 1], [0.2, 0], [0.4, 1]])
    error, output = run_cli(command)
    assert message in error
    assert "\n" not in error
    assert not output
    assert len(list(tmp_path.iterdir())) == 3


def test_show_prints_and_draws_one_channel(run_cli, tmp_path):
    x = np.random.default_rng(0).normal(size=(8192, 2)) * [1, 3]
    pd.DataFrame(x, columns=["psd=1", "V[mV]"]).to_csv("two.csv", index=False)
    output = run_cli("fit two.csv --dt 1 --bins 1 --channel psd=1 --channel V[mV] --out out")[1]
    assert "Channel 'psd=1'" in output
    assert "Channel 'V'" in output  # an existing name is not a pattern
    code, output = run_cli("show out --series V --figure b.pdf")
    assert code == 0
    assert f"{float(th.load('out').table['psd'][1, 0]):.2e}" in output
    assert (tmp_path / "b.pdf").read_bytes().startswith(b"%PDF")
    assert "--overwrite" in run_cli("show out --figure b.pdf")[0]
    assert "--series c must be one of" in run_cli("show out --series c")[0]


def test_psd_command_writes_estimate_and_figure(run_cli, tmp_path):
    expected = th.estimate_psd(np.load("x.npy")[1000:], 100, band=(5, 45))
    command = "psd x.npy --dt 0.01 --start 10 --band 5 45 --out out/psd.txt"
    assert run_cli(command)[0] == 0
    frequencies, psd = np.loadtxt("out/psd.txt").T
    np.testing.assert_allclose(frequencies, expected.frequencies)
    np.testing.assert_allclose(psd, expected.psd, rtol=1e-6)
    assert "--overwrite" in run_cli(f"{command} --asd-output")[0]
    assert run_cli(f"{command} --asd-output --overwrite")[0] == 0
    np.testing.assert_allclose(np.loadtxt("out/psd.txt")[:, 1] ** 2, psd, rtol=1e-6)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["psd.png", "psd.txt"]
