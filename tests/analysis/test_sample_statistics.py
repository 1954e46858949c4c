import numpy as np
import pytest
import torch
from binomial_bounds import assert_rate_close
from scipy import signal, stats
from synthetic_series import generate_red_noise

import torchhyp as th
from torchhyp.analysis.sample_statistics import build_sample_table

SHAPE = (12, 4096)


@pytest.mark.parametrize(
    ("draw", "skewness", "excess_kurtosis", "xi"),
    [
        (lambda rng: rng.choice([-1.0, 1.0], SHAPE), 0, -2, 0),
        (lambda rng: rng.uniform(size=SHAPE), 0, -1.2, 0),
        (lambda rng: rng.poisson(1, SHAPE), 1, 1, None),
        (lambda rng: rng.normal(size=SHAPE) * (rng.random(SHAPE) < 0.3), 0, 7, 1),
        (lambda rng: rng.laplace(size=SHAPE), 0, 3, 1),
        (lambda rng: signal.lfilter([1], [1, -0.9], rng.laplace(size=SHAPE)), 0, 3, 1),
    ],
    ids=["coin", "uniform", "Poisson", "sparse", "Laplace", "red Laplace"],
)
def test_non_gaussian_samples_are_detected(draw, skewness, excess_kurtosis, xi):
    report = th.characterize(draw(np.random.default_rng(0)), 1, bins=4)
    median = report.sample_statistics.median()
    assert (report.sample_statistics["p_value"] < 1e-3).all()
    assert median["skewness"] == pytest.approx(skewness, abs=0.15)
    assert median["excess_kurtosis"] == pytest.approx(excess_kurtosis, rel=0.2)
    assert xi is None or median["xi"] == pytest.approx(xi, abs=0.12)
    assert "non-gaussian" in str(report).splitlines()[0].lower()


def test_heavy_tailed_noise_is_not_called_non_stationary():
    report = th.characterize(np.random.default_rng(0).standard_t(3, SHAPE), 1)
    assert not report.table["verdict"].isin(["non-stationary", "both"]).any()
    assert report.transients.empty


@pytest.mark.parametrize("case", ["gaps", "low band", "narrow band", "segments", "lines"])
def test_p_value_is_calibrated_on_gaussian_noise(case):
    x, options = generate_red_noise(300, 4096), {"bins": 1}
    if case == "gaps":
        x[:, 1000:1200] = x[:, 3000:3010] = np.nan
    elif case == "lines":
        x += 30 * np.sin(np.arange(4096)) + 20 * np.sin(1.02 * np.arange(4096))
    elif case == "segments":
        options["segment_duration"] = 512
    else:
        options["band"] = (0.01, 0.08) if case == "low band" else (0.3, 0.35)
    p_value = th.characterize(x, 1, **options).sample_statistics["p_value"]
    assert_rate_close(100 * (p_value < 0.1).mean(), 10, len(x), tolerance=3)


def test_p_value_matches_scipy_for_independent_samples():
    x = np.random.default_rng(0).gamma(40, size=(5, 300))
    x -= x.mean(-1, keepdims=True)
    sums = [x**0, abs(x), x**2, x**3, x**4, x**0, x**0]
    table = build_sample_table(torch.tensor(np.sum(sums, -1).T), 0)
    smaller = np.minimum(stats.skewtest(x, 1).pvalue, stats.kurtosistest(x, 1).pvalue)
    np.testing.assert_allclose(table["p_value"], 1 - (1 - smaller) ** 2, rtol=1e-8)
    np.testing.assert_allclose(table["excess_kurtosis"], stats.kurtosis(x, 1))
