"""Regenerate the constants of `torchhyp.spectra.calibration_constants`, and print both values.

python scripts/fit_calibration_constants.py [SEED]

The exit status is 1 if a constant differs from its estimate by more than `RELATIVE_TOLERANCE`.
"""

import math
import sys

import numpy as np
import pandas as pd
import torch
from scipy import integrate, linalg, optimize, signal, special, stats

from torchhyp.analysis.significance import RootCorrection, compute_z_score
from torchhyp.spectra import calibration_constants as constants

RELATIVE_TOLERANCE = 0.12  # small enough that an error of 25% in any constant exceeds it

WINDOW = signal.windows.tukey(2 * 4096 + 1, 0.25)[1::2]  # the taper of `whiten`
INFLATION = np.mean(WINDOW**4) / np.mean(WINDOW**2) ** 2
BASELINE_CLIP = 1.6  # the baseline is fitted to min(periodogram / baseline, BASELINE_CLIP)

# (degrees of freedom, points in a bin)
P_VALUE_CASES = [(dof, count) for dof in (1, 2, 4, 16) for count in (32, 64, 256)]
# The z-scores are compared with the normal distribution between these probabilities.
PROBABILITY_EDGES = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 0.999])


def compute_likelihood_ratio(power, dof):
    """Return 2 ln(hyperbolic / Gaussian maximum likelihood) of each row of `power`.

    For a fixed δ, the likelihood depends on the data only through u = mean √(1 + r/δ²) - 1.
    The maximum over ζ is therefore tabulated against u, and only δ needs a search.
    """
    order, zeta = (dof + 1) / 2, np.geomspace(1e8, 1e-4, 20_000)
    bessel = special.kve(order, zeta)
    table_u = special.kve(order + 1, zeta) / bessel - 1 - 1 / zeta
    log_normalizer = (order - 1) * np.log(zeta) - np.log(bessel) + math.log(math.pi / 2) / 2
    table_profile = log_normalizer - zeta * table_u + dof / 2 * (np.log(table_u) + 1)

    power = torch.as_tensor(power * dof / power.mean(-1, keepdims=True))
    delta_squared = dof * np.geomspace(1e-3, 1e5, 32)
    u = np.concatenate(
        [
            (chunk[:, None] / torch.tensor(delta_squared)[:, None]).add_(1).sqrt_().mean(-1) - 1
            for chunk in power.split(max(1, 4096 // power.shape[-1]))
        ]
    )
    profile = np.interp(np.log(u), np.log(table_u), table_profile)
    profile -= dof / 2 * np.log(u * delta_squared)

    best = profile.argmax(-1).clip(1, len(delta_squared) - 2)
    left, center, right = np.take_along_axis(profile, best[:, None] + [-1, 0, 1], -1).T
    slope, curvature = (right - left) / 2, np.minimum(left + right - 2 * center, -1e-300)
    step = np.clip(slope, curvature, -curvature) / -curvature
    maximum = np.maximum(center + slope * step + curvature * step**2 / 2, profile.max(-1))
    return 2 * power.shape[-1] * maximum.clip(min=0)


def simulate_test_statistics(rng, dof, count, point_count):
    """Return the arguments of `compute_z_score` for Gaussian bins of `count` points each."""
    power = rng.chisquare(dof, (point_count // count, count))
    excess = np.mean(power**2, -1) / power.mean(-1) ** 2 * dof / (dof + 2) - 1
    likelihood_ratio = compute_likelihood_ratio(power, dof)
    return *map(torch.tensor, (likelihood_ratio, excess, float(count))), dof


def fit_root_correction(rng, point_count):
    """Fit the correction that makes z-scores closest to normal, with `point_count` per case."""
    samples = [simulate_test_statistics(rng, *case, point_count) for case in P_VALUE_CASES]
    normal_density = stats.norm.pdf(stats.norm.ppf(PROBABILITY_EDGES))
    expected_means = -np.diff(normal_density) / np.diff(PROBABILITY_EDGES)

    def compute_residuals(coefficients):
        residuals = []
        for sample in samples:
            z_scores = np.sort(compute_z_score(*sample, RootCorrection(*coefficients)))
            groups = np.split(z_scores, (PROBABILITY_EDGES * len(z_scores)).astype(int))[1:-1]
            errors = [group.mean() for group in groups] - expected_means
            residuals.append(errors * np.sqrt([len(group) for group in groups]))
        return np.concatenate(residuals)

    solution = optimize.least_squares(compute_residuals, [1, 3, 3, 3], diff_step=1e-3, xtol=1e-3)
    return RootCorrection(*solution.x)


def build_block_covariance(block_size):
    """Return the covariance of `block_size` adjacent Fourier coefficients of tapered noise."""
    transform = np.fft.fft(WINDOW**2)
    return linalg.toeplitz(transform[:block_size] / transform[0])


def derive_level_corrections(block_size):
    """Return the variance and mean corrections that restore an exponential's first two moments.

    One frequency's fraction b of the block's power is a ratio of Hermitian forms. With λ the
    covariance's eigenvalues and w the squares of that frequency's row of its eigenvectors,
    b(s) = Σ wλ / (s + λ) and P(fraction > b) |db| = b Π s / (s + λ) d(ln s).
    """
    eigenvalues, eigenvectors = linalg.eigh(build_block_covariance(block_size))
    log_s, step = np.linspace(-15, 20, 350, retstep=True)
    ratios = eigenvalues / (np.exp(log_s)[:, None] + eigenvalues)
    fraction = ratios @ np.abs(eigenvectors.T) ** 2
    weights = fraction * np.prod(1 - ratios, -1, keepdims=True) * step / block_size

    def compute_moments(contraction):
        values = np.log1p(contraction * fraction / (1 - fraction)) / contraction
        slopes = 1 / ((1 - fraction) * (1 - fraction + contraction * fraction))
        mean = np.sum(weights * slopes)
        return mean, np.sum(weights * 2 * values * slopes) / mean**2

    contraction = optimize.brentq(lambda value: compute_moments(value)[1] - 2, 0.5, 1.5)
    mean_deficit = 1 - 1 / ((block_size - 1) * compute_moments(contraction)[0])
    return (1 - contraction) / (INFLATION - 1), block_size * mean_deficit / (INFLATION - 1)


def derive_correlation_length():
    """Return the length that best predicts the mean logarithm of a block's mean power."""
    sizes, log_biases = np.array(constants.LEVEL_BLOCK_SIZES), []
    for size in sizes:
        # The mean power is a sum of independent exponentials, so Frullani's integral applies.
        weights = linalg.eigvalsh(build_block_covariance(size)) / size
        log_bias, _ = integrate.quad(
            lambda t, w: (1 / np.prod(1 + t * w) - math.exp(-t)) / t, 0, np.inf, args=(weights,)
        )
        log_biases.append(log_bias)
    correlation = np.array(log_biases) / (np.log(sizes) - special.digamma(sizes))
    missing_fraction = 1 - (correlation - 1) / (INFLATION - 1)
    return np.sum(missing_fraction / sizes) / np.sum(1 / sizes**2)


def derive_baseline_shortfall():
    """Return a baseline parameter's covariance with the data, minus half of its variance.

    This is a first-order value. The variance is that for independent frequencies, because the
    taper raises it and the smoothing lowers it.
    """
    mean = stats.expon.expect(lambda x: min(x, BASELINE_CLIP))
    slope = stats.expon.expect(lambda x: x, ub=BASELINE_CLIP)  # of the mean, in ln of the scale

    def compute_influence(x):
        return (min(x, BASELINE_CLIP) - mean) / slope

    covariance = INFLATION * stats.expon.expect(lambda x: x * compute_influence(x))
    return covariance - stats.expon.expect(lambda x: compute_influence(x) ** 2) / 2


def derive_leakage_kernel():
    """Move the taper's power kernel onto a few distances, preserving its sum and second moment."""
    oversampling, distances = 16, np.array([0, *constants.NEAR_LEAKAGE_KERNEL])
    kernel = np.abs(np.fft.fft(WINDOW, oversampling * len(WINDOW))) ** 2
    offsets = np.fft.fftfreq(len(kernel), 1 / len(WINDOW))
    return {
        int(distance): kernel @ np.interp(offsets**2, distances**2, basis) / kernel.sum() / 2
        for distance, basis in zip(distances[1:], np.eye(len(distances))[1:], strict=True)
    }


def estimate_constants(seed, point_count):
    """Return each constant's current value and its estimate, simulating `point_count` per case."""
    rng, rows = np.random.default_rng(seed), {}
    for name, estimate in fit_root_correction(rng, point_count)._asdict().items():
        rows[f"P_VALUE_{name.upper()}"] = getattr(RootCorrection(), name), estimate
    for index, size in enumerate(constants.LEVEL_BLOCK_SIZES):
        estimates = derive_level_corrections(size)
        names = ("LEVEL_VARIANCE_CORRECTIONS", "LEVEL_MEAN_CORRECTIONS")
        for name, estimate in zip(names, estimates, strict=True):
            rows[f"{name}[{index}]"] = getattr(constants, name)[index], estimate
    rows["LEVEL_CORRELATION_LENGTH"] = (
        constants.LEVEL_CORRELATION_LENGTH,
        derive_correlation_length(),
    )
    rows["BASELINE_SHORTFALL"] = constants.BASELINE_SHORTFALL, derive_baseline_shortfall()
    for distance, estimate in derive_leakage_kernel().items():
        rows[f"NEAR_LEAKAGE_KERNEL[{distance}]"] = constants.NEAR_LEAKAGE_KERNEL[distance], estimate
    table = pd.DataFrame.from_dict(rows, "index", columns=["current", "estimate"])
    return table.assign(relative_error=table["current"] / table["estimate"] - 1)


if __name__ == "__main__":
    comparison = estimate_constants(int(sys.argv[1]) if sys.argv[1:] else 0, 8_000_000)
    print(comparison.round(4).to_string())
    sys.exit(int((comparison["relative_error"].abs() > RELATIVE_TOLERANCE).any()))
