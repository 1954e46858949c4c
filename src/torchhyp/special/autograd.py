"""Derivative rules of ``log_kve`` for reverse mode, forward mode and ``vmap``."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .dispatch import evaluate_partials
from .quadrature import Partial
from .tracing import is_constant

_MAX_DERIVATIVE_ORDER = 3


def compute_partials(order: Tensor | float, x: Tensor, partials: Sequence[Partial]) -> Tensor:
    """Compute ``log_kve_partials``, recording derivative rules where they are needed."""
    if max(map(sum, partials)) > _MAX_DERIVATIVE_ORDER:
        raise NotImplementedError(f"log_kve has derivatives up to order {_MAX_DERIVATIVE_ORDER}")
    if is_constant(order, x):
        # Avoids the overhead of `apply`.
        return _LogKveFunction.forward(order, x, _PartialsRequest(partials))
    return _LogKveFunction.apply(order, x, _PartialsRequest(partials))


class _PartialsRequest:
    """Wraps the requested partials so that torch.func does not flatten them as a pytree."""

    def __init__(self, partials: Sequence[Partial]) -> None:
        self.partials = tuple(partials)


class _LogKveFunction(torch.autograd.Function):
    """Partial derivatives of ``log_kve``; its derivatives are partials of the next order."""

    @staticmethod
    def forward(order: Tensor | float, x: Tensor, request: _PartialsRequest) -> Tensor:
        if type(x) is Tensor and not x.is_meta:
            return evaluate_partials(order, x, request.partials)
        # Fake and meta tensors have no values to branch on.
        from .custom_op import evaluate_as_custom_op

        return evaluate_as_custom_op(order, x, request.partials)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        order, x, request = inputs
        ctx.partials = request.partials
        ctx.scalar_order = None if isinstance(order, Tensor) else order
        tensors = (order if ctx.scalar_order is None else None, x)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return None, None, None
        slopes = _compute_next_partials(ctx, *ctx.saved_tensors, *ctx.needs_input_grad[:2])
        return *(None if slope is None else (grad * slope).sum(0) for slope in slopes), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        # torch disables forward mode here, which would make jacfwd(jacfwd(f)) zero.
        with forward_ad._set_fwd_grad_enabled(True):
            order, x = ctx.saved_tensors
            order = None if order is None else forward_ad.unpack_dual(order, level=0).primal
            x = forward_ad.unpack_dual(x, level=0).primal
            slopes = _compute_next_partials(
                ctx, order, x, tangents[0] is not None, tangents[1] is not None
            )
            terms = [
                slope * tangent
                for slope, tangent in zip(slopes, tangents, strict=False)
                if slope is not None
            ]
            return sum(terms[1:], terms[0]).to(x.dtype)

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[Any, ...], order: Any, x: Tensor, request: _PartialsRequest
    ) -> tuple[Tensor, int]:
        order_dim, x_dim, _ = in_dims
        x = x.expand(info.batch_size, *x.shape) if x_dim is None else x.movedim(x_dim, 0)
        if order_dim is not None:
            order = order.movedim(order_dim, 0)
            order = order[(slice(None), *[None] * (x.ndim - order.ndim))]
        return _LogKveFunction.apply(order, x, request), 1


def _compute_next_partials(
    ctx: Any, order: Tensor | None, x: Tensor, needs_order: bool, needs_x: bool
) -> list[Tensor | None]:
    """Return the outputs' derivatives in ``order`` and in ``x``; None where not requested."""
    groups = [
        [(i + 1, j) for i, j in ctx.partials] if needs_order else [],
        [(i, j + 1) for i, j in ctx.partials] if needs_x else [],
    ]
    stacked = compute_partials(
        ctx.scalar_order if order is None else order, x, groups[0] + groups[1]
    )
    return [
        block if len(block) else None for block in stacked.split([len(group) for group in groups])
    ]
