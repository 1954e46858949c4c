"""Maps from a loss's parameters to its scale and shape, each with its derivative.

The maps run inside the loss's autograd node: on a small input, a node for each would cost as much
as the rest of the loss.
"""

import math
from collections.abc import Callable

from .arrays import Array, compute_sign, get_namespace

type ScaleMap = Callable[[Array], tuple[Array, Array, Array, float]]
"""Returns the scale, its logarithm, and that logarithm's derivative as a divisor and a factor."""

type ShapeMap = Callable[[Array], tuple[Array, Array | None]]
"""Returns ξ or λ, and its derivative in the parameter; None means 1."""

MAX_LEARNED_LAM = -0.5
# With a learned λ, logit ξ is this multiple of its parameter. A power-law tail that reaches 1000
# scales needs a logit near 10, which an optimizer's bounded steps would otherwise reach too late.
XI_LOGIT_GAIN = 5.0
# By item size. 1/scale is the size of the input's gradient, so it must not overflow.
_MIN_LOG_SCALES = {4: math.log(1e-35), 8: math.log(1e-290)}


def map_scale(scale: Array) -> tuple[Array, Array, Array, float]:
    return scale, get_namespace(scale).log(scale), scale, 1.0


def map_variance(var: Array) -> tuple[Array, Array, Array, float]:
    xp = get_namespace(var)
    scale = xp.sqrt(var)
    return scale, xp.log(scale), var, 0.5


def map_log_scale(log_scale: Array) -> tuple[Array, Array, Array, float]:
    """Reflect ``log_scale`` at its lower bound, which exact fits would cross without limit.

    Unlike a clamp, the reflection has no region of zero gradient, so the scale can grow again.
    """
    minimum = _MIN_LOG_SCALES[log_scale.dtype.itemsize]
    sign = compute_sign(log_scale - minimum)
    log_scale = sign * log_scale + (1 - sign) * minimum
    return get_namespace(log_scale).exp(log_scale), log_scale, sign, 1.0


def map_identity(value: Array) -> tuple[Array, None]:
    return value, None


def map_xi_logit(logit: Array) -> tuple[Array, Array]:
    xi = _compute_sigmoid(logit)
    return xi, xi * (1 - xi)


def map_reduced_xi_logit(parameter: Array) -> tuple[Array, Array]:
    xi, slope = map_xi_logit(XI_LOGIT_GAIN * parameter)
    return xi, XI_LOGIT_GAIN * slope


def map_unconstrained_lam(parameter: Array) -> tuple[Array, Array]:
    """Return λ = ``MAX_LEARNED_LAM`` − softplus(parameter)."""
    xp = get_namespace(parameter)
    softplus = xp.logaddexp(parameter, 0 * parameter)
    return MAX_LEARNED_LAM - softplus, -_compute_sigmoid(parameter)


def _compute_sigmoid(values: Array) -> Array:
    xp = get_namespace(values)
    return values.sigmoid() if hasattr(values, "sigmoid") else 1 / (1 + xp.exp(-values))
