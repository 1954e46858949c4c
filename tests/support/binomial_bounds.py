"""Assertions on simulated rates, in percent, with exact binomial bounds."""

from scipy import stats

TAIL_PROBABILITY = 2e-4  # that a correct rate exceeds one of its bounds


def compute_max_rate(expected, trial_count):
    """Return the upper bound on the rate in `trial_count` trials with true rate `expected`."""
    return 100 * stats.binom.isf(TAIL_PROBABILITY, trial_count, expected / 100) / trial_count


def assert_rate_close(actual, expected, trial_count, tolerance=0):
    """Assert that `actual` is consistent with a true rate within `tolerance` of `expected`."""
    min_rate = 100 - compute_max_rate(100 - expected + tolerance, trial_count)
    assert min_rate <= actual <= compute_max_rate(expected + tolerance, trial_count)
