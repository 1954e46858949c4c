import numpy as np
import pytest
import torch

import torchhyp as th
from scripts import fit_calibration_constants as script
from torchhyp.spectra.baseline.levels import BlockLevelNormalizer


def test_constants_match_their_estimates():
    comparison = script.estimate_constants(seed=0, point_count=2_000_000)
    is_outside = ~(comparison["relative_error"].abs() <= script.RELATIVE_TOLERANCE)
    assert not is_outside.any(), comparison.to_string()


@pytest.mark.parametrize(("dof", "count"), [(1, 32), (2, 256), (16, 32)])
def test_tabulated_likelihood_ratio_matches_fit(dof, count):
    power = np.random.default_rng(0).chisquare(dof, (300, count))
    expected = th.fit(th.Binned(th.Power(power, np.arange(count), dof=dof), 1)).likelihood_ratio
    errors = script.compute_likelihood_ratio(power, dof) ** 0.5 - expected.flatten().sqrt().numpy()
    assert np.abs(errors).mean() < 0.005


def test_level_normalization_keeps_tapered_noise_exponential():
    x = np.random.default_rng(0).normal(size=(4000, len(script.WINDOW) // 8))
    window, indices = script.WINDOW.reshape(-1, 8).mean(-1), slice(1, 241)
    power = 2 * np.abs(np.fft.rfft(x * window)[:, None, indices]) ** 2 / np.sum(window**2)
    baseline = torch.ones(1, 240, dtype=torch.float64)
    levels = BlockLevelNormalizer(indices, baseline, baseline.bool(), script.INFLATION)
    values, level = levels.normalize(torch.tensor(power))
    log_level = levels.average_levels(level, 1).log()
    assert values.mean() == pytest.approx(2, abs=0.002)
    assert values.square().mean() / values.mean() ** 2 == pytest.approx(2, abs=0.008)
    assert log_level.mean() == pytest.approx(np.log(power.mean() / 2), abs=0.001)
