"""The negative log likelihoods as functions, with the conventions of ``gaussian_nll_loss``."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, build_parameter_error
from ..special.tracing import is_on_host
from . import arguments
from .constraints import map_identity, map_scale, map_variance
from .generalized import compute_generalized_losses, compute_generalized_terms
from .hyperbolic import compute_hyperbolic_losses, compute_hyperbolic_terms
from .kernel import LossFamily
from .points import compute_point_loss

HYPERBOLIC = LossFamily(
    compute_hyperbolic_losses, compute_hyperbolic_terms, map_variance, (map_identity,)
)
GENERALIZED = LossFamily(
    compute_generalized_losses, compute_generalized_terms, map_scale, (map_identity, map_identity)
)
_FLOAT32_RANGE = (1e-30, 1e30)  # A Python `var` or `scale` outside it is used in float64.


def hyperbolic_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    xi: Tensor | float,
    *,
    weight: Tensor | None = None,
    dim: int | Sequence[int] | None = None,
    full: bool = False,
    eps: float = 0.0,
    reduction: str = "mean",
) -> Tensor:
    """−ln p(target) under a hyperbolic distribution with mean ``input`` and variance ``var``.

    At ξ = 0 it is ``gaussian_nll_loss``, ½·(ln var + (input − target)²/var). At ξ = 1 it is the
    Laplace loss, which grows as √(2/var)·|input − target|.

    Args:
        input: the prediction, real or complex. A complex number is one point in two dimensions.
        target: the observation; it broadcasts with the input.
        var: the true variance of each real component. It broadcasts with the input, but with
            exactly one axis fewer it has one value for each row.
        xi: the shape, in [0, 1]. It broadcasts with the points: the input less the axes in ``dim``.
        weight: multiplies the points' losses, and broadcasts with them. A zero masks its point,
            even if the target is NaN. "mean" divides by the sum of the broadcast weight.
        dim: axes whose elements form one point, with one latent variance. They are summed out.
        full: include the constant ½·ln 2π per real component. Terms in ξ are always included.
        eps: a lower bound on ``var``, ignored by gradients. By default there is none.
        reduction: "mean" or "sum" over the points, or "none".

    >>> residual = torch.tensor([0.0, 1.0, 10.0])
    >>> hyperbolic_nll_loss(residual, torch.zeros(3), 1.0, 0.0, reduction="none")
    tensor([ 0.0000,  0.5000, 50.0000])
    >>> hyperbolic_nll_loss(residual, torch.zeros(3), 1.0, 0.5, reduction="none")
    tensor([-0.1047,  0.5825, 18.5409])
    """
    var = _clamp_variance(var, eps) if eps else var
    shape = {"xi": validate_xi(xi)}
    return _compute_nll(HYPERBOLIC, input, target, "var", var, shape, weight, dim, full, reduction)


def generalized_hyperbolic_nll_loss(
    input: Tensor,
    target: Tensor,
    scale: Tensor | float,
    xi: Tensor | float,
    lam: Tensor | float,
    *,
    weight: Tensor | None = None,
    dim: int | Sequence[int] | None = None,
    full: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """−ln p(target) under a symmetric generalised hyperbolic distribution with center ``input``.

    At ξ = 0 it is Gaussian with the standard deviation ``scale``. At ξ = 1 and λ < 0 it is
    Student's t with that scale and −2λ degrees of freedom, so λ = −½ is Cauchy's.

    Args:
        scale: the square root of the latent variance at the mode of its logarithm. Unlike a
            variance it is finite for every shape. It broadcasts as ``var`` does.
        lam: the index λ, any real number. It broadcasts with the points, as ``xi`` does.

    The other arguments are those of ``hyperbolic_nll_loss``.

    >>> residual = torch.tensor([0.0, 1.0, 1000.0])
    >>> generalized_hyperbolic_nll_loss(
    ...     residual, torch.zeros(3), 1.0, 1.0, -0.5, full=True, reduction="none"
    ... )
    tensor([ 1.1447,  1.8379, 14.9602])
    """
    if isinstance(lam, float) and not math.isfinite(lam):
        raise build_parameter_error("lam", lam, "finite")
    shape = {"xi": validate_xi(xi), "lam": lam}
    return _compute_nll(
        GENERALIZED, input, target, "scale", scale, shape, weight, dim, full, reduction
    )


def validate_xi(xi: Any) -> Tensor | float:
    """Return ``xi`` as a number or a tensor, after checking that it lies in [0, 1]."""
    if isinstance(xi, float | int):
        if not 0 <= xi <= 1:
            raise build_parameter_error("xi", xi, "in [0, 1]")
        return xi
    xi = xi if isinstance(xi, Tensor) else torch.as_tensor(xi, dtype=torch.float64, device="cpu")
    return xi if xi.is_complex() else arguments.validate_range("xi", xi, 0, 1)


def _compute_nll(
    family: LossFamily,
    input: Tensor,
    target: Tensor,
    name: str,
    spread: Any,
    shape: dict[str, Any],
    weight: Tensor | None,
    *options: Any,
) -> Tensor:
    """Compute a loss whose variance or scale is ``spread``, the argument ``name``."""
    if is_number := isinstance(spread, float | int):
        if not 0 < spread < math.inf:
            raise build_parameter_error(name, spread, "positive and finite")
        spread, is_double = float(spread), not _FLOAT32_RANGE[0] < spread < _FLOAT32_RANGE[1]
    else:
        is_double = not isinstance(spread, Tensor) or spread.dtype == torch.float64
    keeps_double = isinstance(spread, Tensor)
    # In half precision, squares overflow at 256; so, as under autocast, work in float32.
    operands = arguments.prepare_operands(
        input, target, torch.float64 if is_double else torch.float32
    )
    if not is_number:
        spread = arguments.convert_to_real(name, spread, operands[0])
        spread = arguments.align_with_rows(name, spread, operands[0].shape)
        arguments.validate_shape(name, spread, operands[0].shape)
    loss = compute_point_loss(family, *operands, spread, shape, weight, *options)
    # An invalid `spread` makes the loss NaN, so a finite loss needs no pass over it.
    if (
        not is_number
        and is_on_host(loss)
        and math.isnan((loss.sum() if loss.ndim else loss).item())
    ):
        _validate_spread(name, spread)
    return (
        arguments.cast_to_input_dtype(loss, input, target)
        if is_double and not keeps_double
        else loss
    )


def _validate_spread(name: str, spread: Tensor) -> None:
    if (is_invalid := spread.detach() <= 0).any():
        value = spread.detach()[is_invalid].min().item()
        raise InputError(f"{name}= must be positive, but contains {value}", parameters=(name,))


def _clamp_variance(var: Any, eps: float) -> Any:
    """Raise ``var`` to ``eps``, without a change to its gradient. A negative ``var`` is kept."""
    if isinstance(var, float | int):
        return eps if 0 <= var < eps else var
    var = var if isinstance(var, Tensor) else torch.tensor(var, dtype=torch.float64, device="cpu")
    var = var.to(torch.promote_types(var.dtype, torch.float32))
    return torch.where((var >= 0) & (var < eps), var - var.detach() + eps, var)
