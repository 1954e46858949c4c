"""Cached shape coefficients and their derivatives, so that training calls no Bessel function.

The cells are uniform in √(1 − ξ), which weakens the logarithmic singularity at ξ = 1.
"""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from ..likelihoods import compute_hyperbolic_shape
from ..numerics import piecewise
from ..special.tracing import is_on_host
from .arrays import Array, get_namespace, load_table, split_position

MAX_TABLE_DOF = 64  # Above this, the cells are too wide near ξ = 0.
_FLOAT32_LAYOUT, _FLOAT64_LAYOUT = (2**13, 2), (2**11, 6)  # The numbers of cells and of terms.


@functools.lru_cache(maxsize=256)
def get_constant_shape(xi: float, dof: int) -> tuple[float, float, float]:
    """Return ``base``, ``log_peak_ratio`` and √``curvature`` for a Python number ``xi``."""
    with _disable_current_modes():
        xi_squared = torch.tensor(xi**2, dtype=torch.float64, device="cpu")
        base, curvature, log_peak_ratio = map(float, compute_hyperbolic_shape(xi_squared, dof))
    return base, log_peak_ratio, curvature**0.5


def compute_shape_and_slopes(xi: Array, dof: int) -> Array:
    """Stack the outputs of ``get_constant_shape``, and three coefficients of the slope in ξ.

    For the log drop D, that slope is (first + second·D)·D/root + third.
    """
    if isinstance(xi, Tensor) and dof <= MAX_TABLE_DOF and xi.numel() < 2**10 and is_on_host(xi):
        with np.errstate(all="ignore"):
            return torch.from_numpy(compute_shape_and_slopes(xi.numpy(force=True), dof))
    if dof > MAX_TABLE_DOF:
        outputs = _compute_outputs(xi.double(), dof).to(xi.dtype)
    else:
        table = load_table(_build_table, xi, dof)
        position = get_namespace(xi).sqrt(1 - xi)
        position *= table.shape[-1] - 1
        cell_index, offset = split_position(position, table.shape[-1])
        coefficients = piecewise.gather_coefficients(table, cell_index)
        outputs = piecewise.evaluate_polynomials(coefficients, offset, inplace=True)
    divided_outputs = outputs[2:]
    divided_outputs *= xi
    return outputs


def _compute_outputs(xi: Tensor, dof: int) -> Tensor:
    """Stack the six outputs, the last four divided by ξ to keep their relative accuracy."""
    # The hooks hide this graph from any activation checkpointing around the loss.
    identity_hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)
    with torch.inference_mode(False), torch.enable_grad(), identity_hooks:
        xi_squared = xi.detach().clone().square_().requires_grad_()
        base, curvature, log_peak_ratio = shape = compute_hyperbolic_shape(xi_squared, dof)
        slopes = [
            torch.autograd.grad(factor * value.sum(), xi_squared, retain_graph=True)[0]
            for factor, value in zip((-2, -1, -2), shape, strict=True)
        ]
    return torch.stack([base, log_peak_ratio, (base + curvature).sqrt(), *slopes]).detach()


def _build_table(is_double: bool, dof: int) -> Tensor:
    """Return the coefficients ``[term, output, cell]``. The last cell contains only ξ = 0."""
    cell_count, term_count = _FLOAT64_LAYOUT if is_double else _FLOAT32_LAYOUT
    cells = torch.arange(cell_count + 1, dtype=torch.float64, device="cpu")
    nodes = piecewise.compute_lobatto_nodes(term_count, "cpu")
    xi = 1 - ((cells[:, None] + nodes) / cell_count).clamp(max=1).square()
    # A cell's first node is its constant term, so the table is exact at ξ = 0 and ξ = 1.
    return piecewise.fit_polynomials(nodes, _compute_outputs(xi, dof)).permute(2, 0, 1)
