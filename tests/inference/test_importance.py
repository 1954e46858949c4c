import math

import pytest
import scipy.stats
import torch
from torch.distributions import Normal

import torchhyp as th
from torchhyp.inference.importance.mixture import StudentMixture


class Banana(th.Model):
    """x is standard normal and y is normal around x², so the evidence is the priors' density."""

    def __init__(self, device):
        super().__init__({name: Normal(0.0, 1000.0) for name in "xy"}, (3,), device)

    def log_likelihood(self, z):
        x, y = z.unbind(-1)
        return -(x**2 + ((y - x**2) / 0.5) ** 2) / 2 - math.log(math.pi)


def test_curved_posterior_and_evidence_match_closed_form(device):
    posterior = th.fit(Banana(device), "importance", seed=0)
    assert posterior["x"].shape == (4, 1000, 3)
    assert not posterior.statistics["refitted"].any()
    assert (posterior.log_evidence + math.log(2 * math.pi * 1e6)).abs().max() < 0.05
    assert (posterior.quantile("x", 0.95) - 1.645).abs().max() < 0.12
    assert (posterior["y"].mean((0, 1)) - 1).abs().max() < 0.09


def test_element_with_uneven_weights_is_refitted(device, monkeypatch):
    class Mean(th.Model):
        def log_likelihood(self, z):
            return -z.square().sum(-1) / 2

    def misplace_mixture(self, x, effective_count):
        return StudentMixture(self.loc * 0 + 30, self.scale_tril)

    monkeypatch.setattr(StudentMixture, "fit_draws", misplace_mixture)
    model = Mean({name: Normal(0.0, 1000.0) for name in "abcdef"}, (), device)
    posterior = th.fit(model, th.Importance(max_rounds=1), draws=250, seed=0)
    assert posterior.statistics["refitted"]
    assert posterior.converged
    assert posterior["a"].std().item() == pytest.approx(1, abs=0.1)


def test_mixture_density_matches_scipy_and_its_draws(generator):
    like = torch.zeros(1, 3, dtype=torch.float64, device=generator.device)
    mixture = StudentMixture.from_normal(like, 2.0, generator)
    mixture = mixture.stretch_components(torch.ones_like(like).expand(3, 3).tril()[None], generator)
    x = mixture.sample(40_000, generator)
    components = [
        scipy.stats.multivariate_t(loc, factor @ factor.T, 8)
        for loc, factor in zip(mixture.loc[0].cpu(), mixture.scale_tril[0].cpu(), strict=True)
    ]
    expected = sum(component.pdf(x[0].cpu()) for component in components) / len(components)
    torch.testing.assert_close(mixture.log_prob(x)[0].cpu(), torch.tensor(expected).log())
    weights = components[3].pdf(x[0].cpu()) / expected
    assert weights.mean() == pytest.approx(1, abs=4 * weights.std() / 200)
