import numpy as np
import pytest
import scipy.signal
import scipy.stats

from torchhyp import lisa


def test_population_matches_its_distributions(generator):
    catalog = lisa.draw_galaxy(60_000, generator=generator)
    _, f0, fdot, _, cos_iota, _, longitude, latitude = catalog.parameters.cpu().numpy()
    tail = f0[f0 > 3e-4]
    mass = (fdot / (96 / 5 * np.pi ** (8 / 3) * f0 ** (11 / 3))) ** 0.6 / 4.925491e-6
    assert scipy.stats.binomtest(len(tail), len(f0), 1 / 3).pvalue > 1e-4
    assert scipy.stats.kstest(tail, scipy.stats.pareto(3, scale=3e-4).cdf).pvalue > 1e-4
    assert scipy.stats.kstest(cos_iota, scipy.stats.uniform(-1, 2).cdf).pvalue > 1e-4
    assert (mass.min(), np.median(mass)) == pytest.approx((0.1, 0.22), rel=0.01)
    center = np.degrees([np.median(longitude[longitude > 2]), np.median(latitude)])
    assert center == pytest.approx([266.8, -5.5], abs=2)  # of the Galaxy
    lisa.Catalog(*catalog)  # every parameter is in its range
