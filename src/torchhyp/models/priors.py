"""Prior distributions, and the validation and conversion of user-supplied priors."""

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import (
    AffineTransform,
    ComposeTransform,
    Distribution,
    ExpTransform,
    Independent,
    MixtureSameFamily,
    SigmoidTransform,
    Transform,
    TransformedDistribution,
    Uniform,
    biject_to,
    constraints,
    transform_to,
)
from torch.distributions.transforms import _InverseTransform
from torch.nn.functional import softplus

from ..errors import InputError
from ..tensors import as_float64
from .validation import validate_prior_precision

FLAT_WIDTH = 200.0  # the nominal width of a flat prior; it cancels in a Bayes factor


class Periodic(Uniform):
    """A uniform prior on an angle. Samplers cross its bounds, and draws are wrapped."""


class _LogInterval(constraints.interval):
    """A positive interval that samplers traverse in the logarithm."""


@biject_to.register(_LogInterval)
@transform_to.register(_LogInterval)
def _build_log_interval_transform(constraint: _LogInterval) -> Transform:
    low, high = constraint.lower_bound.log(), constraint.upper_bound.log()
    return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low), ExpTransform()])


class LogUniform(Distribution):
    """A prior that is uniform in ln x, with density 1/(x·ln(high/low)) on [low, high].

    The bounds are kept in float64, so they may lie outside the range of float32.

    >>> LogUniform(1e-48, 1e-44).log_prob(1e-46)
    tensor(103.6986, dtype=torch.float64)
    """

    arg_constraints: ClassVar[dict] = {"low": constraints.positive, "high": constraints.positive}
    has_rsample = True

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        device = next((bound.device for bound in (low, high) if isinstance(bound, Tensor)), None)
        self.low, self.high = torch.broadcast_tensors(
            as_float64(low, "low", device, keep_gradient=True),
            as_float64(high, "high", device, keep_gradient=True),
        )
        is_valid = (self.low > 0) & (self.low < self.high) & self.high.isfinite()
        if validate_args is not False and not is_valid.all():
            raise InputError(f"LogUniform needs 0 < low < high < inf, not {low=} and {high=}")
        super().__init__(self.low.shape, validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        return _LogInterval(self.low, self.high)

    @property
    def _log_range(self) -> Tensor:
        return self.high.log() - self.low.log()

    @property
    def mean(self) -> Tensor:
        return (self.high - self.low) / self._log_range

    @property
    def variance(self) -> Tensor:
        return self.mean * ((self.high + self.low) / 2 - self.mean)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "LogUniform":
        return LogUniform(self.low.expand(batch_shape), self.high.expand(batch_shape), False)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(self.low.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_prob(self, value: Any) -> Tensor:
        value = as_float64(value, "value", self.low.device, keep_gradient=True)
        is_outside = (value < self.low) | (value > self.high)
        log_density = -value.where(~is_outside, self.low).log() - self._log_range.log()
        return log_density.where(~is_outside, -math.inf)

    def cdf(self, value: Any) -> Tensor:
        value = as_float64(value, "value", self.low.device, keep_gradient=True)
        return (value.clamp(self.low, self.high).log() - self.low.log()) / self._log_range

    def icdf(self, value: Any) -> Tensor:
        value = as_float64(value, "value", self.low.device, keep_gradient=True)
        return (self.low.log() + value * self._log_range).exp().clamp(self.low, self.high)

    def entropy(self) -> Tensor:
        return (self.low.log() + self.high.log()) / 2 + self._log_range.log()


class _CenteredReal(constraints.Constraint):
    """The real line, with an origin at which Pyro's samplers and guides start."""

    def __init__(self, origin: Tensor) -> None:
        self.origin = origin

    def check(self, value: Tensor) -> Tensor:
        return ~value.isnan()


@biject_to.register(_CenteredReal)
@transform_to.register(_CenteredReal)
def _build_shift_transform(constraint: _CenteredReal) -> Transform:
    return AffineTransform(constraint.origin, 1.0)


class FlatPrior(Distribution):
    """An improper constant density. Its draws, within 1 of `origin`, are only initial values."""

    arg_constraints: ClassVar[dict] = {}
    event_dim: ClassVar[int] = 0

    def __init__(self, origin: Tensor) -> None:
        self.origin = origin.nan_to_num(0, 0, 0)
        split = origin.ndim - self.event_dim
        super().__init__(origin.shape[:split], origin.shape[split:], validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        real_line = _CenteredReal(self.origin)
        return constraints.independent(real_line, 1) if self.event_dim else real_line

    def expand(self, batch_shape: Any, _instance: Any = None) -> "FlatPrior":
        return type(self)(self.origin.expand(torch.Size(batch_shape) + self.event_shape))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.origin + self.origin.new_empty(self._extended_shape(sample_shape)).uniform_(
            -1, 1
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return torch.full_like(value, -math.log(FLAT_WIDTH))


class RandomWalkPrior(FlatPrior):
    """A random walk with a flat prior on its offset and steps of density sech(step)/π.

    It is negligible for a knot with data, and ties a knot without data to its neighbours.
    """

    event_dim = 1

    def log_prob(self, value: Tensor) -> Tensor:
        step = value.diff()
        constant = step.shape[-1] * math.log(2 / math.pi) - math.log(FLAT_WIDTH)
        return (step - softplus(step, beta=2, threshold=40) * 2).sum(-1) + constant


def prepare_prior(name: str, prior: Any, device: torch.device) -> Distribution:
    """Return a float64 copy of `prior` on `device`, with argument validation disabled."""
    if not isinstance(prior, Distribution):
        raise InputError(f"the prior on {name} must be a torch distribution, not {prior!r}")
    if prior.support is not None and prior.support.is_discrete:
        raise InputError(f"the prior on {name} must be continuous, not {prior!r}")
    validate_prior_precision(name, prior)
    return map_tensors(
        prior, lambda x: x.detach().to(device, torch.float64 if x.is_floating_point() else None)
    )


def map_tensors(component: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """Return a copy of a distribution with `function` applied to each of its tensors."""
    if isinstance(component, Tensor):
        return function(component)
    if isinstance(component, list):
        return [map_tensors(item, function) for item in component]
    if not isinstance(component, Distribution | Transform):
        return component
    duplicate = copy.copy(component)
    fields = dict(vars(component))
    if isinstance(component, Transform) and not isinstance(component, _InverseTransform):
        fields["_inv"] = None  # a cached inverse, which would form a reference cycle
    vars(duplicate).update({key: map_tensors(value, function) for key, value in fields.items()})
    if isinstance(duplicate, Distribution):
        duplicate._validate_args = False
    return duplicate


def get_support_bounds(prior: Distribution, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the lower and upper bound of each component, which may be infinite."""
    prior = unwrap_independent(prior)
    if isinstance(prior, MixtureSameFamily):
        components = prior.component_distribution
        shape, axis = components.batch_shape + prior.event_shape, -1 - len(prior.event_shape)
        low, high = (bound.expand(shape) for bound in get_support_bounds(components, device))
        return low.amin(axis), high.amax(axis)
    support: Any = prior.support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    low, high = (
        torch.as_tensor(getattr(support, side, default), dtype=torch.float64, device=device)
        for side, default in (("lower_bound", -math.inf), ("upper_bound", math.inf))
    )
    if transforms := get_bijective_transforms(prior):
        transform = ComposeTransform(transforms)
        if transform.domain.event_dim == 0:
            first, last = map(transform, get_support_bounds(prior.base_dist, device))  # type: ignore[attr-defined]
            low, high = low.fmax(first.minimum(last)), high.fmin(first.maximum(last))
    return low, high


def get_bijective_transforms(prior: Distribution) -> list[Transform]:
    """Return the transforms of a prior whose declared support is only that of the last one.

    That support may be far wider than the prior's true range. The list is empty for other priors.
    """
    if type(prior).support is not TransformedDistribution.support:
        return []
    transforms = prior.transforms  # type: ignore[attr-defined]
    return transforms if all(transform.bijective for transform in transforms) else []


def unwrap_independent(prior: Distribution) -> Distribution:
    while isinstance(prior, Independent):
        prior = prior.base_dist
    return prior


def describe_distribution(component: Any) -> Any:
    """Return a JSON-serializable description of a distribution."""
    if isinstance(component, FlatPrior):
        return {"distribution": type(component).__name__}
    if isinstance(component, Independent):
        return describe_distribution(component.base_dist)
    if isinstance(component, Tensor):
        return (
            component.flatten()[0].item()
            if (component == component.flatten()[0]).all()
            else component.tolist()
        )
    if isinstance(component, list):
        return [describe_distribution(item) for item in component]
    if not isinstance(component, Distribution | Transform):
        return component if isinstance(component, int | float | str) else type(component).__name__
    names = [name for name in getattr(component, "arg_constraints", ()) if hasattr(component, name)]
    names = names or [name for name in vars(component) if not name.startswith("_")]
    kind = "distribution" if isinstance(component, Distribution) else "transform"
    return {kind: type(component).__name__} | {
        name: describe_distribution(getattr(component, name)) for name in names
    }
