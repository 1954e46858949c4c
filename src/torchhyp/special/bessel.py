"""The logarithm of the modified Bessel function K: entry points and type promotion."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors import build_parameter_error
from .autograd import compute_partials
from .quadrature import Partial

_PYTHON_TYPES = (float, int, list, tuple)  # These do not affect the result's dtype.


def log_kve(order: Tensor | float, x: Tensor | float) -> Tensor:
    """ln(K_order(x)·eˣ), where K is the modified Bessel function of the second kind.

    The order is any real number. The arguments broadcast, and both are differentiable three
    times, in reverse and in forward mode. The result is finite for every finite x > 0; it is +∞
    at x = 0, −∞ at x = ∞ and NaN for x < 0. Subtract x to get ln K.

    >>> x = torch.tensor([1e-30, 2.0, 1e20], dtype=torch.float64)
    >>> log_kve(1.5, x)
    tensor([103.8421,   0.2847, -22.8001], dtype=torch.float64)
    >>> torch.func.grad(log_kve)(torch.tensor(1.5), torch.tensor(2.0))
    tensor(0.5979)
    """
    order, x, dtype = _promote_operands(order, x)
    result = log_kve_partials(order, x, ((0, 0),)).squeeze(0)
    return result if result.dtype == dtype else result.to(dtype)


def log_kve_partials(order: Tensor | float, x: Tensor, partials: Sequence[Partial]) -> Tensor:
    """Return several partial derivatives of ``log_kve`` in one pass, ``[partial, *x.shape]``.

    The partial (i, j) is ∂ⁱ⁺ʲ/∂orderⁱ∂xʲ. ``order`` must broadcast to ``x``.
    """
    if torch.compiler.is_compiling():
        from .compiled import compute_traced_partials  # Loads the compiler.

        return compute_traced_partials(order, x, partials)
    return compute_partials(order, x, partials)


def _promote_operands(order: Any, x: Any) -> tuple[Tensor | float, Tensor, torch.dtype]:
    """Return the operands, with ``x`` broadcast, and the result's dtype by torch's promotion.

    Neither operand is rounded to that dtype, in which 1e-100 may be 0.
    """
    if isinstance(x, Tensor) and x.is_floating_point() and _is_promoted(order, x):
        return order if isinstance(order, Tensor) else float(order), x, x.dtype
    arrays = [v for v in (order, x) if not isinstance(v, _PYTHON_TYPES)]
    arrays = [v if isinstance(v, Tensor) else torch.as_tensor(v, device="cpu") for v in arrays]
    # Unlike torch.result_type, arithmetic can be traced. Only the rank of an operand matters.
    probes = [v.new_zeros((1,) * min(v.ndim, 1), device="cpu") for v in arrays]
    dtype = (sum(probes, torch.zeros((), dtype=torch.bool, device="cpu")) * 1.0).dtype
    if dtype.is_complex:
        raise build_parameter_error("dtype", dtype, "real, for both order and x")
    device = next((v.device for v in arrays if not v.is_cpu), arrays[0].device if arrays else None)
    keeps_dtype = isinstance(x, Tensor) and x.dtype == dtype
    x = torch.as_tensor(x, dtype=dtype if keeps_dtype else torch.float64, device=device)
    if isinstance(order, float | int):
        return float(order), x, dtype
    if not isinstance(order, Tensor):
        order = torch.as_tensor(order, dtype=torch.float64, device=device)
    return order.to(x.device), x + torch.zeros_like(order, dtype=x.dtype, device=x.device), dtype


def _is_promoted(order: Any, x: Tensor) -> bool:
    """Return whether broadcasting and promotion with ``order`` would leave ``x`` unchanged."""
    if isinstance(order, Tensor):
        return order.ndim == 0 and x.dtype == order.dtype and x.device == order.device
    return isinstance(order, float | int)
