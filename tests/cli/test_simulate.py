import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from direct_response import compute_direct_aet

import torchhyp as th
from torchhyp.cli import main

BINARIES = pd.DataFrame(
    [[1e-19, 3e-3, 0, 1, 0.5, 0.2, 2, 0.3], [1e-23, 5e-3, 1e-16, 2, -0.1, 1.2, 4, -0.7]],
    columns=["amplitude", "f0", "fdot", "phi0", "cos_iota", "psi", "longitude", "latitude"],
)


@pytest.fixture
def run_cli(monkeypatch, tmp_path):
    """Run the command line in an empty directory, and return its exit code or error."""
    monkeypatch.chdir(tmp_path)

    def run_cli(command):
        monkeypatch.setattr(sys, "argv", ["torchhyp", *command.split()])
        with pytest.raises(SystemExit) as raised:
            main()
        return raised.value.code

    return run_cli


def read_values(path, **options):
    return np.asarray(th.read(path, **options).values)


def test_fit_finds_the_noise_and_the_phase_transition(run_cli):
    for kind in ("noise", "phase-transition"):
        assert run_cli(f"simulate {kind} --years 0.03 --seed 0 --out {kind}.h5") == 0
        assert run_cli(f"fit {kind}.h5 --psd lisa --band 2.5e-3 3e-3 --bins 1 --out {kind}") == 0
    noise, with_signal = (
        th.load(kind).table["psd"].item() for kind in ("noise", "phase-transition")
    )
    assert noise / th.lisa.noise_psd(2.75e-3).item() == pytest.approx(1, abs=0.2)
    assert np.log10(with_signal / noise) == pytest.approx(1.045, abs=0.1)


@pytest.mark.parametrize("suffix", ["hdf5", "npz", "npy", "csv", "txt"])
def test_every_output_format_round_trips(run_cli, suffix):
    for name in ("a.h5", f"b.{suffix}"):
        assert (
            run_cli(f"simulate noise --duration 500 --dt 2.5 --channels XYZ --seed 1 --out {name}")
            == 0
        )
    series = th.read(f"b.{suffix}", channel=list("XYZ"))
    assert (series.sample_rate, series.duration) == (0.4, 500)
    np.testing.assert_array_equal(series.values, read_values("a.h5", channel=list("XYZ")))


@pytest.mark.parametrize("name", ["c.csv", "c.npy", "c.npz", "c.h5"])
def test_resolvable_binary_is_subtracted_from_catalog(run_cli, name):
    BINARIES.to_csv("c.csv", index=False)
    np.save("c.npy", BINARIES.to_records())
    np.savez("c.npz", **BINARIES)
    with h5py.File("c.h5", "w") as file:
        file["sky/dgb/cat"] = BINARIES.to_records(index=False)[:, None]
    assert run_cli(f"simulate galaxy --catalog {name} --duration 1e6 --no-noise --out x.h5") == 0
    expected = compute_direct_aet(15.0 * np.arange(2000), *BINARIES.iloc[1])[0]
    np.testing.assert_allclose(read_values("x.h5")[:2000], expected, atol=1e-3 * expected.std())


def test_the_control_has_the_power_and_the_noise_of_its_galaxy(run_cli):
    options = "--binaries 3e4 --snr inf --duration 2e6 --dt 100 --seed 2 --channels E"
    for kind in ("galaxy", "control"):
        assert run_cli(f"simulate {kind} {options} --no-noise --out {kind}.h5") == 0
        assert run_cli(f"simulate {kind} {options} --out noisy-{kind}.h5") == 0
    galaxy, control = read_values("galaxy.h5"), read_values("control.h5")
    assert control.std() / galaxy.std() == pytest.approx(1, abs=0.3)
    assert abs(np.corrcoef(galaxy, control)[0, 1]) < 0.3
    noises = read_values("noisy-galaxy.h5") - galaxy, read_values("noisy-control.h5") - control
    np.testing.assert_allclose(*noises, atol=1e-9 * noises[0].std())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("noise --out old.h5", "--overwrite"),
        ("noise --out old.h5/x.h5", "not a directory"),
        ("noise --out x.png", "must end in"),
        ("noise --out x.h5 --dt 0", "--dt"),
        ("noise --out x.h5 --years 1e6", "samples"),
        ("noise --out x.h5 --channels AX", "subset of AET"),
        ("noise --out x.h5 --snr 5", "galaxy and control"),
        ("galaxy --out x.h5 --binaries 10 --snr nan", "snr"),
        ("galaxy --out x.h5 --catalog old.h5", "no column fdot"),
        ("galaxy --out x.h5 --catalog none.csv", "no such file"),
    ],
)
def test_invalid_input_writes_nothing(run_cli, options, message):
    Path("old.h5").write_text("amplitude,f0\n1e-22,0.001\n")
    assert message in run_cli(f"simulate {options}")
    assert [path.name for path in Path().iterdir()] == ["old.h5"]


def test_second_generation_data_have_their_own_reference(run_cli):
    assert (
        run_cli("simulate noise --years 0.01 --generation 2 --channels T --seed 0 --out x.h5") == 0
    )
    assert "--psd lisa2" in run_cli("fit x.h5 --asd lisa")
    assert "low frequency first" in run_cli("fit x.h5 --exclude 3e-3 2e-3")
    assert run_cli("fit x.h5 --psd lisa2 --band 5e-3 6e-3 --bins 1 --out x") == 0
    table = th.load("x").table
    expected = th.lisa.noise_psd(np.linspace(5e-3, 6e-3), "T", generation=2).log().mean().exp()
    assert table["psd"].item() / expected == pytest.approx(1, abs=4 / table["n"].item() ** 0.5)
