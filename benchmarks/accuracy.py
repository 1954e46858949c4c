"""Accuracy of HMC, SVI and splines against known results.

python -m benchmarks.accuracy [samplers] [spline] [spline_coverage]
"""

import sys
import time

import numpy as np

import torchhyp as th

QUANTILE_LEVELS = [0.05, 0.5, 0.95]
BAND, POINT_COUNT = (1e-4, 0.033), 3_000_000
BUMPS = {"one bump": [(10, 3e-3, 0.6)], "two bumps": [(8, 1e-3, 0.35), (3, 1e-2, 0.2)]}


def time_call(function, *args, **settings):
    start_time = time.perf_counter()
    return function(*args, **settings), time.perf_counter() - start_time


def simulate_rows():
    """1000 x 500 points: a quarter Gaussian, the rest with an excess variance from 0.02 to 2."""
    rng = np.random.default_rng(0)
    excess_variance = np.append(np.full(250, 1e-9), np.geomspace(0.02, 2, 750))[:, None]
    r = rng.chisquare(2, (1000, 500)) * rng.gamma(1 / excess_variance, excess_variance, (1000, 500))
    return rng.permutation(r)


def fit_rows(r, method, **settings):
    model = th.Binned(th.Power(r, np.arange(r.shape[-1]) + 1), 1)
    return th.fit(model, method, seed=0, **settings)


def measure_samplers():
    r = simulate_rows()
    exact = fit_rows(r, "quadrature", draws=4000)
    for method in ("hmc", "svi", th.SVI(resample=False)):
        posterior, seconds = time_call(fit_rows, r, method)
        print(f"{method}: {seconds:.1f} s, {int(posterior.converged.sum())} converged")
        for name in ("log_variance", "log_zeta"):
            error = posterior.quantile(name, QUANTILE_LEVELS) - exact.quantile(
                name, QUANTILE_LEVELS
            )
            rms = (error / exact[name].std((0, 1))).square().mean((1, 2)).sqrt()
            print(f"  {name}: rms error {rms.numpy().round(3)} sd at {QUANTILE_LEVELS}")
        error = (posterior.log_evidence - exact.log_evidence).square().mean().sqrt()
        print(f"  log evidence: rms error {error:.3f}")


def compute_bump_spectrum(f, bumps):
    return 1 + sum(
        amplitude * np.exp(-((np.log(f / center) / width) ** 2) / 2)
        for amplitude, center, width in bumps
    )


def simulate_power(bumps, seed=0):
    f = np.linspace(*BAND, POINT_COUNT)
    return th.Power(
        np.random.default_rng(seed).chisquare(2, POINT_COUNT) * compute_bump_spectrum(f, bumps), f
    )


def fit_spline(power, knots="auto"):
    return th.fit(th.Spline(power, knots), seed=0)


def measure_spline():
    grid = np.geomspace(*BAND, 400)
    for seed, (name, bumps) in enumerate(BUMPS.items()):
        posterior, seconds = time_call(fit_spline, simulate_power(bumps, seed))
        curve = posterior.curve("log10_variance", grid).flatten(0, 1).median(0).values
        error = np.abs(curve.numpy() - np.log10(compute_bump_spectrum(grid, bumps))).max()
        print(
            f"{name}: {len(posterior.parameters.knots)} knots, {seconds:.1f} s, worst error "
            f"{error:.3f} dex, median xi {posterior.quantile('xi', 0.5).item():.4f}, "
            f"R-hat {posterior.r_hat:.3f}"
        )


def measure_spline_coverage(repeat_count=6):
    """Measure the coverage with SVI, which agrees with HMC on these posteriors."""
    grid, errors, covered = np.geomspace(*BAND, 400), [], []
    for seed, bumps in enumerate([*BUMPS.values()] * repeat_count, start=len(BUMPS)):
        posterior = th.fit(th.Spline(simulate_power(bumps, seed)), "svi", seed=0)
        residuals = posterior.curve("log10_variance", grid)[0].numpy() - np.log10(
            compute_bump_spectrum(grid, bumps)
        )
        low, median, high = np.quantile(residuals, QUANTILE_LEVELS, axis=0)
        errors.append(np.abs(median).max())
        covered.append(np.mean((low < 0) & (high > 0)))
    print(f"worst errors {np.sort(errors).round(3)} dex; 90% bands cover {np.mean(covered):.0%}")


if __name__ == "__main__":
    jobs = {
        "samplers": measure_samplers,
        "spline": measure_spline,
        "spline_coverage": measure_spline_coverage,
    }
    for name in sys.argv[1:] or jobs:
        jobs[name]()
