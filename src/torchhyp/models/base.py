"""The model interface. `protocols` lists the optional capabilities."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode

from ..tensors import Device, validate_device
from .initialization import InitialValueSearch
from .parameters import Parameters, SiteParameters
from .priors import describe_distribution, prepare_prior
from .reparameterization import Reparameterization, SupportReparameterization
from .validation import resolve_prior_shape, validate_log_likelihood


class Model(ABC):
    """Named parameters with priors, and a likelihood, for a batch of independent problems.

    A subclass need only supply `log_likelihood`, and `fit` can then sample it by HMC or SVI.
    By default, ``z[..., *batch, P]`` is the concatenation of the parameters.

    Args:
        priors: A torch distribution for each parameter, a scalar or a vector. A prior's batch shape
            broadcasts to `batch_shape`; if only its last axis does not, that axis is a vector.
        batch_shape: The shape of the batch.
        device: The device of the data.

    Example:
        >>> class Mean(Model):
        ...     def log_likelihood(self, z):
        ...         return -(self.sites(z)["mean"] - torch.tensor([1.0, 2.0])).square() / 2
        >>> Mean({"mean": torch.distributions.Normal(0, 1)}, (2,)).log_prob(torch.zeros(2, 1))
        tensor([-1.4189, -2.9189], dtype=torch.float64)
    """

    elements_per_evaluation: int | None = None
    """The size of the largest tensor in `log_prob`, per batch element. It sets chunk sizes."""

    def __init__(
        self,
        priors: Mapping[str, Distribution],
        batch_shape: tuple[int, ...] = (),
        device: Device = None,
    ) -> None:
        self.batch_shape = torch.Size(batch_shape)
        self.device = validate_device(device) or torch.device("cpu")
        self.priors = {
            name: resolve_prior_shape(
                name, prepare_prior(name, prior, self.device), self.batch_shape
            )
            for name, prior in priors.items()
        }
        self._layout = SiteParameters.from_priors(self.priors)
        self.parameters: Parameters = self._layout

    @abstractmethod
    def log_likelihood(self, z: Tensor) -> Tensor:
        """ln L at ``z[..., *batch, P]``, with shape ``[..., *batch]``."""

    def log_prior(self, z: Tensor) -> Tensor:
        """The log density of z."""
        terms = [self.priors[name].log_prob(value) for name, value in self.sites(z).items()]
        return sum(terms[1:], terms[0])

    def log_prob(self, z: Tensor) -> Tensor:
        """Log prior plus log likelihood at ``z[..., *batch, P]``."""
        z = z.to(torch.float64)
        return self.log_likelihood(z) + self.log_prior(z)

    def sites(self, z: Tensor) -> dict[str, Tensor]:
        """The values of the priors' variables, which are `pyro_model`'s latent sites."""
        return self._layout.split(z)

    def join_sites(self, sites: Mapping[str, Tensor]) -> Tensor:
        """The inverse of `sites`."""
        return self._layout.join(sites)

    def guess(self) -> Tensor:
        """Return the z ``[*batch, P]`` at which the mode search starts.

        By default it is the best of draws from the priors and of a wide scan along each parameter.
        """
        return self._default_guess

    @functools.cached_property
    @torch.no_grad()
    def _default_guess(self) -> Tensor:
        search = InitialValueSearch(self.priors, self.batch_shape, self.device)
        center = self.join_sites(search.constrain(search.center)[0])
        validate_log_likelihood(self.log_likelihood, center)
        sites = search.find_best_sites(
            lambda sites: self.log_prob(self.join_sites(sites)), self.get_evaluation_size(center)
        )
        return self.join_sites(sites)

    def get_evaluation_size(self, z: Tensor) -> int:
        """Return `elements_per_evaluation`, which is measured at ``z[*batch, P]`` if it is None."""
        if self.elements_per_evaluation is None:
            sizes = []
            for draw_count in (1, 2):  # the difference excludes constants
                with torch.no_grad(), _OutputSizeRecorder() as recorder:
                    self.log_likelihood(z.expand(draw_count, *z.shape))
                sizes.append(recorder.sizes)
            growth = max((two - one for one, two in zip(*sizes, strict=False)), default=1)
            self.elements_per_evaluation = max(1, growth // self.batch_shape.numel())
        return self.elements_per_evaluation

    @functools.cached_property
    def is_usable(self) -> Tensor:
        """Which elements have data that can be fitted, ``[*batch]``."""
        return self.log_likelihood(self.guess()).isfinite()

    def build_reparameterization(self, center: Tensor) -> Reparameterization:
        """Return unconstrained coordinates for a posterior near z = `center`."""
        return SupportReparameterization(self.priors, center)

    def get_default_method(self) -> str:
        """Return the name of the method that ``fit(model, "auto")`` uses."""
        return "hmc"

    def get_target_acceptance(self) -> float | None:
        """Return the acceptance rate for ``fit(model, "hmc")``, or None for the default."""
        return None

    def pyro_model(self) -> None:
        """The same model as a Pyro program, for stock NUTS, SVI and Predictive.

        It has a plate for each batch axis, a latent site for each of `priors`, a deterministic
        site for each other quantity that a posterior lists, and the factor ``"likelihood"``.
        """
        from .pyro_model import run_pyro_model  # Pyro is slow to import

        run_pyro_model(self)

    def describe(self) -> dict[str, Any]:
        """Return the model's settings as JSON-serializable values."""
        priors = {name: describe_distribution(prior) for name, prior in self.priors.items()}
        return {"model": type(self).__name__.lower(), "priors": priors}


class _OutputSizeRecorder(TorchFunctionMode):
    """Records the element count of the result of each torch function."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[int] = []

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.sizes.append(result.numel())
        return result
