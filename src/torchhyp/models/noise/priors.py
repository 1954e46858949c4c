"""Priors on a noise model's scale and shape, in any of the supported coordinates."""

import copy
import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, Uniform
from torch.nn.functional import logsigmoid

from ...errors import InputError
from ...kernels.constants import cache_constant
from ..priors import FLAT_WIDTH, FlatPrior, get_support_bounds, map_tensors, prepare_prior
from .families import SCALE_POWERS, LikelihoodFamily, split_name

Priors = Mapping[str, Distribution]

# Beyond these values of y, a likelihood equals its limit in float64.
SHAPE_LIMITS = (-30.0, 70.0)


class LogSpacePrior:
    """A distribution over a quantity or its logarithm, seen as a density in t = ln quantity.

    Attributes:
        low, high: The range of t.
    """

    def __init__(self, name: str, distribution: Distribution, device: torch.device) -> None:
        self.name, self.distribution = name, distribution
        self.quantity, self._unit = split_name(name)
        if isinstance(distribution, FlatPrior):  # the default, which needs no validation
            self.low, self.high = _build_infinite_bounds(device)
            return
        low, high = get_support_bounds(distribution, device)
        max_log = 0.0 if self.quantity == "xi" else math.inf
        if (self._unit is None and (low < 0).any()) or (self.to_log(high) > max_log).any():
            allowed = "between 0 and 1" if self.quantity == "xi" else "positive"
            raise InputError(
                f"{self.quantity} is {allowed}, but the prior on {name} ranges from "
                f"{low.min():g} to {high.max():g}"
            )
        self.low, self.high = self.to_log(low), self.to_log(high)

    def to_log(self, value: Tensor) -> Tensor:
        return value.log() if self._unit is None else value * self._unit

    def compute_log_density(self, t: Tensor) -> Tensor:
        """Return the log density of `t`, summed over the event axis if there is one."""
        prior = self.distribution
        if isinstance(prior, FlatPrior):
            return prior.log_prob(t)
        is_inside = (t >= self.low) & (t <= self.high)
        scalar = prior.base_dist if isinstance(prior, Independent) else prior
        if isinstance(scalar, Uniform) and self._unit:  # the usual case, and closed at both ends
            return self.sum_event_axis(
                torch.where(is_inside, -(self.high - self.low).log(), -math.inf)
            )
        if self._unit is None:
            value, log_slope = t.exp(), t
        else:
            value, log_slope = t / self._unit, torch.full_like(t, -math.log(self._unit))
        density = prior.log_prob(value) + self.sum_event_axis(log_slope)
        return density.where(is_inside.all(-1) if prior.event_shape else is_inside, -math.inf)

    def sum_event_axis(self, term: Tensor) -> Tensor:
        return term.sum(-1) if self.distribution.event_shape else term


class NoisePriors:
    """Two independent priors, or one for a likelihood with no shape, as a density in (a, y).

    Args:
        family: The likelihood.
        user_priors: The user's priors. Defaults fill in for those that are missing.
        flat: The default for a, with the model's batch shape. It has an event axis for knots.
        shapes: The number of knots in shape, if there are knots.

    Attributes:
        scales: The priors that involve a. There are two if none is on the shape alone.
    """

    def __init__(
        self, family: LikelihoodFamily, user_priors: Priors | None, flat: FlatPrior, shapes: int = 0
    ) -> None:
        if not isinstance(user_priors, Mapping | None):
            raise InputError(
                f"priors={user_priors!r} must map names to torch distributions",
                parameters=("priors",),
            )
        self.family, self.is_default = family, not user_priors
        device, selected = flat.origin.device, dict(user_priors or {})
        default_shape = None
        scales, shape = _classify_prior_names(family, list(selected), has_knots=shapes > 0)
        if not scales:
            scales = [f"log_{family.scale_name}"]
        if family.shape_name and shape is None and len(scales) == 1:
            shape = f"log10_{family.shape_name}"
            if not shapes:
                default_shape = _build_default_shape_prior(shape, family.log10_shape_range, device)
            else:
                selected[shape] = Uniform(*flat.origin.new_tensor(family.log10_shape_range))

        def build_prior(name: str, event_shape: tuple[int, ...]) -> LogSpacePrior:
            if name not in selected:
                return LogSpacePrior(name, flat, device)
            prior = prepare_prior(name, selected[name], device)
            return LogSpacePrior(
                name, _broadcast_prior(name, prior, flat.batch_shape, event_shape), device
            )

        self.scales = [build_prior(name, flat.event_shape) for name in scales]
        self.shape = default_shape or (
            None if shape is None else build_prior(shape, (shapes,) if shapes else ())
        )

    @property
    def distributions(self) -> dict[str, Distribution]:
        return {prior.name: prior.distribution for prior in (*self.scales, self.shape) if prior}

    @property
    def is_flat_in_scale(self) -> bool:
        return isinstance(self.scales[0].distribution, FlatPrior)

    @staticmethod
    def compute_default_log_prior(family: LikelihoodFamily) -> float:
        """Return the constant log density of one bin's default priors."""
        low, high = family.log10_shape_range
        return -math.log(FLAT_WIDTH * ((high - low) * math.log(10) if family.shape_name else 1))

    def compute_log_prior(self, a: Tensor, y: Tensor) -> Tensor:
        return self.compute_scale_log_prior(a, y) + self.compute_shape_log_prior(y)

    def compute_scale_log_prior(self, a: Tensor, y: Tensor) -> Tensor:
        """The log density of a given y; with two `scales`, that of both."""
        first, *others = self.scales
        density = first.compute_log_density(self.family.compute_log_value(first.quantity, a, y))
        for prior in others:
            other = prior.compute_log_density(self.family.compute_log_value(prior.quantity, a, y))
            return density + other - math.log(2)  # every allowed pair has this Jacobian
        is_halved = abs(SCALE_POWERS[first.quantity]) < 1
        return (
            density - first.sum_event_axis(torch.full_like(a, math.log(2)))
            if is_halved
            else density
        )

    def compute_shape_log_prior(self, y: Tensor) -> Tensor | float:
        if self.shape is None:
            return 0.0
        if self.shape.quantity != "xi":
            return self.shape.compute_log_density(y)
        log_slope = logsigmoid(y - self.family.log_shape_unit) - math.log(2)
        return self.shape.compute_log_density(
            self.family.compute_log_xi(y)
        ) + self.shape.sum_event_axis(log_slope)

    def get_shape_bounds(self) -> tuple[Tensor, Tensor]:
        """The range of y."""
        if self.shape is not None:
            low, high = self.shape.low, self.shape.high
            if self.shape.quantity == "xi":
                low, high = self.family.invert_log_xi(high), self.family.invert_log_xi(low)
        elif len(self.scales) == 2:
            low, high = self.compute_range(lambda log_level, y: y)
        else:
            return self.scales[0].low.new_zeros(()), self.scales[0].low.new_ones(())
        return low.clamp(*SHAPE_LIMITS), high.clamp(*SHAPE_LIMITS)

    def get_scale_bounds(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The range of a at each y."""
        low, high = y.new_full((), -math.inf), y.new_full((), math.inf)
        for prior in self.scales:
            power, shift = (
                SCALE_POWERS[prior.quantity],
                self.family.compute_shift(prior.quantity, y),
            )
            first, last = (prior.low, prior.high) if power > 0 else (prior.high, prior.low)
            low, high = low.maximum(first / power + shift), high.minimum(last / power + shift)
        return low, high

    def compute_range(self, function: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The range of a monotone function of (ln level, y), under two priors on scales."""
        first, second = ((p.low.clamp(min=-1e4), p.high.clamp(max=1e4)) for p in self.scales)
        corners = [function(*self._solve_level_and_shape(s, t)) for s in first for t in second]
        return torch.stack(torch.broadcast_tensors(*corners)).aminmax(dim=0)

    def compute_shape_from_sites(self, sites: Mapping[str, Tensor]) -> Tensor:
        """y, from values of the priors' own variables."""
        if self.shape is not None:
            t = self.shape.to_log(sites[self.shape.name])
            return self.family.invert_log_xi(t) if self.shape.quantity == "xi" else t
        logs = [prior.to_log(sites[prior.name]) for prior in self.scales]
        return (
            self._solve_level_and_shape(*logs)[1] if len(logs) == 2 else torch.zeros_like(logs[0])
        )

    def compute_scale_from_sites(self, sites: Mapping[str, Tensor], y: Tensor) -> Tensor:
        """Return a from the values of the priors' variables."""
        prior = self.scales[0]
        t = prior.to_log(sites[prior.name])
        return t / SCALE_POWERS[prior.quantity] + self.family.compute_shift(prior.quantity, y)

    def get_whittle_priors(self) -> dict[str, Distribution] | None:
        """Return the priors of the Gaussian limit, or None if these priors define none."""
        if self.is_flat_in_scale:
            return {}
        return {
            p.name: p.distribution for p in self.scales if SCALE_POWERS[p.quantity] == 1
        } or None

    def select_elements(self, batch_shape: torch.Size, elements: slice | Tensor) -> "NoisePriors":
        """Return the priors of some elements of the flattened batch."""

        def slice_tensor(tensor: Tensor) -> Tensor:
            return tensor.expand(batch_shape).flatten()[elements] if tensor.ndim else tensor

        def slice_prior(prior: LogSpacePrior) -> LogSpacePrior:
            if isinstance(prior.distribution, FlatPrior) or not prior.distribution.batch_shape:
                return prior
            return LogSpacePrior(
                prior.name, map_tensors(prior.distribution, slice_tensor), prior.low.device
            )

        subset = copy.copy(self)
        subset.scales = [slice_prior(prior) for prior in self.scales]
        subset.shape = self.shape and slice_prior(self.shape)
        return subset

    def _solve_level_and_shape(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        # Sorted, the pair is (level, alpha), (level, delta) or (alpha, delta).
        if self.scales[0].quantity == "alpha":
            return second - first, second + first
        return first, 2 * (second - SCALE_POWERS[self.scales[1].quantity] * first)


@cache_constant
def _build_infinite_bounds(device: torch.device) -> tuple[Tensor, ...]:
    return torch.tensor([-math.inf, math.inf], dtype=torch.float64, device=device).unbind()


@cache_constant
def _build_default_shape_prior(
    name: str, log10_range: tuple[float, float], device: torch.device
) -> LogSpacePrior:
    low, high = torch.tensor(log10_range, dtype=torch.float64, device=device)
    return LogSpacePrior(name, Uniform(low, high, validate_args=False), device)


def _classify_prior_names(
    family: LikelihoodFamily, names: list[str], has_knots: bool
) -> tuple[list[str], str | None]:
    """The names of the priors on scales, and of the one on shape."""
    quantities = {name: split_name(str(name))[0] for name in names}
    for name, quantity in quantities.items():
        if quantity not in family.prior_names:
            raise InputError(
                f"the {family.name} likelihood takes priors on {', '.join(family.prior_names)}, "
                f"or on their log_ or log10_, not on {name!r}"
            )
    scales = [name for scale in SCALE_POWERS for name in names if quantities[name] == scale]
    shapes = [name for name in names if name not in scales]
    kinds = [quantities[name] for name in scales]
    is_pair = len(names) == len(set(kinds) - {"variance"}) == 2
    if is_pair and has_knots:
        raise InputError(
            f"a spline has separate knots for scale and shape, so it cannot take priors on both "
            f"{scales[0]} and {scales[1]}: give one of them, and one on zeta or xi"
        )
    if len(shapes) > 1 or (len(scales) > 1 and not is_pair):
        raise InputError(
            f"priors on {', '.join(names)} overlap: give at most one for the scale and one for "
            "the shape, or two of level, alpha and delta"
        )
    if kinds in (["alpha"], ["delta"]) and not shapes:
        raise InputError(
            f"a prior on {scales[0]} needs a second beside it, such as on level or zeta"
        )
    return scales, shapes[0] if shapes else None


def _broadcast_prior(
    name: str, prior: Distribution, batch_shape: torch.Size, event_shape: tuple[int, ...]
) -> Distribution:
    """Validate the shape of `prior`, and expand it over any knots."""
    expected_shape, prior_shape = (
        (*batch_shape, *event_shape),
        prior.batch_shape + prior.event_shape,
    )
    is_compatible = all(
        size in (1, expected)
        for size, expected in zip(prior_shape[::-1], expected_shape[::-1], strict=False)
    )
    if (
        not is_compatible
        or len(prior_shape) > len(expected_shape)
        or prior.event_shape not in ((), event_shape)
    ):
        raise InputError(
            f"the prior on {name} has shape {tuple(prior_shape)}, "
            f"which does not fit {expected_shape}"
        )
    if prior.event_shape == event_shape:
        return prior
    return Independent(
        prior.expand(torch.Size([*prior_shape[:-1], *event_shape])), 1, validate_args=False
    )
