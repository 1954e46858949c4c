"""Paper II, figure 9: the shape triangle, with each distribution placed by a fit to its draws."""

import math
import warnings

import numpy as np
import scipy.stats
import torch

import torchhyp as th

from .context import ExperimentContext


def build_case(lam: float, alpha: float, beta: float, delta: float) -> tuple:
    xi = (1 + delta * math.sqrt(alpha**2 - beta**2)) ** -0.5
    distribution = scipy.stats.genhyperbolic(lam, alpha * delta, beta * delta, scale=delta)
    return distribution, lam, (xi * beta / alpha, xi)


# The SciPy distribution, the λ at which the family contains it, and its true (χ, ξ).
CASES = {
    "Gaussian": (scipy.stats.norm(), 1.0, (0.0, 0.0)),
    "Laplace": (scipy.stats.laplace(), 1.0, (0.0, 1.0)),
    "skewed Laplace": (scipy.stats.laplace_asymmetric(2.0), 1.0, (-0.6, 1.0)),
    "hyperbolic": build_case(1.0, 2.0, 0.0, 1.0),
    "skewed hyperbolic": build_case(1.0, 3.0, -1.5, 1.0),
    "normal inverse Gaussian": build_case(-0.5, 1.0, 0.6, 1.0),
}


def run_experiment(context: ExperimentContext) -> dict:
    draw_count, rng = context.select_size(200_000, 30_000), np.random.default_rng(context.seed)
    distributions, lams, truths = zip(*CASES.values(), strict=True)
    samples = np.stack(
        [distribution.rvs(draw_count, random_state=rng) for distribution in distributions]
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", th.BoundaryWarning)  # three of them are limiting cases
        fitted = th.GeneralizedHyperbolic.fit(
            torch.tensor(samples, device=context.device),
            lam=torch.tensor(lams, device=context.device),
        )
    estimates = dict(
        zip(CASES, zip(fitted.chi.tolist(), fitted.xi.tolist(), strict=True), strict=True)
    )
    ax = th.shape_triangle(estimates, ax=context.create_figure(size=(7.4, 4.6)))
    ax.plot(*zip(*truths, strict=True), "ko", mfc="none", ms=12, mew=0.7, label="truth")
    ax.legend(loc="lower right", frameon=False, fontsize="small")
    return {
        "draws": draw_count,
        "chi_and_xi": {name: {"true": CASES[name][2], "fitted": estimates[name]} for name in CASES},
    }
