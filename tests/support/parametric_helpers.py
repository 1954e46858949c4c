import math

import torch

import torchhyp as th
from torchhyp.likelihoods import hyperbolic_log_prob, student_t_log_prob, whittle_log_prob

PRIORS = {
    "noise": th.LogUniform(1e-46, 1e-38),
    "amplitude": th.LogUniform(1e-48, 1e-38),
    "slope": (-2, 3),
}


def compute_psd(f, noise, amplitude, slope):
    """Steep noise of strain size, and a broad bump."""
    return noise * (1 + (0.3 / f) ** 4) + amplitude * (f / 5) ** slope * torch.exp(-f / 10)


def build_frequencies(count, device="cpu"):
    return torch.arange(1, count + 1, dtype=torch.float64, device=device) * (40 / count)


def draw_chi_squared(generator, *shape):
    uniform = torch.rand(shape, generator=generator, dtype=torch.float64, device=generator.device)
    return -2 * (-uniform).log1p()


def compute_exact_log_likelihood(likelihood, r, variance, log_shape, dof=2):
    """Return the sum over the last axis of each point's own density."""
    if likelihood == "whittle":
        return whittle_log_prob(r, variance, dof).sum(-1)
    shape = log_shape.exp()
    if likelihood == "hyperbolic":
        return hyperbolic_log_prob(r, variance, shape, dof).sum(-1)
    return student_t_log_prob(r, variance * (1 - 2 / shape), shape, dof).sum(-1)


def assert_within_posterior(posterior, truths, max_distance=4):
    for name, truth in truths.items():
        draws = posterior[name]
        distance = (draws.mean((0, 1)) - truth).abs() / draws.std((0, 1))
        assert (distance < max_distance).all(), (name, distance)
    assert math.prod(posterior.batch_shape) == posterior.converged.sum()
