"""Fitting by adaptive importance sampling.

It calls the model a few times, each on thousands of points, and without gradients. For a few
parameters that is far faster than a Markov chain, and it gives the evidence directly.

The proposal is first fitted to a tempered posterior. That finds the wide, low regions that a
marginal detection leaves beside its mode, which can hold much of the probability.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ...errors import validate_count
from ...models.base import Model
from ...rng import create_generator
from ..diagnostics import estimate_pareto_k
from ..laplace import fit_laplace
from ..posterior import Posterior
from ..refit import refit_failed_elements
from ..resampling import resample_indices
from ..target import Target
from .mixture import COMPONENT_COUNT, StudentMixture
from .population import Population

_DRAWS_PER_PARAMETER, _MIN_DRAWS = 192, 512  # in one round
# The exponent of the likelihood that the proposal is fitted to after each of the first rounds.
_EXPONENTS = (0.2, 0.2, 0.2, 0.2, 0.2, 0.35, 0.55, 0.8)
_ROUND_GROWTH = 1.3  # of the number of draws, in each later round
_MIN_EFFECTIVE_COUNT, _MAX_WEIGHT = 2000, 0.008


@dataclass(frozen=True)
class Importance:
    """Settings for `fit`. An element whose weights stay uneven is refitted by HMC.

    Attributes:
        chains: Sets of draws for each element, so that the result has the shape of HMC's.
        max_rounds: The maximum number of rounds of untempered draws.
    """

    chains: int = 4
    max_rounds: int = 10

    def __post_init__(self) -> None:
        validate_count(self.chains, "chains")
        validate_count(self.max_rounds, "max_rounds")

    def fit_model(self, model: Model, draws: int, seed: int) -> Posterior:
        target, generator = fit_laplace(model), create_generator(seed, model.device)
        count = self.chains * draws
        population = self._draw_population(target, max(count, _MIN_EFFECTIVE_COUNT), generator)
        log_weights = population.compute_log_weights()
        log_evidence = log_weights.logsumexp(-1)
        statistics = {
            "log_evidence": log_evidence,
            "ess": _compute_effective_count(log_weights),
            "max_weight": (log_weights.amax(-1) - log_evidence).exp(),
            "pareto_k": estimate_pareto_k(log_weights),
        }
        is_usable = log_evidence.isfinite()
        statistics = {
            name: value.where(is_usable, math.nan).view(model.batch_shape)
            for name, value in statistics.items()
        }
        x = _resample_draws(population.x, log_weights, count, generator)
        u = target.to_unconstrained(x.transpose(0, 1)).unflatten(0, (self.chains, draws))
        posterior = Posterior(model.parameters, target.constrain_draws(u, is_usable), statistics)
        posterior = refit_failed_elements(model, posterior, seed)
        posterior.statistics["ess"].clamp_(max=count)
        return posterior

    def _draw_population(
        self, target: Target, effective_count: int, generator: torch.Generator
    ) -> Population:
        """Add rounds of draws until their weights are worth ``effective_count`` draws."""
        population = Population(target)
        mixture = StudentMixture.from_normal(target.loc, _EXPONENTS[0] ** -0.5, generator)
        fit_count = max(_MIN_DRAWS, _DRAWS_PER_PARAMETER * target.loc.shape[-1])

        def refit_mixture(exponent: float) -> StudentMixture:
            log_weights = population.compute_log_weights(exponent)
            # Clipping the largest weights keeps the fit stable while the proposal is poor.
            limit = log_weights.topk(math.isqrt(fit_count) // 2).values[:, -1:]
            log_weights = log_weights.minimum(limit)
            x = _resample_draws(population.x, log_weights, 2 * fit_count, generator)
            return mixture.fit_draws(x, _compute_effective_count(log_weights).clamp(max=fit_count))

        for exponent in _EXPONENTS:
            is_exploring = exponent == _EXPONENTS[0]
            proposal = (
                mixture.stretch_components(target.factor, generator) if is_exploring else mixture
            )
            population.add_draws(proposal, fit_count, generator)
            mixture = refit_mixture(exponent)
        count = max(fit_count, effective_count / 2)
        for round_index in range(self.max_rounds):
            population.add_draws(mixture, round(count * _ROUND_GROWTH**round_index), generator)
            log_weights = population.compute_log_weights()
            progress = _compute_effective_count(log_weights) / effective_count
            is_uneven = (progress < 0.25) | (log_weights.softmax(-1).amax(-1) > _MAX_WEIGHT)
            # The slowest tenth of a batch may have fewer, so that it does not delay the rest.
            if not ((progress < 1).double().mean() > 0.1 or is_uneven.any()):
                break
            if round_index:  # the largest weights lie where the mixture is too thin
                outliers = log_weights.topk(COMPONENT_COUNT).indices
                points = population.x.take_along_dim(outliers[..., None], 1)
                population.add_draws(mixture.move_to_points(points), fit_count, generator)
            mixture = refit_mixture(_EXPONENTS[-1])
        return population


def _resample_draws(
    x: Tensor, log_weights: Tensor, count: int, generator: torch.Generator
) -> Tensor:
    index = resample_indices(log_weights.softmax(-1), count, generator)
    return x.take_along_dim(index[..., None], 1)


def _compute_effective_count(log_weights: Tensor) -> Tensor:
    return log_weights.softmax(-1).square_().sum(-1).reciprocal_()
