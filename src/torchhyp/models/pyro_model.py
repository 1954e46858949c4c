"""A model as a Pyro program."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.distributions import Distribution, MixtureSameFamily, constraints

from ..pyro_imports import TorchDistribution, pyro
from .parameters import Parameters
from .priors import get_bijective_transforms, get_support_bounds, unwrap_independent
from .reparameterization import build_range_constraint


class SupportsPyro(Protocol):
    """The members of `Model` that its Pyro program uses."""

    batch_shape: torch.Size
    device: torch.device
    priors: dict[str, Distribution]
    parameters: Parameters

    @property
    def is_usable(self) -> Tensor: ...

    def join_sites(self, sites: Mapping[str, Tensor]) -> Tensor: ...

    def log_likelihood(self, z: Tensor) -> Tensor: ...


class PyroPrior(TorchDistribution):
    """Any torch distribution, in the form that Pyro needs of a latent."""

    arg_constraints: dict = {}  # noqa: RUF012

    def __init__(self, prior: Distribution, device: torch.device) -> None:
        self.prior, self.device = prior, device
        super().__init__(prior.batch_shape, prior.event_shape, validate_args=False)

    @property
    def support(self) -> constraints.Constraint | None:
        scalar = unwrap_independent(self.prior)
        is_composite = get_bijective_transforms(scalar) or isinstance(scalar, MixtureSameFamily)
        if not is_composite or scalar.event_shape:
            return self.prior.support
        support = build_range_constraint(*get_support_bounds(scalar, self.device))
        return constraints.independent(support, 1) if self.event_shape else support

    def expand(self, batch_shape: Any, _instance: Any = None) -> "PyroPrior":  # type: ignore[override]
        return PyroPrior(self.prior.expand(torch.Size(batch_shape)), self.device)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.prior.sample(torch.Size(sample_shape))

    def log_prob(self, x: Tensor) -> Tensor:
        return self.prior.log_prob(x)


@contextlib.contextmanager
def enter_plates(model: SupportsPyro) -> Iterator[None]:
    """A plate for each of a model's batch axes."""
    element_dims, rank = model.parameters.element_dims, len(model.batch_shape)
    names = [*(f"batch_{axis}" for axis in range(rank - len(element_dims))), *element_dims]
    with contextlib.ExitStack() as stack:
        for axis, (name, size) in enumerate(zip(names, model.batch_shape, strict=True)):
            stack.enter_context(pyro.plate(name, size, dim=axis - rank, device=str(model.device)))
        yield


def run_pyro_model(model: SupportsPyro) -> None:
    parameters = model.parameters
    with enter_plates(model):
        sites = {
            name: pyro.sample(name, PyroPrior(prior, model.device))
            for name, prior in model.priors.items()
        }
        z = model.join_sites(sites)
        # Stock samplers sum over the batch, so an element with invalid data follows its prior.
        is_usable = model.is_usable
        log_likelihood = model.log_likelihood(z.where(is_usable[..., None], z.detach()))
        pyro.factor("likelihood", log_likelihood.where(is_usable, 0), has_rsample=True)
        for name in parameters.names:
            if name not in sites:
                value = parameters.compute_value(name, z.where(is_usable[..., None], torch.nan))
                pyro.deterministic(name, value, event_dim=len(parameters.get_event_dims(name)))
