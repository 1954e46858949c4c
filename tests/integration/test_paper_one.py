"""Paper I's experiments at their quick size, checked against their scientific conclusions."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).parents[2]
WELL_CONSTRAINED = ("log10_amplitude", "cos_iota", "psi", "sin_latitude")

# From an independent implementation of the waveform, by finite differences.
NAMES = ("log10_amplitude", "f0", "phi0", "cos_iota", "psi", "longitude", "sin_latitude", "fdot")
FISHER_WIDTHS = {
    "fdot_free": (0.00357, 2.0e-9, 0.075, 0.00453, 0.00453, 0.00468, 0.00926, 1.2e-16),
    "fdot_fixed": (0.00357, 1.8e-10, 0.0205, 0.00453, 0.00451, 0.00167, 0.00919),
}
LEVEL_ERROR = (2 * 464) ** -0.5
WIDTH_ERROR = np.hypot(1000**-0.5, LEVEL_ERROR / 2)  # of 500 draws, or of a ratio of two 1000s


def run_experiments(output_directory, device, *groups):
    """Run each group of arguments in its own single-threaded process."""
    arguments = ["--quick", "--device", device, "--out", output_directory]
    command = [sys.executable, "-m", "experiments", *arguments]
    options = {"cwd": ROOT, "env": os.environ | {"OMP_NUM_THREADS": "1"}, "text": True}
    processes = [
        subprocess.Popen([*command, *group], stderr=subprocess.PIPE, **options) for group in groups
    ]
    errors = [process.communicate()[1] for process in processes]
    assert not any(process.returncode for process in processes), errors
    return output_directory


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory, pytestconfig):
    output_directory, device = (
        tmp_path_factory.mktemp("results"),
        pytestconfig.getoption("--device"),
    )
    return run_experiments(output_directory, device, ["8", "10", "13"], ["9", "11", "12"])


def load_results(results_directory, name):
    assert min(path.stat().st_size for path in results_directory.glob(f"{name}*.png")) > 5000
    return json.loads((results_directory / f"{name}.json").read_text(encoding="utf-8"))


def assert_marginals_agree(comparison):
    """Averaged over eight parameters, the divergence is that of sampling noise."""
    value, floor = (np.mean(list(comparison[key].values()), 0) for key in ("js", "js_floor"))
    assert np.all(value < 2 * floor)


def compute_mean_width_ratio(comparison):
    return np.mean([comparison["width_ratio"][name] for name in WELL_CONSTRAINED], 0)


def test_four_distribution_fits_reach_minimum_divergence(results_directory):
    result = load_results(results_directory, "four-distributions")
    assert max(result["normal"]["js"], result["hyperbolic"]["js"]) < 1e-5
    # The best fits to the exact densities.
    assert result["nig"]["js"] == pytest.approx(3.0e-4, rel=0.1)
    assert result["student-t"]["js"] == pytest.approx(8.4e-4, rel=0.1)
    for name, truth in {"alpha": 1.5, "beta": 0.75, "delta": 2, "loc": 0}.items():
        low, median, high = result["hyperbolic"][name]
        assert median == pytest.approx(truth, abs=4 * (high - low) / 3.29)


def assert_only_the_glitch_has_heavy_tails(result):
    assert result["glitch"]["xi"][0] > 0.7 > 0.4 > result["quiet"]["xi"][2]
    glitch, quiet = (result[name]["log_likelihood_over_gaussian"] for name in ("glitch", "quiet"))
    assert glitch > 100 * max(quiet, 1)


def test_simulated_glitch_has_heavy_tails(results_directory):
    result = load_results(results_directory, "glitch")
    assert result["source"] == "simulated"
    assert result["glitch_time"] == pytest.approx(8.3e5, abs=200)
    assert result["quiet"]["log_likelihood_over_gaussian"] < 10
    assert_only_the_glitch_has_heavy_tails(result)


@pytest.mark.slow
def test_gw170817_glitch_has_heavy_tails(real_data, tmp_path, device):
    path = real_data / "gwosc" / "L-L1_GWOSC_4KHZ_R1-1187008867-32.hdf5"
    result = load_results(run_experiments(tmp_path, str(device), ["9", "--data", path]), "glitch")
    assert result["source"] == path.name
    assert result["glitch_time"] == pytest.approx(14.38, abs=0.05)
    assert_only_the_glitch_has_heavy_tails(result)


@pytest.mark.slow
def test_gw150914_chirp_mass_is_robust_to_glitch(real_data, tmp_path, device):
    paths = [
        real_data / "gwosc" / f"{name}_LOSC_4_V2-1126259446-32.hdf5" for name in ("H-H1", "L-L1")
    ]
    result = load_results(
        run_experiments(tmp_path, str(device), ["16", "--strain", *paths]), "gw150914"
    )
    for fit in (*result["clean"].values(), result["glitch"]["default"]):
        assert 29 < fit["chirp_mass"][1] < 33
    assert not 29 < result["glitch"]["gaussian"]["chirp_mass"][1] < 33


def test_aligned_spin_gradient_matches_finite_differences():
    pytest.importorskip("lalsimulation")
    from experiments.aligned_spin import NormalizedShape

    frequencies = torch.arange(20, 320, 1.0, dtype=torch.float64)
    parameters = frequencies.new_tensor([[30, 0.8, 0.1], [25, 0.5, -0.3]]).requires_grad_()
    assert torch.autograd.gradcheck(
        NormalizedShape.apply, (parameters, frequencies), atol=1e-3, fast_mode=True
    )


def test_fit_without_psd_recovers_level_and_fisher_widths(results_directory):
    result = load_results(results_directory, "unknown-noise")
    assert result["snr"] == pytest.approx(123.13, abs=0.01)
    assert result["level_over_psd"][1] == pytest.approx(1, abs=4 * LEVEL_ERROR)
    assert_marginals_agree(result)
    for case, widths in FISHER_WIDTHS.items():
        expected = dict(zip(NAMES, widths, strict=False))
        assert result[case]["fisher"] == pytest.approx(expected, rel=0.02, abs=0)
        assert result[case]["width"] == pytest.approx(expected, rel=4 * WIDTH_ERROR, abs=0)


def test_wrong_psd_biases_only_gaussian_widths(results_directory):
    result = load_results(results_directory, "wrong-psd")
    factors = np.array([1.57, 0.37])
    assert compute_mean_width_ratio(result["gaussian"]) == pytest.approx(
        factors**-0.5, rel=2 * WIDTH_ERROR
    )
    for fit in (result["whittle"], result["hyperbolic"]):
        assert_marginals_agree(fit)
        assert np.array(fit["level"])[:, 1] == pytest.approx(factors, rel=4 * LEVEL_ERROR)


def test_bursts_increase_noise_level(results_directory):
    result = load_results(results_directory, "bursts")
    level = result["realised_level"]
    for name in ("whittle_level", "hyperbolic_level"):
        assert result[name][0] < level < result[name][2]
    assert_marginals_agree(result["hyperbolic_against_whittle"])
    width_ratio = compute_mean_width_ratio(result["gaussian_against_whittle"])
    assert width_ratio == pytest.approx(level**-0.5, rel=2 * WIDTH_ERROR)


def test_unmodelled_sources_widen_whittle_most_and_leave_gaussian_unchanged(results_directory):
    fits = load_results(results_directory, "neighbours")["crowded"]
    gaussian, hyperbolic, whittle = (
        fits[name]["median_width"] for name in ("gaussian", "hyperbolic", "whittle")
    )
    assert gaussian == pytest.approx(1, abs=0.15)
    assert 1.2 * gaussian < hyperbolic < whittle / 1.2
