"""Maps from the samplers' unconstrained coordinates u to a model's coordinates z."""

import math
from collections.abc import Mapping
from typing import Protocol

import torch
from torch import Tensor
from torch.distributions import (
    ComposeTransform,
    Distribution,
    Independent,
    IndependentTransform,
    MixtureSameFamily,
    Transform,
    biject_to,
    constraints,
)
from torch.nn.functional import logsigmoid

from ..errors import InputError
from .parameters import SiteParameters
from .priors import Periodic, get_bijective_transforms, get_support_bounds, unwrap_independent


class Reparameterization(Protocol):
    """u is ``[..., *batch, U]`` and z is ``[..., *batch, P]``. U = P unless z has a simplex."""

    flat_tail_indices: range
    """The indices of coordinates whose posterior may have a long, flat tail."""

    def constrain(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """Return z and the log Jacobian determinant."""

    def unconstrain(self, z: Tensor) -> Tensor: ...


class SupportReparameterization:
    """The standard bijection of each support, with angles unwrapped around `center`."""

    def __init__(self, priors: Mapping[str, Distribution], center: Tensor) -> None:
        self._layout = SiteParameters.from_priors(priors)
        self._centers = self._layout.split(center)
        self._angles: dict[str, Periodic] = {}
        self._bijections: dict[str, Transform] = {}
        sizes = dict(self._layout.sizes)
        for name, prior in priors.items():
            if isinstance(scalar := unwrap_independent(prior), Periodic):
                self._angles[name] = scalar
                continue
            self._bijections[name] = build_bijection(prior, center.device)
            if prior.event_shape:
                sizes[name] = self._bijections[name].inverse_shape(prior.event_shape)[-1]
        self._unconstrained_layout = SiteParameters(sizes)
        self.flat_tail_indices = range(sum(size or 1 for size in sizes.values()))

    def constrain(self, u: Tensor) -> tuple[Tensor, Tensor]:
        values, log_jacobian = self._unconstrained_layout.split(u), u.new_zeros(())
        for name, angle in self._angles.items():
            # The window's copies a period apart sum to 1, so wrapping undoes it exactly.
            period = angle.high - angle.low
            turns = (values[name] - self._centers[name]) / period
            window = soft_clamp(turns, -0.5, 0.5, 1 / 12)[1]
            log_jacobian = log_jacobian + (window.sum(-1) if self._layout.sizes[name] else window)
            values[name] = (values[name] - angle.low).remainder(period) + angle.low
        for name, bijection in self._bijections.items():
            unconstrained, values[name] = values[name], bijection(values[name])
            log_jacobian = log_jacobian + bijection.log_abs_det_jacobian(
                unconstrained, values[name]
            )
        return self._layout.join(values), log_jacobian

    def unconstrain(self, z: Tensor) -> Tensor:
        values = self._layout.split(z)
        for name, bijection in self._bijections.items():
            values[name] = bijection.inv(values[name])
        return self._unconstrained_layout.join(values)


def build_bijection(prior: Distribution, device: torch.device) -> Transform:
    """Return a bijection from unconstrained coordinates onto the true range of `prior`."""
    if isinstance(prior, Independent):
        base = build_bijection(prior.base_dist, device)
        return IndependentTransform(base, prior.reinterpreted_batch_ndims)
    if transforms := get_bijective_transforms(prior):
        return ComposeTransform([build_bijection(prior.base_dist, device), *transforms])  # type: ignore[attr-defined]
    support = prior.support
    if isinstance(prior, MixtureSameFamily):
        support = constraints.independent(
            build_range_constraint(*get_support_bounds(prior, device)), len(prior.event_shape)
        )
    try:
        return biject_to(support)
    except NotImplementedError as error:
        raise InputError(f"the support of the prior {prior!r} has no known bijection") from error


def build_range_constraint(low: Tensor, high: Tensor) -> constraints.Constraint:
    """Return the constraint for bounds that may be infinite."""
    has_low, has_high = bool(low.isfinite().all()), bool(high.isfinite().all())
    if has_low:
        return constraints.interval(low, high) if has_high else constraints.greater_than(low)
    return constraints.less_than(high) if has_high else constraints.real


Number = Tensor | float


def soft_clamp(u: Tensor, low: Number, high: Number, width: Number) -> tuple[Tensor, Tensor]:
    """A map onto (low, high) that is the identity far from both, and ln of its slope.

    >>> soft_clamp(torch.tensor([-50.0, 3.0]), 0, math.inf, 0.1)[0]
    tensor([0., 3.])
    """
    above, below = logsigmoid((u - low) / width), logsigmoid((high - u) / width)
    scaled_range = (high - low) / width
    if not isinstance(scaled_range, Tensor):
        scaled_range = u.new_full((), scaled_range)
    return u + width * (below - above), above + below + _log_one_minus_exp(scaled_range)


def soft_unclamp(x: Tensor, low: Tensor, high: Tensor, width: Tensor) -> Tensor:
    """The inverse of `soft_clamp`. A point out of range is first brought just inside."""
    margin = 1e-3 * width.minimum(high - low)
    x = x.clamp(low + margin, high - margin)
    return x + width * (
        _log_one_minus_exp((x - low) / width) - _log_one_minus_exp((high - x) / width)
    )


def _log_one_minus_exp(x: Tensor) -> Tensor:
    return (-torch.expm1(-x.clamp(max=-math.log(1e-300)))).log()
