"""Fitting by Hamiltonian Monte Carlo."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ...models.base import Model
from ...progress import track_progress
from ...rng import create_generator
from ...tensors import allocate_buffer
from ..diagnostics import compute_chain_diagnostics
from ..laplace import estimate_evidence_by_bridge, fit_laplace
from ..posterior import Posterior
from .sampler import ChainSampler
from .settings import HMCSettings

_BRIDGE_DRAWS = 1000
# A cheap model first tries many short replicas of each chain. Its result stands only if the chains
# mix so fast that the short warm-up is many autocorrelation times long.
_REPLICA_WARMUP, _MIN_REPLICA_DRAWS = 32, 7
_MIN_REPLICA_COUNT, _MAX_REPLICA_COUNT = 32, 128
_MAX_REPLICA_R_HAT, _MIN_REPLICA_EFFICIENCY = 1.005, 0.25


@dataclass(frozen=True)
class HMC(HMCSettings):
    """Settings for `fit`.

    Attributes:
        chains: For each element. They share one tensor, so for a small batch more cost little.
        warmup: Iterations of adaptation, which are discarded. With the default, a cheap model
            first tries a shorter warm-up of many replicas of each chain.
        target_acceptance: Raise it for smaller steps, if there are divergences.
        max_steps: The maximum number of leapfrog steps in a trajectory.
    """

    @classmethod
    def for_model(cls, model: Model) -> Self:
        """Return the settings of ``fit(model, "hmc")``."""
        return cls(target_acceptance=model.get_target_acceptance() or cls.target_acceptance)

    def fit_model(self, model: Model, draws: int, seed: int) -> Posterior:
        target, generator = fit_laplace(model), create_generator(seed, model.device)
        replica_count = min(
            target.free_draw_count // self.chains, draws // _MIN_REPLICA_DRAWS, _MAX_REPLICA_COUNT
        )
        if self.warmup == HMC.warmup and replica_count >= _MIN_REPLICA_COUNT:
            sampler = ChainSampler(target, self, _REPLICA_WARMUP, generator, replica_count)
            posterior = self._run_chains(sampler, _REPLICA_WARMUP, draws, generator)
            has_mixed = (posterior.r_hat <= _MAX_REPLICA_R_HAT) & (
                posterior.ess >= _MIN_REPLICA_EFFICIENCY * self.chains * draws
            )
            if (has_mixed & posterior.converged | ~model.is_usable).all():
                return posterior
        sampler = ChainSampler(target, self, self.warmup, generator)
        return self._run_chains(sampler, self.warmup, draws, generator)

    def _run_chains(
        self, sampler: ChainSampler, warmup: int, draws: int, generator: torch.Generator
    ) -> Posterior:
        """Each returned chain concatenates its replicas, so R-hat compares their initial values."""
        x, model = sampler.state.x, sampler.target.model
        length = math.ceil(draws * self.chains / len(x))
        samples = allocate_buffer(len(x), length, *x.shape[1:], like=x)
        energy = x.new_empty(samples.shape[:-1])
        diverging = torch.empty_like(energy, dtype=torch.bool)
        for step in track_progress(warmup + length, "Sampling"):
            sampler.advance_chains()
            if (draw := step - warmup) >= 0:
                samples[:, draw] = sampler.state.x
                energy[:, draw] = sampler.last_transition.energy
                diverging[:, draw] = sampler.last_transition.diverging

        def join_replicas(values: Tensor) -> Tensor:
            return values.view(self.chains, -1, *values.shape[2:])[:, :draws].contiguous()

        target, is_usable, samples = sampler.target, sampler.is_usable, join_replicas(samples)
        flat = samples.flatten(0, 1)
        thinned = flat[:: max(1, len(flat) // _BRIDGE_DRAWS)]
        log_evidence = estimate_evidence_by_bridge(target, thinned, generator)
        for chunk in target.get_chunks(len(flat)):
            flat[chunk] = target.to_unconstrained(flat[chunk])
        r_hat, bulk, tail = compute_chain_diagnostics(samples)
        diagnostics = {
            "log_evidence": log_evidence,
            "r_hat": r_hat.amax(-1),
            "ess": bulk.minimum(tail).amin(-1),
        }
        statistics = sampler.compute_statistics() | {
            name: value.where(is_usable, torch.nan).view(model.batch_shape)
            for name, value in diagnostics.items()
        }
        shape = (self.chains, draws, *model.batch_shape)
        transitions = {
            "diverging": join_replicas(diverging & is_usable).view(shape),
            "energy": join_replicas(energy.masked_fill_(~is_usable, torch.nan)).view(shape),
        }
        z = target.constrain_draws(samples, is_usable)
        return Posterior(model.parameters, z, statistics, transitions=transitions)
