"""Batches of one-dimensional integrals, by adaptive bisection with Clenshaw–Curtis panels.

The panels are selected without gradients; the sum over them is differentiable.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..numerics.piecewise import compute_lobatto_nodes
from ..special.tracing import has_tangent, needs_grad
from .base import infer_tensor_options

_INTERVAL_COUNT = 32
_TOLERANCE = 1e-9  # Of the half-size rule; the full rule's error is about its square.
_MAX_BISECTIONS = 40


class _Panels(NamedTuple):
    """Intervals of integration, each with the row of its integral."""

    row: Tensor
    low: Tensor
    width: Tensor

    def evaluate_function[T](self, function: Callable[..., T], *parameters: Tensor) -> T:
        """Evaluate at the nodes, ``[node, panel]``."""
        nodes = compute_lobatto_nodes(_INTERVAL_COUNT + 1, self.low.device)[:, None]
        points = torch.addcmul(self.low, nodes, self.width)
        return function(points, *(value[self.row] for value in parameters))

    def sum_areas(self, values: Tensor, row_count: int) -> Tensor:
        weights = values.new_tensor(_compute_clenshaw_curtis_weights()[0])
        return values.new_zeros(row_count).index_add(0, self.row, weights @ values * self.width)

    def exponentiate_values(self, log_values: Tensor, log_maximum: Tensor) -> Tensor:
        return (log_values - log_maximum[self.row]).clamp(max=50).exp()


def apply_elementwise(
    function: Callable[..., Tensor], *arguments: Tensor, chunk_size: int = 2**11
) -> Tensor:
    """Broadcast ``arguments`` and apply ``function`` to flat chunks, to bound memory."""
    # Parameters given as numbers are on the CPU.
    device = infer_tensor_options(*arguments)["device"]
    tensors = torch.broadcast_tensors(*(argument.to(device) for argument in arguments))
    if tensors[0].numel() == 0:
        return torch.empty_like(tensors[0])
    chunk_size = chunk_size if tensors[0].is_cpu else 64 * chunk_size
    chunks = zip(*(tensor.reshape(-1).split(chunk_size) for tensor in tensors), strict=True)
    return torch.cat([function(*chunk) for chunk in chunks]).view(tensors[0].shape)


def integrate_log_space(log_f: Callable[..., Tensor], edges: Tensor, *parameters: Tensor) -> Tensor:
    """Return ln ∫ exp(log_f(u, *parameters)) du per row of ``edges``."""
    accepted, total, log_maximum = _select_panels(log_f, edges, *parameters)
    if needs_grad(*parameters) or has_tangent(*parameters):
        panels = _Panels(*map(torch.cat, zip(*accepted, strict=True)))
        values = panels.exponentiate_values(
            panels.evaluate_function(log_f, *parameters), log_maximum
        )
        total = panels.sum_areas(values, len(edges))
    return total.log() + log_maximum


def compute_expectation(
    function: Callable[..., tuple[Tensor, Tensor]], edges: Tensor, *parameters: Tensor
) -> Tensor:
    """Return the mean of a statistic per row of ``edges``.

    ``function(u, *parameters)`` returns an unnormalised log density, and the statistic.
    """
    accepted, _, log_maximum = _select_panels(lambda *v: function(*v)[0], edges, *parameters)
    panels = _Panels(*map(torch.cat, zip(*accepted, strict=True)))
    log_density, statistic = panels.evaluate_function(function, *parameters)
    density = panels.exponentiate_values(log_density, log_maximum)
    return panels.sum_areas(density * statistic, len(edges)) / panels.sum_areas(density, len(edges))


@torch.no_grad()
def _select_panels(
    log_f: Callable[..., Tensor], edges: Tensor, *parameters: Tensor
) -> tuple[list[_Panels], Tensor, Tensor]:
    """Return the panels, the integrals divided by exp(log_maximum), and that log maximum."""
    weights = edges.new_tensor(_compute_clenshaw_curtis_weights())
    constants = [value.detach() for value in parameters]
    log_maximum = log_f(edges.T, *constants).amax(0).clamp(min=-torch.finfo(edges.dtype).max)
    # A logarithm of size L has an error of L·ε, which no halving removes.
    tolerance = _TOLERANCE + 1e-14 * log_maximum.abs()
    row = torch.arange(len(edges), device=edges.device).repeat_interleave(edges.shape[1] - 1)
    low, width = edges[:, :-1].flatten(), edges.diff().flatten()
    total, accepted = torch.zeros_like(log_maximum), []
    for bisection_count in range(_MAX_BISECTIONS + 1):
        panels = _Panels(row, low, width)
        values = panels.exponentiate_values(
            panels.evaluate_function(log_f, *constants), log_maximum
        )
        full, half = weights @ values * width
        max_error = (tolerance * total.index_add(0, row, full))[row]
        needs_split = ((full - half).abs() > max_error) & (bisection_count < _MAX_BISECTIONS)
        total.index_add_(0, row, full.masked_fill(needs_split, 0))
        if not needs_split.any():
            accepted.append(panels)
            break
        kept_index = (~needs_split).nonzero()[:, 0]
        accepted.append(_Panels(*(value[kept_index] for value in panels)))
        row, low, width = row[needs_split].repeat(2), low[needs_split], width[needs_split] / 2
        low, width = torch.cat([low, low + width]), width.repeat(2)
    return accepted, total, log_maximum


@functools.cache
def _compute_clenshaw_curtis_weights() -> list[list[float]]:
    """Return the weights of the full and half-size rules on [0, 1].

    The nodes include the endpoints, so a discontinuity next to an endpoint is detected.
    """

    def compute_weight(k: int, n: int) -> float:
        cosines = sum(
            (1 if 2 * j == n else 2) * math.cos(2 * math.pi * j * k / n) / (4 * j * j - 1)
            for j in range(1, n // 2 + 1)
        )
        return (1 - cosines) / (2 * n if k in (0, n) else n)

    n = _INTERVAL_COUNT
    full = [compute_weight(k, n) for k in range(n + 1)]
    half = [0.0 if k % 2 else compute_weight(k // 2, n // 2) for k in range(n + 1)]
    return [full, half]
