"""HMC and SVI: the time for 1000 effective samples of every element, warm-up included."""

import time

import numpy as np
import torch

import torchhyp as th

from ..accuracy import BUMPS, fit_rows, simulate_power, simulate_rows
from ..comparison import Comparison, Seconds, register_cases


def compute_min_ess(draws):
    """The bulk ESS of the worst coordinate of ``draws[chain, draw, ..., P]``, mean of a batch."""
    return float(th.ess(draws).amin(-1).mean())


def time_per_thousand_ess(fit):
    def measure_seconds():
        start_time = time.perf_counter()
        draws = fit().coordinates
        return Seconds((time.perf_counter() - start_time) * 1000 / compute_min_ess(draws))

    return measure_seconds


@register_cases(
    {
        "HMC, 1,000 realisations × 500": ("hmc", 1000),
        "HMC, 20 × 500": ("hmc", 20),
        "HMC, 1 × 500": ("hmc", 1),
        "SVI, 1,000 × 500": ("svi", 1000),
        "SVI, 1 × 500": ("svi", 1),
    }
)
def binned(method, count):
    r = simulate_rows()[:count]

    def run_reference():
        from ..peers import numpyro_bin

        draws, seconds = numpyro_bin.run_nuts(r[:50])
        effective = compute_min_ess(draws.transpose(1, 0, 2)[None])
        return Seconds(seconds * count / len(draws) * 1000 / effective)

    return Comparison(
        time_per_thousand_ess(lambda: fit_rows(r, method)), "NumPyro NUTS", run_reference
    )


@register_cases(
    {
        "HMC, 13 knots through 3e6 frequencies": ("hmc", 1),
        "SVI, the same": ("svi", 1),
        "HMC, 13 knots through 30,000": ("hmc", 100),
    }
)
def spline(method, thinning):
    """NumPyro's run on 3e6 points would take half an hour, so it is a product of two measures.

    Its gradients for each effective sample come from a whole run on one point in 100, and its
    time for each gradient from a few steps on all of the points.
    """
    full_power = simulate_power(BUMPS["one bump"])
    r, f = full_power.values.numpy(), full_power.frequencies.numpy()
    power = th.Power(r[::thinning], f[::thinning])

    def run_reference():
        from ..peers import numpyro_spline

        model = th.Spline(power, 13)
        problem = model.knots.numpy(), model.guess()[:-1].numpy()
        z, gradients, seconds = numpyro_spline.run_nuts(r[::100], f[::100], *problem, 500, 1000)
        if thinning == 1:
            _, probe_gradients, seconds = numpyro_spline.run_nuts(r, f, *problem, 0, 8)
            seconds *= gradients / probe_gradients
        return Seconds(seconds * 1000 / compute_min_ess(torch.tensor(np.array(z))[None]))

    run_torchhyp = time_per_thousand_ess(lambda: th.fit(th.Spline(power, 13), method, seed=0))
    return Comparison(run_torchhyp, "NumPyro NUTS", run_reference)
