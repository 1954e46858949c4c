"""Draws of the latent variance, with pathwise gradients, and of the normal noise it scales."""

from typing import Any

import torch
from torch import Tensor

from ..special.tracing import needs_grad
from .mixing import MAX_EXPONENT, MixingDistribution
from .rejection import draw_log_mixing
from .tails import compute_log_outer_tail


def sample_log_mixing(mixing: MixingDistribution, shape: torch.Size) -> Tensor:
    """Independent draws of ln w. The parameters must broadcast to the shape."""
    draws = draw_log_mixing(mixing, shape)
    return _ImplicitReparameterization.apply(draws, *mixing) if needs_grad(*mixing) else draws


def sample_local_scale(mixing: MixingDistribution, shape: torch.Size) -> Tensor:
    """Independent draws of √w, kept finite."""
    return sample_log_mixing(mixing, shape).mul_(0.5).clamp_(max=MAX_EXPONENT).exp_()


class _ImplicitReparameterization(torch.autograd.Function):
    """Implicit reparameterization: at a fixed quantile F, du = −dF/p(u)."""

    @staticmethod
    def forward(draws: Tensor, *parameters: Tensor) -> Tensor:
        return draws.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        draws, *parameters = ctx.saved_tensors
        needs_gradients = ctx.needs_input_grad[1:]
        mixing = MixingDistribution(
            *(
                p.detach().requires_grad_(is_needed)
                for p, is_needed in zip(parameters, needs_gradients, strict=True)
            )
        )
        log_density = mixing.compute_log_kernel(draws) - mixing.compute_log_normalizer()
        with torch.enable_grad():
            log_tail, side = compute_log_outer_tail(mixing, draws)
        weight = grad * side * (log_tail - log_density).exp()
        grads = iter(torch.autograd.grad(log_tail, [p for p in mixing if p.requires_grad], weight))
        return None, *(next(grads) if is_needed else None for is_needed in needs_gradients)


def sample_standard_normal(like: Tensor) -> Tensor:
    """Draw by inversion, which beats ``torch.randn`` for large float64 CPU tensors."""
    if like.numel() < 2**9:
        return torch.randn_like(like)
    uniform = torch.rand_like(like)
    return uniform.mul_(2).sub_(1 - 2.0**-53).erfinv_().mul_(2**0.5)
