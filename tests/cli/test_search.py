import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import torchhyp as th


def read_summary(directory="out"):
    return json.loads((Path(directory) / "search.json").read_text(encoding="utf-8"))


def test_phase_transition_is_detected_in_three_channels(run_cli):
    run_cli(
        "simulate phase-transition --years 0.03 --channels AET --generation 2 --seed 0 --out x.h5"
    )
    command = "search x.h5 --background phase-transition --foreground none --channel all --seed 0"
    code, output = run_cli(f"{command} --bands 2 --out out")
    assert not code
    assert output.startswith("Background detected")
    assert "A, E, T of TDI generation 2" in output
    assert "Warning" not in output
    assert read_summary()["log_bayes_factor"] > 100
    table = pd.read_csv("out/parameters.csv", index_col="parameter")
    for name, truth in {"log10_omega": -10, "log10_f_peak": math.log10(3e-3)}.items():
        median, low, high = table.loc[name]
        assert abs(median - truth) < 1.2 * (high - low) < 0.1
    assert len(table.filter(like="xi", axis=0)) == 2
    assert th.load_posterior("out/posterior.nc").curve("psd", [1e-3]).shape == (4, 1000, 3, 1)
    assert {"corner.png", "components.png"} < {path.name for path in Path("out").iterdir()}
    assert "--overwrite" in run_cli(f"{command} --out out")[0]


def test_noise_gives_upper_limit(run_cli):
    run_cli("simulate noise --years 0.03 --seed 0 --out x.npz")
    code, output = run_cli("search x.npz --background power-law --draws 250 --seed 0")
    assert not code
    assert "95% upper limit" in output
    summary = read_summary("torchhyp-out/x-power-law")
    assert summary["log_bayes_factor"] < 3
    assert 1e-14 < summary["omega_upper_limit"] < 5e-12
    assert not summary["warnings"]


def test_unmodeled_noise_is_not_reported_as_detection(run_cli):
    def compute_psd(f):
        return th.lisa.noise_psd(f) * (1 + 3 * (f / 3e-3).log().square().mul(-30).exp())

    x = th.colored_noise(compute_psd, 2**15, 1 / 15, generator=torch.Generator().manual_seed(0))
    np.save("bump.npy", x.numpy())
    output = run_cli("search bump.npy --dt 15 --foreground none --likelihood whittle --seed 0")[1]
    assert output.startswith("Excess over the noise model")
    assert "does not describe the data" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--sample-rate 4096", "models only LISA"),
        ("--dt 15 --foreground none", "fractional frequency"),
        ("--dt 15 --foreground disk", "--foreground disk"),
        ("--dt 15 --generation 3", "--generation 3"),
        ("--dt 15 --bands 0", "--bands 0"),
        ("--dt 15 --likelihood gamma", "--likelihood gamma"),
    ],
)
def test_invalid_input_gives_error(options, message, run_cli):
    assert message in run_cli(f"search x.npy {options}")[0]
    assert not Path("torchhyp-out").exists()
