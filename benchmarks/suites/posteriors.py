"""Posteriors: from whitened power to 1000 draws and three quantiles of each bin.

NumPyro runs 500 + 1000 iterations on some of the bins, and its time is scaled to all of them.
"""

import numpy as np
import torch
from torch.distributions import Beta, Normal

import torchhyp as th

from ..accuracy import QUANTILE_LEVELS
from ..comparison import Comparison, Seconds, register_cases

PRIORS = {"log_variance": Normal(0.0, 3.0), "xi": Beta(1.0, 3.0)}


def build_model(r, bins, dof=2, **settings):
    power = th.Power(r, np.arange(r.shape[-1]) + 0.5, dof=dof)
    return th.Binned(power, np.linspace(0, r.shape[-1], bins + 1), **settings)


@register_cases(
    {
        "1,000 realisations × 500 frequencies": (1000, 1, 500),
        "20 bins × 60,000": (1, 20, 60_000),
        "1 bin × 499": (1, 1, 499),
        "3 bins × 1,009": (1, 3, 1009),
        "300 bins × 1,009": (1, 300, 1009),
        "10,000 realisations × 101": (10_000, 1, 101),
        "1,000 × 500, d = 404": (1000, 1, 500, {"dof": 404}),
        "1,000 × 500, Student-t": (1000, 1, 500, {"likelihood": "student-t"}),
        "1,000 × 500, a user's priors": (1000, 1, 500, {"priors": PRIORS}),
    }
)
def quadrature(series, bins, points, settings=None):
    """NumPyro always gets the default model at d = 2, which is its cheapest."""
    settings = settings or {}
    r = np.random.default_rng(0).chisquare(2, (series, bins * points))
    data = np.random.default_rng(0).chisquare(settings.get("dof", 2), r.shape)

    def run_torchhyp():
        posterior = th.fit(build_model(data, bins, **settings), draws=1000)
        return [
            (posterior[name], posterior.quantile(name, QUANTILE_LEVELS))
            for name in ("variance", "xi")
        ]

    def run_reference():
        from ..peers import numpyro_bin

        rows = r.reshape(-1, points)
        subset = rows[: min(50, max(1, 60_000 // points))]
        return Seconds(numpyro_bin.run_nuts(subset)[1] * len(rows) / len(subset))

    return Comparison(run_torchhyp, "NumPyro NUTS", run_reference)


@register_cases({"1 bin × 499, beside stock Pyro": ()})
def stock_pyro():
    r = np.random.default_rng(0).chisquare(2, 499)

    def run_reference():
        from pyro.infer import MCMC, NUTS

        torch.manual_seed(0)
        kernel = NUTS(build_model(r, 1).pyro_model)
        MCMC(kernel, 1000, 500, disable_progbar=True).run()

    return Comparison(lambda: th.fit(build_model(r, 1))["xi"], "Pyro NUTS", run_reference)
