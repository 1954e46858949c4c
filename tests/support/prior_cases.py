"""Prior configurations, each with its log density written independently."""

import math

import numpy as np
from brute_force import compute_bessel_terms
from scipy import stats
from torch import distributions as D

LN10 = math.log(10)


def compute_uniform_log_density(x, low, high):
    """The log density of x when x / ln 10 is uniform."""
    return stats.uniform.logpdf(x, low * LN10, (high - low) * LN10)


def compute_log_level(a, y):
    return a - compute_bessel_terms(np.exp(y), 2)[1]


# The priors, their density in (ln variance, ln zeta) written out by hand, and log10 zeta's range.
CASES = {
    "white noise of the paper": (
        {"log10_level": D.Uniform(-2, 2), "log10_zeta": D.Uniform(0, 10)},
        lambda a, y: (
            compute_uniform_log_density(compute_log_level(a, y), -2, 2)
            + compute_uniform_log_density(y, 0, 10)
        ),
        (0, 10),
    ),
    "bins of the paper": (
        {"log10_level": D.Uniform(-10, 10), "log10_alpha": D.Uniform(-10, 10)},
        lambda a, y: (
            compute_uniform_log_density(compute_log_level(a, y), -10, 10)
            + compute_uniform_log_density((y - compute_log_level(a, y)) / 2, -10, 10)
            - math.log(2)
        ),
        (-13, 21),
    ),
    "alpha and delta": (
        {"alpha": D.Uniform(0.5, 30), "delta": D.LogNormal(0, 2)},
        lambda a, y: (
            stats.uniform.logpdf(np.exp((y - compute_log_level(a, y)) / 2), 0.5, 29.5)
            + (y - compute_log_level(a, y)) / 2
            + stats.norm.logpdf((y + compute_log_level(a, y)) / 2, 0, 2)
            - math.log(2)
        ),
        (-13, 4),
    ),
    "a bound that binds": (
        {"variance": D.Uniform(1.125, 4)},
        lambda a, y: (
            stats.uniform.logpdf(np.exp(a), 1.125, 2.875)
            + a
            + compute_uniform_log_density(y, -2, 10)
        ),
        (-2, 10),
    ),
    "informative, and in conflict": (
        {"log_level": D.Normal(0.25, 1 / 32), "xi": D.Beta(2, 5)},
        lambda a, y: (
            stats.norm.logpdf(compute_log_level(a, y), 0.25, 1 / 32)
            + stats.beta.logpdf((1 + np.exp(y)) ** -0.5, 2, 5)
            + np.log(np.exp(y) / 2 * (1 + np.exp(y)) ** -1.5)
        ),
        (-6, 12),
    ),
    "a transformed uniform": (
        {"zeta": D.TransformedDistribution(D.Uniform(1.0, 3.0), D.ExpTransform())},
        lambda a, y: np.full_like(a + y, -math.log(2 * 200)),
        (1 / LN10, 3 / LN10),
    ),
}
