"""``log_kve`` as a custom operator, for tracing. Imported on first use: it loads the compiler."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .dispatch import evaluate_partials
from .quadrature import Partial


def evaluate_as_custom_op(order: Tensor | float, x: Tensor, partials: Sequence[Partial]) -> Tensor:
    """Evaluate the partials as one graph node, since the control flow depends on the values."""
    order_counts, x_counts = (list(counts) for counts in zip(*partials, strict=True))
    if isinstance(order, Tensor):
        return _run_operator(order, 0.0, x, order_counts, x_counts)
    return _run_operator(None, order, x, order_counts, x_counts)


@torch.library.custom_op("torchhyp::log_kve", mutates_args=())
def _run_operator(
    order: Tensor | None,
    scalar_order: float,
    x: Tensor,
    order_counts: list[int],
    x_counts: list[int],
) -> Tensor:
    partials = tuple(zip(order_counts, x_counts, strict=True))
    return evaluate_partials(scalar_order if order is None else order, x, partials).contiguous()


@_run_operator.register_fake
def _allocate_fake_output(
    _order: Any, _scalar: Any, x: Tensor, counts: list[int], _: Any
) -> Tensor:
    return x.new_empty(len(counts), *x.shape)
