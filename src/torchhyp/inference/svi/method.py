"""Fitting by stochastic variational inference, corrected by importance sampling."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ...errors import validate_count, validate_positive
from ...models.base import Model
from ...rng import create_generator
from ...tensors import allocate_buffer
from ..diagnostics import estimate_pareto_k
from ..laplace import fit_laplace
from ..posterior import Posterior
from ..refit import refit_failed_elements
from ..resampling import resample_indices
from ..target import Target
from .elbo import train_guide
from .guide import WarpedNormal, sample_stratified_noise

_PROPOSALS_PER_DRAW, _MIN_PROPOSALS = 4, 2000
_SUFFICIENT_VARIANCE = 0.05  # of the log weights; resampling corrects such a guide at little cost
_WIDE_FRACTION = 0.1  # of the proposals
_TAIL_CHECK_MAX_EFFICIENCY = 0.8  # above this efficiency, the Pareto k check is skipped


@dataclass(frozen=True)
class SVI:
    """Settings for `fit`. An element that fails a check is refitted by quadrature or HMC.

    Attributes:
        particles: Draws of each element in one estimate of the ELBO. A cheap model uses more.
        learning_rate: Adam's at the start, in units of about a posterior standard deviation.
        max_steps: An element stops sooner, once its ELBO no longer rises.
        resample: Correct the guide's draws by their importance weights.
    """

    particles: int = 32
    learning_rate: float = 0.08
    max_steps: int = 2000
    resample: bool = True

    def __post_init__(self) -> None:
        validate_count(self.particles, "particles", 2)
        validate_count(self.max_steps, "max_steps")
        validate_positive(self.learning_rate, "learning_rate")

    def fit_model(self, model: Model, draws: int, seed: int) -> Posterior:
        target, generator = fit_laplace(model), create_generator(seed, model.device)
        guide, statistics = train_guide(
            target,
            generator,
            particles=self.particles,
            learning_rate=self.learning_rate,
            max_steps=self.max_steps,
            sufficient_variance=_SUFFICIENT_VARIANCE if self.resample else 0,
        )

        proposal_count = max(_PROPOSALS_PER_DRAW * draws, _MIN_PROPOSALS)
        x, log_weights = _draw_proposals(target, guide, proposal_count, generator)
        weights = log_weights.softmax(-1)
        efficiency, k = (
            1 / (proposal_count * torch.linalg.vecdot(weights, weights)),
            estimate_pareto_k(log_weights),
        )
        statistics |= {
            "log_evidence": log_weights.logsumexp(-1) - math.log(proposal_count),
            "efficiency": efficiency,
            "max_weight": weights.amax(-1),
            "pareto_k": k,
            "weight_tail": k.where(efficiency < _TAIL_CHECK_MAX_EFFICIENCY, 0),
        }
        if self.resample:
            index = resample_indices(weights, draws, generator)
            x = x.gather(0, index.T[..., None].expand(-1, -1, x.shape[-1]))
        is_usable = statistics["log_evidence"].isfinite()
        statistics = {
            name: value.where(is_usable, math.nan).view(model.batch_shape)
            for name, value in statistics.items()
        }
        z = target.constrain_draws(target.to_unconstrained(x[:draws])[None], is_usable)
        return refit_failed_elements(model, Posterior(model.parameters, z, statistics), seed)


def _draw_proposals(
    target: Target, guide: WarpedNormal, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Return ``x[proposal, element, P]`` and the log importance weights ``[element, proposal]``.

    The last proposals come from a wider guide. That bounds the weights in the tails, and reveals
    posterior mass that the guide has missed.
    """
    like, size = target.loc, target.loc.shape[-1]
    x = allocate_buffer(count, *like.shape, like=like)
    log_weights = allocate_buffer(len(like), count, like=like)
    widening, widths = 1 + 3 / math.sqrt(size), like.new_ones(count)
    widths[-round(_WIDE_FRACTION * count) :] = widening
    log_odds = math.log(_WIDE_FRACTION / (1 - _WIDE_FRACTION)) - size * math.log(widening)
    for chunk in target.get_chunks(count):
        noise = sample_stratified_noise(len(x[chunk]), like, generator).mul_(widths[chunk])
        x[chunk], guide_log_prob, _ = guide.transform_noise(noise)
        log_ratio = noise.square_().sum(1).mul_((1 - widening**-2) / 2).add_(log_odds)
        log_weights[:, chunk] = (target.evaluate_in_chunks(x[chunk]) - guide_log_prob).T
        log_weights[:, chunk] -= softplus(log_ratio) + math.log1p(-_WIDE_FRACTION)
    return x, log_weights
