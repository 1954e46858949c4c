"""The steps that all losses share: grouping elements into points, weights, masks and reduction."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors import build_parameter_error, validate_choice
from ..likelihoods import LOG_2PI
from .arguments import align_with_points, normalize_axes, validate_range
from .kernel import LossConfig, LossFamily, compute_loss


def compute_point_loss(
    family: LossFamily,
    input: Tensor,
    target: Tensor | None,
    scale_parameter: Tensor | float,
    shape_parameters: dict[str, Any],
    weight: Tensor | None,
    dim: int | Sequence[int] | None,
    full: bool,
    reduction: str,
) -> Tensor:
    """Compute a loss from the results of ``prepare_operands``.

    ``scale_parameter`` broadcasts to the input and has its precision. The other arguments are as
    the user gave them.
    """
    validate_choice(reduction, "reduction", ("mean", "sum", "none"))
    axes = normalize_axes(dim, input.ndim)
    dof = math.prod([input.shape[axis] for axis in axes])
    if dof == 0:
        raise build_parameter_error("dim", dim, f"non-empty axes of shape {tuple(input.shape)}")
    parameters = [scale_parameter]
    for name, values in shape_parameters.items():
        is_number = isinstance(values, float | int)
        parameters.append(
            float(values) if is_number else align_with_points(name, values, input, axes)
        )
    if weight is not None:
        weight = validate_range(
            "weight", align_with_points("weight", weight, input, axes), 0, math.inf
        )
        input, target = input if target is None else input - target, None
        input, *parameters = _mask_points(weight, input, parameters)
        if reduction == "mean":
            weight = _normalize_weight(weight)
    if input.is_complex():
        # As a leading axis, the two components broadcast with every parameter.
        input = torch.view_as_real(input.resolve_conj()).movedim(-1, 0).contiguous()
        axes, dof = (*axes, -input.ndim), 2 * dof

    loss = compute_loss(
        LossConfig(family, axes, dof, reduction), input, target, weight, *parameters
    )
    if full:
        total_weight: Any = 1 if weight is None else weight
        if weight is not None and reduction != "none":
            total_weight = weight.mean()
        if reduction == "sum":
            total_weight = total_weight * (input.numel() // dof)
        loss = loss + dof / 2 * LOG_2PI * total_weight
    return loss.squeeze(axes) if axes and reduction == "none" else loss


def _mask_points(weight: Tensor, residual: Tensor, parameters: list[Any]) -> list[Any]:
    """Replace the operands of the points with zero ``weight``, so that no NaN enters a gradient."""
    is_used = weight != 0
    # The gradient in a zero weight is its point's loss, so keep any residual that has one.
    masked = [residual.where(is_used | residual.isfinite() if weight.requires_grad else is_used, 0)]
    for values in parameters:
        if isinstance(values, Tensor) and values.ndim > 0:
            shape = torch.broadcast_tensors(is_used, values)[0].shape
            is_kept = is_used.expand(shape).sum_to_size(values.shape) > 0
            if weight.requires_grad:
                is_kept = is_kept | (values.isfinite() & (values != 0))
            values = values.where(is_kept, 0.5)  # Valid for every parameter.
        masked.append(values)
    return masked


def _normalize_weight(weight: Tensor) -> Tensor:
    """Scale ``weight`` to a mean of 1, which broadcasting preserves. If all are 0, they stay 0."""
    mean = weight.mean()
    return weight / mean.masked_fill(mean == 0, 1)
