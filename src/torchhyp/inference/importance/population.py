"""All draws from a sequence of proposals, weighted as draws from their joint mixture."""

import math

import torch
from torch import Tensor

from ..target import Target
from .mixture import COMPONENT_COUNT, StudentMixture


class Population:
    """Adaptive multiple importance sampling (Cornuet et al. 2012).

    No draw is wasted, and an early, wide proposal bounds the weights of all later draws.

    Attributes:
        x: The draws in the target's coordinates, ``[element, draw, P]``.
    """

    def __init__(self, target: Target) -> None:
        self._target, self._proposals = target, list[tuple[StudentMixture, float]]()
        self.x = target.loc[:, None][:, :0]
        self._log_density = self._log_likelihood = self._log_proposal_sum = self.x[..., 0]

    def add_draws(self, mixture: StudentMixture, count: int, generator: torch.Generator) -> None:
        count = math.ceil(count / COMPONENT_COUNT) * COMPONENT_COUNT
        x, log_count = mixture.sample(count, generator), math.log(count)
        self._proposals.append((mixture, log_count))
        old_sum = self._log_proposal_sum.logaddexp(mixture.log_prob(self.x) + log_count)
        new_sum = torch.stack([q.log_prob(x) + weight for q, weight in self._proposals]).logsumexp(
            0
        )
        log_density, log_likelihood = self._evaluate_draws(x)
        self.x = torch.cat([self.x, x], 1)
        self._log_proposal_sum = torch.cat([old_sum, new_sum], 1)
        self._log_density = torch.cat([self._log_density, log_density], 1)
        self._log_likelihood = torch.cat([self._log_likelihood, log_likelihood], 1)

    def compute_log_weights(self, exponent: float = 1.0) -> Tensor:
        """Return ``[element, draw]`` for the prior times the likelihood to this ``exponent``.

        For the exponent 1, the weights sum to an estimate of the evidence.
        """
        log_weights = self._log_density - self._log_proposal_sum
        log_weights.add_(self._log_likelihood, alpha=exponent - 1)
        return log_weights.nan_to_num_(-math.inf, -math.inf, -math.inf)

    def _evaluate_draws(self, x: Tensor) -> tuple[Tensor, Tensor]:
        target, chunks = self._target, []
        for chunk in target.get_chunks(x.shape[1]):
            u = target.to_unconstrained(x[:, chunk].transpose(0, 1))
            z, log_jacobian = target.constrain(u)
            log_likelihood = target.model.log_likelihood(z)
            log_density = log_likelihood + target.model.log_prior(z) + log_jacobian
            chunks.append(torch.stack([log_density, log_likelihood]).view(2, *u.shape[:-1]))
        log_density, log_likelihood = torch.cat(chunks, 1).mT
        return log_density + target.compute_log_determinant()[:, None], log_likelihood
