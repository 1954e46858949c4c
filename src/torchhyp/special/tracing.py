"""Queries on the autograd and compiler state, and a cache for constant scalar arguments."""

import functools
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad


def is_eager() -> bool:
    """Return False under torch.compile and torch.func, where code cannot branch on values."""
    return not (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active())


def is_on_host(tensor: Tensor) -> bool:
    """Return whether Python can read ``tensor`` with no synchronisation and no tracer active."""
    return (
        is_eager()
        and tensor.is_cpu
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and not torch._C._len_torch_dispatch_stack()
    )


def has_tangent(*values: object) -> bool:
    """Return whether any of ``values`` is a dual tensor of forward-mode autograd."""
    return forward_ad._current_level >= 0 and any(
        isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None
        for value in values
    )


def needs_grad(*values: object) -> bool:
    """Return whether reverse-mode autograd would record an operation on ``values``."""
    return torch.is_grad_enabled() and any(
        isinstance(value, Tensor) and value.requires_grad for value in values
    )


def is_constant(*values: object) -> bool:
    """Return whether no autograd mode, function transform or compiler tracks ``values``."""
    return is_eager() and not needs_grad(*values) and not has_tangent(*values)


def has_no_zero(values: Tensor) -> bool:
    """Return True if ``values`` has no zero and the check is cheap: eager mode on a CPU."""
    if not (is_eager() and values.is_cpu):
        return False
    return bool(values if values.ndim == 0 else values.all())


def memoize_scalar_calls[Function: Callable[..., Any]](function: Function) -> Function:
    """Memoize ``function`` for calls whose arguments are ints or constant float64 CPU scalars.

    For a small input, recomputing such constants dominates the cost of a distribution's methods.
    The cache key is the argument values. Callers must not modify a result in place.
    """

    @functools.lru_cache(maxsize=256)
    def call_with_numbers(*numbers: float) -> Any:
        create_scalar = functools.partial(torch.scalar_tensor, dtype=torch.float64, device="cpu")
        # Inference tensors cannot be saved for a later backward pass.
        with torch.inference_mode(False):
            return function(*(create_scalar(n) if isinstance(n, float) else n for n in numbers))

    @functools.wraps(function)
    def call_with_cache(*values: Any) -> Any:
        if is_eager() and all(map(_is_cacheable_scalar, values)) and is_constant(*values):
            return call_with_numbers(*[v if isinstance(v, int) else v.item() for v in values])
        return function(*values)

    return cast(Function, call_with_cache)


def _is_cacheable_scalar(value: object) -> bool:
    if type(value) is Tensor:
        return value.ndim == 0 and value.is_cpu and value.dtype == torch.float64
    return isinstance(value, int)
