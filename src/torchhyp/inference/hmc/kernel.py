"""Batched HMC as a Pyro kernel."""

from typing import Any

import torch
from torch import Tensor

from ...models.base import Model
from ...pyro_imports import MCMCKernel
from ...rng import create_generator
from ..laplace import fit_laplace
from .sampler import ChainSampler
from .settings import HMCSettings


class BatchedHMC(MCMCKernel):
    """Independent chains for every element of a model's batch, all in one tensor.

    Each element has its own step size, dense metric and trajectory length, as in `fit`.
    ``pyro.infer.MCMC`` runs this kernel with ``num_chains=1``: its samples are then `Model.sites`,
    with shape ``[draw, chain, *batch, ...]``.

    Args:
        model: The model to sample.
        settings: The number of chains, and how to adapt. The length of warm-up is the caller's.
        seed: Determines the chains. The global random state is neither used nor changed.
    """

    def __init__(
        self, model: Model, settings: HMCSettings | None = None, *, seed: int | None = None
    ) -> None:
        self.model, self.settings = model, settings or HMCSettings()
        self.generator = create_generator(seed, model.device)
        self.transforms: dict[str, Any] = {}
        self._initial_sites: dict[str, Tensor] | None = None

    @property
    def initial_params(self) -> dict[str, Tensor]:
        return self._get_sites()

    @initial_params.setter
    def initial_params(self, params: dict[str, Tensor]) -> None:
        """Set one value of each site, ``[*batch, ...]``, as the start of the mode search."""
        self._initial_sites = params

    @torch.no_grad()
    def setup(self, warmup_steps: int, *args: Any, **kwargs: Any) -> None:
        start = None if self._initial_sites is None else self.model.join_sites(self._initial_sites)
        target = fit_laplace(self.model, start)
        self._sampler = ChainSampler(target, self.settings, warmup_steps, self.generator)

    def step(self) -> None:
        """Advance every chain once."""
        self._sampler.advance_chains()

    def sample(self, params: dict[str, Tensor]) -> dict[str, Tensor]:
        self.step()
        return self._get_sites()

    def diagnostics(self) -> dict[str, Tensor]:
        """Return statistics ``[*batch]`` of the transitions after warm-up."""
        return self._sampler.compute_statistics()

    def _get_sites(self) -> dict[str, Tensor]:
        sampler = self._sampler
        u = sampler.target.to_unconstrained(sampler.state.x)
        return self.model.sites(sampler.target.constrain_draws(u[None], sampler.is_usable)[0])
