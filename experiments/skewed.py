"""The posterior of a skewed hyperbolic distribution, given a sample."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Normal, Uniform

import torchhyp as th

_CELL_COUNT = 128


class SkewedHyperbolic(th.Model):
    """Parametrized by mean, ln width, ξ and skew, which are nearly uncorrelated a posteriori.

    Args:
        samples: ``[*batch, sample]``.
    """

    cost = 8 * _CELL_COUNT

    def __init__(self, samples: Tensor) -> None:
        self.center, self.width = samples.mean(-1), samples.std(-1)
        # Below this ξ, the shape triangle is narrower than the sampling error of the skew.
        min_xi = min(max(0.01, 7 / samples.shape[-1] ** 0.5), 0.5)
        priors = {
            "mean": Normal(0, 3),
            "log_width": Normal(0, 3),
            "xi": Uniform(min_xi, 0.999),
            "skew": Normal(0, 0.5),
        }
        super().__init__(priors, samples.shape[:-1], samples.device)
        standardized = (samples - self.center[..., None]) / self.width[..., None]
        self._nodes, self._counts = _summarize_samples(standardized)

    def log_likelihood(self, z: Tensor) -> Tensor:
        """Return ln L of the standardized sample."""
        density = _build_standardized_distribution(
            **self.sites(z.nan_to_num(0.5, 0.5, 0.5)[..., None, :])
        )
        return (self._counts * density.log_prob(self._nodes)).sum(-1)

    def build_distribution(self, draws: Any) -> th.GeneralizedHyperbolic:
        """Return the distribution at the posterior ``draws``, in the sample's units."""
        standardized = _build_standardized_distribution(
            **{name: draws[name] for name in self.priors}
        )
        return th.GeneralizedHyperbolic.hyperbolic(
            standardized.alpha / self.width,
            standardized.beta / self.width,
            standardized.delta * self.width,
            self.center + standardized.loc * self.width,
        )

    def build_median_distribution(self, posterior: th.Posterior) -> th.GeneralizedHyperbolic:
        return self.build_distribution(
            {name: posterior.quantile(name, 0.5) for name in self.priors}
        )


def compute_intervals(distribution: th.GeneralizedHyperbolic, element: int) -> dict[str, Tensor]:
    """Return the 5%, 50% and 95% quantiles of each parameter."""
    probabilities = distribution.loc.new_tensor([0.05, 0.5, 0.95])
    names = ("alpha", "beta", "delta", "loc", "chi", "xi")
    return {
        name: getattr(distribution, name)[..., element].quantile(probabilities) for name in names
    }


def _build_standardized_distribution(
    mean: Tensor, log_width: Tensor, xi: Tensor, skew: Tensor
) -> Any:
    chi = 0.9999 * xi * (skew / xi).tanh()  # near the skew itself, but always inside the triangle
    width = log_width.clamp(-30, 30).exp()
    return th.GeneralizedHyperbolic.from_shape(chi, xi, 1.0, mean, width)


def _summarize_samples(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return two weighted nodes per cell that match its sample count, mean and variance."""
    position = (10 * x).asinh()
    low, high = position.aminmax(dim=-1, keepdim=True)
    cell = ((position - low) / (high - low) * _CELL_COUNT).long().clamp(max=_CELL_COUNT - 1)
    zeros = x.new_zeros(*x.shape[:-1], _CELL_COUNT)
    count, total, total_square = (zeros.scatter_add(-1, cell, x**power) for power in range(3))
    mean = total / count.clamp(min=1)
    deviation = (total_square / count.clamp(min=1) - mean**2).clamp(min=0).sqrt()
    return torch.cat([mean - deviation, mean + deviation], -1), torch.cat([count, count], -1) / 2
