"""Single-bin models and error measures shared by the tests of priors and samplers."""

import numpy as np
import torch
from brute_force import simulate_power

import torchhyp as th

LEVELS = [0.05, 0.5, 0.95]
KINDS = ["gaussian", "faint", "heavy", "wild", "line"]


def build_one_bin_model(r, dof=2, device="cpu", **settings):
    r = torch.as_tensor(r, device=device)
    return th.Binned(th.Power(r, np.arange(1, r.shape[-1] + 1), dof=dof), 1, **settings)


def simulate_all_kinds(copies, n=500, dof=2, seed=0):
    rng = np.random.default_rng(seed)
    return np.stack([simulate_power(kind, n, dof, rng) for kind in KINDS * copies])


def compute_quantile_errors(posterior, exact, names=("log_variance", "log_zeta")):
    """In posterior standard deviations, ``[name, level, *batch]``."""
    differences = (
        posterior.quantile(name, LEVELS) - exact.quantile(name, LEVELS) for name in names
    )
    return torch.stack(
        [
            difference / exact[name].std((0, 1))
            for difference, name in zip(differences, names, strict=True)
        ]
    )


def compute_rms(errors):
    return errors.flatten(2).square().mean(-1).sqrt()
