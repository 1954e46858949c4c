"""The hyperbolic loss of a point as a function of its norm, in units of the standard deviation.

With the coefficients of ``compute_hyperbolic_shape``, the loss exceeds its minimum by the log drop
D that solves curvature·D² + 2·base·D = norm². The root, curvature·D + base, gives its slopes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..likelihoods import compute_hyperbolic_shape
from .arrays import Array, compute_hypot, convert_number, get_namespace
from .shape_table import compute_shape_and_slopes, get_constant_shape

# Of the Laplace cusp under autograd. A norm, which is offset from 0, must fall well within it.
_CUSP_WIDTH = 1e-15


def compute_hyperbolic_losses(norm: Tensor, shape: Sequence[Tensor | float], dof: int) -> Tensor:
    """Return the loss of each point, differentiable to any order. ``shape`` is ``[xi]``."""
    (xi,) = shape
    xi = xi.double() if isinstance(xi, Tensor) else norm.new_full((), xi, dtype=torch.float64)
    base, curvature, log_peak_ratio = compute_hyperbolic_shape(xi.square(), dof)
    # base + curvature is 1/gain. This form of √curvature has a finite gradient at ξ = 0.
    root_curvature = xi * (base + curvature).sqrt()
    base, root_curvature = (base + _CUSP_WIDTH).to(norm.dtype), root_curvature.to(norm.dtype)
    log_drop = norm * (norm / (base + compute_hypot(base, norm, root_curvature)))
    return log_drop - log_peak_ratio.to(norm.dtype)


def compute_hyperbolic_terms(
    norm: Array, shape: Sequence[Array | float], dof: int, needs_slopes: bool
) -> list[Array]:
    """Return the loss of each point and, if requested, its slopes in ``norm`` and a tensor ξ."""
    (xi,) = shape
    if type(xi) is float:
        base, log_peak_ratio, root_curvature, *xi_slopes = get_constant_shape(xi, dof)
        base = convert_number(base, norm)
    else:
        base, log_peak_ratio, root_curvature, *xi_slopes = compute_shape_and_slopes(xi, dof)
    # Each new temporary costs about as much as three operations in place.
    xp, root = get_namespace(norm), compute_hypot(base, norm, root_curvature)
    log_drop = root + base
    xp.divide(norm, log_drop, out=log_drop)
    log_drop *= norm
    terms = [log_drop, root] if needs_slopes else [log_drop]
    if needs_slopes and xi_slopes:
        base_slope, curvature_slope, peak_slope = xi_slopes
        xi_slope = log_drop * curvature_slope
        xi_slope += base_slope
        xi_slope /= root
        xi_slope *= log_drop
        xi_slope += peak_slope
        terms.append(xi_slope)
    if needs_slopes:
        xp.divide(norm, root, out=root)  # The slope in the norm.
    log_drop -= log_peak_ratio
    return terms
