"""Evaluation of a loss for validated, real arguments.

In eager mode the cost is memory traffic or, for a small input, the operation count. So the eager
path is one autograd node, which computes the loss and its gradients together in closed form.
torch.compile, torch.func and second derivatives use the differentiable reference implementation.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..special.tracing import has_tangent, is_eager, is_on_host
from .arrays import Array, compute_norm, convert_number, sum_to_shape
from .chunks import evaluate_in_chunks, has_axis, select_chunk_axis
from .constraints import ScaleMap, ShapeMap, map_log_scale
from .interpolation import InterpolatedTerms
from .shape_table import MAX_TABLE_DOF

_NORM_OFFSET = 1e-18  # Far below rounding error, it gives a norm of 0 a finite gradient.
_MAX_NUMPY_SIZE = 2**16  # Up to this size, torch gains little from its threads.
_MIN_INTERPOLATED_SIZE = 2**11


class LossFamily(NamedTuple):
    """A density, and the maps from a loss's parameters to its scale and its shape.

    Attributes:
        compute_losses: Returns −ln p at unit scale from a point's norm, for autograd.
        compute_terms: Returns the same, then its slopes in the norm and the shape parameters.
        is_interpolable: Whether ``InterpolatedTerms`` applies, and saves time.
    """

    compute_losses: Callable[..., Tensor]
    compute_terms: Callable[..., list[Array]]
    scale_map: ScaleMap
    shape_maps: tuple[ShapeMap, ...]
    is_interpolable: bool = False


class LossConfig(NamedTuple):
    """The density, the grouping of elements into points, and the reduction over the points."""

    family: LossFamily
    axes: tuple[int, ...]  # Negative. They are summed within a point, and kept with size 1.
    dof: int
    reduction: str


def compute_loss(
    config: LossConfig,
    input: Tensor,
    target: Tensor | None,
    weight: Tensor | None,
    *parameters: Any,
) -> Tensor:
    """Return the weighted −ln p of ``input − target``, without the terms in 2π.

    ``target`` is None or has the input's shape. ``parameters`` are the scale's and then the
    shape's: Python floats, or tensors that broadcast to the input and to the points.
    """
    operands: tuple[Any, ...] = (input, target, weight, *parameters)
    has_weight_gradient = weight is not None and weight.requires_grad
    if not is_eager() or has_tangent(*operands) or has_weight_gradient or not input.numel():
        return _compute_reference_loss(config, *operands)
    return _ClosedFormLoss.apply(config, torch.is_grad_enabled(), *operands)


def _compute_reference_loss(
    config: LossConfig,
    input: Tensor,
    target: Tensor | None,
    weight: Tensor | None,
    *parameters: Any,
) -> Tensor:
    family, axes, dof, reduction = config
    residual = input if target is None else input - target
    scale, log_scale, *_ = family.scale_map(convert_number(parameters[0], residual))
    # The gradient in ln scale is finite even where that in the scale overflows.
    is_logarithmic = family.scale_map is map_log_scale
    scaled = residual * (-log_scale).exp() if is_logarithmic else residual / scale
    shape = [
        map_shape(p)[0] for map_shape, p in zip(family.shape_maps, parameters[1:], strict=True)
    ]
    norm = compute_norm(scaled, axes, _NORM_OFFSET) if axes else scaled
    losses = family.compute_losses(norm, shape, dof)
    losses = losses + _sum_within_points(log_scale, scaled, axes)
    losses = losses if weight is None else losses * weight
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


class _ClosedFormLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, config: LossConfig, is_grad_enabled: bool, *operands: Any) -> Tensor:
        _, _, needs_input, needs_target, _, *needs_parameters = ctx.needs_input_grad
        needs_gradients = [needs_input or needs_target, *needs_parameters]
        if not is_grad_enabled:
            needs_gradients = [False] * len(needs_gradients)
        loss, *gradients = _evaluate_operands(config, needs_gradients, operands)
        ctx.config, ctx.numbers = config, [v if type(v) is float else None for v in operands]
        ctx.save_for_backward(*[None if type(v) is float else v for v in operands], *gradients)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, needs_gradients = ctx.saved_tensors, ctx.needs_input_grad[2:]
        operands, gradients = saved[: len(ctx.numbers)], saved[len(ctx.numbers) :]
        if torch.is_grad_enabled():
            return None, None, *_differentiate_reference(ctx, operands, grad)
        if not _can_release_gradients(ctx.config, grad):
            gradients = [
                None if gradient is None else (grad * gradient).sum_to_size(operand.shape)
                for gradient, operand in zip(gradients, (operands[0], *operands[3:]), strict=True)
            ]
        target_gradient = -gradients[0] if needs_gradients[1] else None
        return None, None, gradients[0], target_gradient, None, *gradients[1:]


def _can_release_gradients(config: LossConfig, grad: Tensor) -> bool:
    """Return whether the saved gradients are the result, as in ``loss.backward()``."""
    return (
        config.reduction != "none"
        and not torch._C._autograd._get_current_graph_task_keep_graph()
        and is_on_host(grad)
        and torch._C._has_storage(grad)  # A batch of gradients has none.
        and grad.item() == 1
    )


def _differentiate_reference(ctx: Any, tensors: Sequence[Any], grad: Tensor) -> list[Tensor | None]:
    needs_gradients = ctx.needs_input_grad[2:]
    # With aliases, one operand that depends on another does not add to its partial derivative.
    operands = [n if t is None else t.view_as(t) for t, n in zip(tensors, ctx.numbers, strict=True)]
    loss = _compute_reference_loss(ctx.config, *operands)
    variables = [v for v, is_needed in zip(operands, needs_gradients, strict=True) if is_needed]
    gradients = iter(torch.autograd.grad(loss, variables, grad, create_graph=True))
    return [next(gradients) if is_needed else None for is_needed in needs_gradients]


def _evaluate_operands(
    config: LossConfig, needs_gradients: list[bool], operands: Sequence[Any]
) -> list[Any]:
    """Run ``_evaluate_block`` in NumPy for a small CPU input, and in chunks for a large one."""
    input, family = operands[0], config.family
    size, is_host_input = input.numel(), is_on_host(input)
    factor = config.dof / size if config.reduction == "mean" else 1.0
    is_small = is_host_input and 1 < size <= _MAX_NUMPY_SIZE and config.dof <= MAX_TABLE_DOF
    element_size = 0 if is_small else _estimate_element_size(config, operands)
    axis = None if is_small else select_chunk_axis(input, config.axes, element_size)
    if (
        family.is_interpolable
        and is_host_input
        and input.dtype == torch.float32
        and size >= _MIN_INTERPOLATED_SIZE
        and not any(has_axis(values, axis) for values in operands[4:])
    ):
        compute_terms = InterpolatedTerms(family.compute_terms, size // config.dof)
        config = config._replace(family=family._replace(compute_terms=compute_terms))
    evaluate_block = functools.partial(_evaluate_block, config, needs_gradients, factor)
    if not is_small:
        return evaluate_in_chunks(evaluate_block, operands, axis, element_size)
    with np.errstate(all="ignore"):
        results = evaluate_block(
            *[v.numpy(force=True) if isinstance(v, Tensor) else v for v in operands]
        )
    return [None if v is None else torch.from_numpy(np.asarray(v)) for v in results]


def _estimate_element_size(config: LossConfig, operands: Sequence[Any]) -> int:
    """Return the size of an element's temporaries, which is larger if it needs a table lookup."""
    input, _, _, _, xi, *lam = operands
    has_pointwise_xi = isinstance(xi, Tensor) and xi.numel() * config.dof == input.numel()
    return 6 if lam or has_pointwise_xi else 2


def _evaluate_block(
    config: LossConfig,
    needs_gradients: list[bool],
    factor: float,
    input: Array,
    target: Array,
    weight: Array,
    *parameters: Any,
) -> list[Array]:
    """Return the loss times ``factor``, then its gradients in the residual and the parameters.

    A gradient that is not needed is None. Without a reduction, none is summed over the points.
    """
    family, axes, dof, reduction = config
    scale, log_scale, scale_divisor, scale_factor = family.scale_map(
        convert_number(parameters[0], input)
    )
    shape, map_slopes = zip(
        *[map_shape(p) for map_shape, p in zip(family.shape_maps, parameters[1:], strict=True)],
        strict=True,
    )
    if target is None:
        scaled = input / scale
    else:
        scaled = input - target
        scaled /= scale
    norm = compute_norm(scaled, axes) if axes else scaled
    losses, *slopes = family.compute_terms(norm, shape, dof, any(needs_gradients))
    losses += _sum_within_points(log_scale, scaled, axes)
    if weight is not None:
        for values in (losses, *slopes):
            values *= weight
    loss = losses if reduction == "none" else sum_to_shape(losses, ()) * factor
    gradients: list[Array] = [None] * len(needs_gradients)
    if not slopes:
        return [loss, *gradients]

    def reduce_gradient(values: Array, parameter: Array) -> Array:
        return values if reduction == "none" else sum_to_shape(values, parameter.shape)

    for index, map_slope in enumerate(map_slopes, 1):
        if needs_gradients[index + 1]:
            gradient = reduce_gradient(slopes[index], parameters[index])
            gradient *= factor if map_slope is None else factor * map_slope
            gradients[index + 1] = gradient
    scaled_slope = slopes[0]
    scaled_slope *= factor
    scaled_slope = scaled / (norm + _NORM_OFFSET) * scaled_slope if axes else scaled_slope
    if needs_gradients[1]:
        scaled *= scaled_slope
        scaled -= factor if weight is None else factor * weight
        gradient = reduce_gradient(scaled, scale)
        gradient *= -scale_factor
        gradient /= scale_divisor
        gradients[1] = gradient
    if needs_gradients[0]:
        scaled_slope /= scale
        gradients[0] = scaled_slope
    return [loss, *gradients]


def _sum_within_points(log_scale: Array, scaled: Array, axes: tuple[int, ...]) -> Array:
    """Sum ``log_scale`` over the elements of each point of ``scaled``, without broadcasting it."""
    if not axes:
        return log_scale
    own_axes = tuple(a for a in axes if log_scale.ndim >= -a and log_scale.shape[a] != 1)
    repeat_count = math.prod([scaled.shape[axis] for axis in axes if axis not in own_axes])
    return repeat_count * (log_scale.sum(own_axes, keepdims=True) if own_axes else log_scale)
