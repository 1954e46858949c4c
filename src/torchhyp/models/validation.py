"""Checks of a user's priors and likelihood, which run before any sampling."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, Transform
from torch.distributions.transforms import _InverseTransform

from ..errors import InputError

# Limits on the spacing of floats at a prior's location, as a fraction of its width.
_SPACING_WARNING_LIMIT, _SPACING_ERROR_LIMIT = 0.01, 0.5
_PROBE_DRAW_COUNTS = (2, 7)  # two sizes, so that neither broadcasts with the data by coincidence
_VECTOR_HINT = (
    "A prior whose batch shape broadcasts to the model's gives one scalar for each element: for a "
    "vector parameter, wrap it in Independent(prior, 1)"
)


def validate_prior_precision(name: str, prior: Distribution) -> None:
    """Raise or warn if rounding to its dtype may have displaced `prior`, relative to its width."""
    for location, width in _iter_locations_and_widths(prior):
        magnitude = location.detach().abs()
        spacing = magnitude.nextafter(magnitude.new_tensor(math.inf)) - magnitude
        ratio = (spacing.double() / abs(width)).nan_to_num(0).max().item()
        message = (
            f"the prior on {name} is {location.dtype}, whose spacing near {magnitude.max():.6g} is "
            f"{ratio:.2g} times the prior's width: build it from float64 tensors"
        )
        if ratio > _SPACING_ERROR_LIMIT:
            raise InputError(message)
        if ratio > _SPACING_WARNING_LIMIT:
            warnings.warn(message, RuntimeWarning, stacklevel=4)
            return


def _iter_locations_and_widths(component: Any) -> Iterator[tuple[Tensor, Any]]:
    if isinstance(component, list):
        for item in component:
            yield from _iter_locations_and_widths(item)
    if not isinstance(component, Distribution | Transform):
        return
    fields = vars(component)
    if _is_low_precision(fields.get("low")) and "high" in fields:
        yield fields["low"], fields["high"] - fields["low"]
    elif _is_low_precision(fields.get("loc")):
        if isinstance(component, Distribution) and "scale" not in fields:
            yield fields["loc"], component.stddev
        else:
            yield fields["loc"], fields.get("scale", math.inf)
    for key, value in fields.items():
        if key != "_inv" or isinstance(component, _InverseTransform):
            yield from _iter_locations_and_widths(value)


def _is_low_precision(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.dtype != torch.float64


def resolve_prior_shape(name: str, prior: Distribution, batch_shape: torch.Size) -> Distribution:
    """Return `prior`, as a vector if only its last axis fails to broadcast to `batch_shape`."""
    if _is_broadcastable(prior.batch_shape, batch_shape):
        return prior
    if not prior.event_shape and _is_broadcastable(prior.batch_shape[:-1], batch_shape):
        return Independent(prior, 1, validate_args=False)
    raise InputError(
        f"the prior on {name} has batch shape {tuple(prior.batch_shape)}, which does not fit "
        f"batch_shape={tuple(batch_shape)}. {_VECTOR_HINT}"
    )


def _is_broadcastable(shape: torch.Size, target: torch.Size) -> bool:
    sizes = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(size in (1, expected) for size, expected in sizes)


def validate_log_likelihood(log_likelihood: Callable[[Tensor], Tensor], z: Tensor) -> None:
    """Raise unless each draw and element of ``z[*batch, P]`` gets its own, independent value."""
    for draw_count in _PROBE_DRAW_COUNTS:
        draws = z.expand(draw_count, *z.shape).clone()
        values = _evaluate_and_check_shape(log_likelihood, draws)
    draws.view(-1, z.shape[-1])[0] *= 1 + 2**-10
    draws.view(-1, z.shape[-1])[0] += 2**-10 * (z.reshape(-1, z.shape[-1])[0] == 0)
    try:
        perturbed = log_likelihood(draws)
    except (ValueError, torch.linalg.LinAlgError):  # the perturbed point is outside its domain
        return
    is_unchanged = perturbed.isclose(values, rtol=1e-12, atol=0, equal_nan=True)
    if not is_unchanged.flatten()[1:].all():
        raise InputError(
            "log_likelihood must be deterministic, and must not reduce over the leading axes of z: "
            "changing one draw of one element changed the result for others"
        )


def _evaluate_and_check_shape(log_likelihood: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    requirement = (
        f"log_likelihood and log_prob must turn z of shape {tuple(z.shape)}, which is "
        f"[draw, *batch, P], into shape {tuple(z.shape[:-1])}"
    )
    hint = f". {_VECTOR_HINT}" if z.ndim > 2 else ""
    try:
        values = log_likelihood(z)
    except (RuntimeError, IndexError) as error:
        raise InputError(f"{requirement}, but log_likelihood raised {error!r}{hint}") from error
    if not isinstance(values, Tensor) or values.is_complex():
        actual = getattr(values, "dtype", type(values).__name__)
        raise InputError(f"log_likelihood must return a real tensor, not {actual}")
    if values.shape != z.shape[:-1]:
        raise InputError(
            f"{requirement}, but log_likelihood returned shape {tuple(values.shape)}{hint}"
        )
    return values
