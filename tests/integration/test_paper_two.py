"""Paper II's experiments at their quick size, checked against their scientific conclusions."""

import json
import math
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

ROOT = Path(__file__).parents[2]


def run_experiments(*arguments):
    command = [sys.executable, "-m", "experiments", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory, pytestconfig):
    output_directory, device = (
        tmp_path_factory.mktemp("results"),
        pytestconfig.getoption("--device"),
    )
    process = run_experiments(
        *range(1, 8), "--quick", "--device", device, "--out", output_directory
    )
    assert process.returncode == 0, process.stderr
    return output_directory


def load_results(results_directory, name):
    assert (results_directory / f"{name}.png").stat().st_size > 5000
    return json.loads((results_directory / f"{name}.json").read_text(encoding="utf-8"))


def select_2_to_3_millihertz(result, values):
    first = int(np.argmin(abs(np.array(result["edges"]) - 2e-3)))
    return values[first : first + 2]


def test_on_white_noise_the_likelihoods_agree(results_directory):
    result = load_results(results_directory, "white-noise")
    sigma = 10 / math.sqrt(499)
    assert result["whittle_level"][1] == pytest.approx(10, abs=4 * sigma)
    assert result["hyperbolic_variance"] == pytest.approx(result["whittle_level"], abs=0.2 * sigma)
    assert result["log_bayes_factor"] < 3


def test_realizations_are_unbiased_with_nominal_coverage(results_directory):
    result = load_results(results_directory, "realizations")
    for fit in (result["hyperbolic"], result["whittle"]):
        assert fit["mean_of_medians"] == pytest.approx(10, rel=0.025)
        assert fit["coverage_of_90"] == pytest.approx(0.9, abs=4 * math.sqrt(0.09 / 300))
    assert result["median_xi"] < 0.01


def test_strong_sinusoids_increase_xi_only_in_their_band(results_directory):
    result = load_results(results_directory, "sinusoids")
    weak, strong = (result[name] for name in ("stated_amplitudes", "ten_times_louder"))
    assert weak["default_prior_over_draws"]["share_reaching_0.8"] < 0.05
    assert strong["default_prior_over_draws"]["xi_high"][0] > 0.8
    assert strong["default_prior_over_draws"]["xi_low"][1] < 0.01
    assert strong["whittle_level_high"][0] > 2 * strong["hyperbolic_level_high"][2]


def test_automatic_knots_fit_background_and_five_knots_bias_xi(results_directory):
    result = load_results(results_directory, "phase-transition")
    assert result["automatic"]["rms_error_dex"] < 0.03
    assert result["automatic"]["log_bayes_factor"] < 3
    assert result["five_knots"]["worst_error_dex"] > 0.3
    assert result["five_knots"]["xi"][0] > 0.1


@pytest.mark.parametrize("name", ["galaxy", "weekly-galaxy"])
def test_the_galaxy_is_flagged_and_its_control_only_as_modulated(results_directory, name):
    result = load_results(results_directory, name)
    galaxy, control = result["default"]["galaxy"], result["default"]["control"]
    assert select_2_to_3_millihertz(result, galaxy["verdict"]) == ["both", "both"]
    assert select_2_to_3_millihertz(result, control["verdict"]) == ["non-stationary"] * 2
    assert not any(control["flagged"])
    assert galaxy["verdict"][-1] == "gaussian"
    assert all(select_2_to_3_millihertz(result, result["paper"]["galaxy"]["flagged"]))


def test_modulation_is_semiannual_and_wide_smoother_causes_false_alarms(results_directory):
    result = load_results(results_directory, "weekly-galaxy")
    assert result["modulation"]["cycles_a_year"] == pytest.approx(2, abs=0.25)
    assert result["modulation"]["highest"] > 4 * result["modulation"]["lowest"]
    assert any(result["control_by_smoother_width"]["1001"]["flagged"])


def test_fitted_chi_and_xi_match_true_values(results_directory):
    for name, shape in load_results(results_directory, "shape-triangle")["chi_and_xi"].items():
        # Near the Gaussian, ξ is known only to the fourth root of the draws.
        tolerance = 0.3 if name == "Gaussian" else 0.08
        assert shape["fitted"] == pytest.approx(shape["true"], abs=tolerance)


def test_pandas_hdf5_file_replaces_simulated_galaxy(results_directory, tmp_path):
    (cache,) = (results_directory / "cache").iterdir()
    signal = torch.load(cache, "cpu")["signal"][:600_000].numpy()
    blocks = {
        0: ([f"TDI Channel {number}" for number in (1, 2, 3)], np.outer(signal, [1, 0, 0])),
        1: (["Time"], 15 * np.arange(len(signal))[:, None]),
    }
    with h5py.File(tmp_path / "galaxy.h5", "w") as file:
        frame = file.create_group("df")
        frame.attrs.update(pandas_type="frame", nblocks=2)
        frame["axis0"] = np.array(blocks[0][0] + blocks[1][0], "S")
        frame["axis1"] = np.arange(len(signal))
        for number, (names, values) in blocks.items():
            frame[f"block{number}_items"] = np.array(names, "S")
            frame[f"block{number}_values"] = values
    process = run_experiments(5, 6, "--data", tmp_path / "galaxy.h5", "--out", tmp_path)
    assert process.returncode == 0, process.stderr
    result = load_results(tmp_path, "galaxy")
    assert result["years"] == pytest.approx(0.285, abs=1e-3)
    assert all(select_2_to_3_millihertz(result, result["default"]["galaxy"]["flagged"]))
    assert load_results(tmp_path, "weekly-galaxy")["segments"] == 14


def test_earlier_results_are_not_overwritten(results_directory):
    assert "--overwrite" in run_experiments("white-noise", "--out", results_directory).stderr
