"""The tabulated kernel sum, through which the data of a bin enter its likelihood."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...kernels.constants import cache_constant
from ...spectra.summary import NODES_PER_OCTAVE, Summary, build_lattice
from ...tensors import iter_chunks
from .families import LikelihoodFamily

Kernel = Callable[[Tensor], Tensor]

# Lagrange interpolation through ten entries, two to an octave, has an error of about 1e-10.
_ENTRIES_PER_OCTAVE, _STENCIL_SIZE = 2, 10
ENTRY_SPACING = math.log(2) / _ENTRIES_PER_OCTAVE  # in u
_STENCIL_ORIGIN = _STENCIL_SIZE // 2 - 1  # the entry at which a stencil's interval starts
# Octaves tabulated beyond the data. Further out, the logarithm of the sum is a straight line.
_OCTAVES_BELOW, _OCTAVES_ABOVE = 48, 40
MAX_DISPLACEMENT = 2.5  # in u, for `KernelSum.evaluate_nearby`
_CACHED_OCTAVE_MULTIPLE = 32


class SummaryTensors(NamedTuple):
    """The fields of a `Summary` on which a likelihood depends."""

    weights: Tensor
    exponent: Tensor
    count: Tensor  # type: ignore[assignment]


class KernelSum:
    """ln Σᵢ kernel(rᵢ·e⁻ᵘ) for each bin, as a function of u ``[..., *batch, bin]``.

    A call costs the same for a hundred points or a hundred million, and is differentiable.

    Attributes:
        table: The values at uniform u, ``[element, entry]``.
    """

    def __init__(self, summary: Summary | SummaryTensors, kernel: Kernel) -> None:
        weights = summary.weights.flatten(0, -2)
        octaves, device = weights.shape[-1] // NODES_PER_OCTAVE, weights.device
        unused = -octaves % _CACHED_OCTAVE_MULTIPLE
        matrix = _build_kernel_matrix(kernel, octaves + unused, device)
        matrix = matrix[: weights.shape[-1], unused * _ENTRIES_PER_OCTAVE :]
        # The clamp keeps the logarithm finite for a spline cell without points.
        self.table = (weights @ matrix).clamp_(min=1e-200).log_()
        self._stencils = self.table.flatten().unfold(0, _STENCIL_SIZE, 1)
        self._interval_count = matrix.shape[-1] - _STENCIL_SIZE + 1
        depth = (octaves + _OCTAVES_BELOW) * _ENTRIES_PER_OCTAVE - _STENCIL_ORIGIN
        self._position_at_zero = torch.rsub(summary.exponent, depth, alpha=_ENTRIES_PER_OCTAVE)
        first_entries = torch.arange(0, self.table.numel(), matrix.shape[-1], device=device)
        self._first_entry = first_entries.view(summary.count.shape)

    def __call__(self, u: Tensor) -> Tensor:
        if u.requires_grad and torch.is_grad_enabled():
            return _TableLookup.apply(u, self)
        return self.compute_derivatives(u, 0)[0]

    def compute_entry_argument(self, entry: int) -> Tensor:
        """Return the u of one entry of `table`, ``[*batch, bin]``."""
        position = self._position_at_zero.to(self.table.dtype)
        return torch.rsub(position, (entry - _STENCIL_ORIGIN) * ENTRY_SPACING, alpha=ENTRY_SPACING)

    def compute_derivatives(self, u: Tensor, order: int) -> list[Tensor]:
        """The value and its first ``order`` derivatives."""
        position = torch.add(self._position_at_zero, u, alpha=1 / ENTRY_SPACING)
        chunks = list(iter_chunks(position.numel(), 8, position.device))
        if len(chunks) == 1:
            return self._interpolate_table(position, self._first_entry, order)
        flat, first_entry = position.flatten(), self._first_entry.expand_as(position).flatten()
        results = (self._interpolate_table(flat[part], first_entry[part], order) for part in chunks)
        return [torch.cat(terms).view(position.shape) for terms in zip(*results, strict=True)]

    def evaluate_nearby(self, u: Tensor, displacement: Tensor) -> Tensor:
        """Return the value at ``u + displacement[point, *u.shape]``, from the polynomial at `u`.

        The error is below 1e-7 at a displacement of 1, and about 1e-4 at `MAX_DISPLACEMENT`.
        """
        position = torch.add(self._position_at_zero, u, alpha=1 / ENTRY_SPACING)
        coefficients, offset, excess = self._gather_polynomials(position, self._first_entry, 0)
        offset = offset.add(displacement, alpha=1 / ENTRY_SPACING)
        constant, *middle_terms, value = coefficients
        for term in middle_terms[::-1]:
            value = term.addcmul(value, offset)
        return constant.addcmul(middle_terms[0], excess).addcmul(value, offset)

    def _interpolate_table(self, position: Tensor, first_entry: Tensor, order: int) -> list[Tensor]:
        coefficients, offset, excess = self._gather_polynomials(position, first_entry, order)
        # Estrin's scheme: adjacent terms first, then Horner's rule in the square.
        *lower_terms, result = coefficients[::2].addcmul(coefficients[1::2], offset)
        square = offset * offset
        for term in lower_terms[::-1]:
            result = term.addcmul(result, square)
        value, *slopes = result
        return [value.addcmul(coefficients[1, 0], excess), *slopes]

    def _gather_polynomials(
        self, position: Tensor, first_entry: Tensor, order: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return coefficients ``[power, derivative, ...]``, offsets, and extrapolated parts."""
        clamped = position.clamp(0, self._interval_count)
        interval = clamped.detach().long().clamp_(0, self._interval_count - 1)
        stencils = self._stencils.index_select(0, (interval + first_entry).flatten())
        coefficients = _build_coefficient_matrix(order, position.device) @ stencils.T
        coefficients = coefficients.view(_STENCIL_SIZE, order + 1, *position.shape)
        return coefficients, clamped - interval, position - clamped


class _TableLookup(torch.autograd.Function):
    """The slope comes from the table, at a third of the cost of differentiating the polynomial."""

    @staticmethod
    def forward(ctx: Any, u: Tensor, table: KernelSum) -> Tensor:
        value, slope = table.compute_derivatives(u, 1)
        ctx.table = table
        ctx.save_for_backward(u, slope)
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        u, slope = ctx.saved_tensors
        if torch.is_grad_enabled():  # the backward pass is itself differentiated
            slope = ctx.table.compute_derivatives(u, 1)[1]
        return gradient * slope, None


class BinLikelihood:
    """ln L of each bin of a summary, as a function of the family's coordinates (a, y)."""

    def __init__(self, family: LikelihoodFamily, summary: Summary | SummaryTensors) -> None:
        self.family, self.count = family, summary.count.clone()
        self.kernel_sum = KernelSum(summary, family.evaluate_kernel)

    def __call__(self, a: Tensor, y: Tensor) -> Tensor:
        u = a + self.family.compute_argument_shift(y)
        return self.evaluate_from_sum(self.kernel_sum(u), u, y)

    def evaluate_from_sum(self, log_sum: Tensor, u: Tensor, y: Tensor) -> Tensor:
        """Return ln L, given the kernel sum's argument `u` and its logarithm there."""
        family, half_dof = self.family, self.family.dof / 2
        constant = family.compute_log_normalizer(y) + half_dof * math.log(2 * math.pi)
        constant = constant.sub(family.compute_log_stretch(y), alpha=half_dof)
        per_point = constant.add(u, alpha=half_dof)
        return -(log_sum + family.compute_log_weight(y)).exp().addcmul(self.count, per_point)


def _compute_lagrange_coefficients(order: int) -> np.ndarray:
    """Return ``[power, derivative, stencil entry]``, for an offset in entries and slopes in u."""
    nodes = np.arange(_STENCIL_SIZE, dtype=float) - _STENCIL_ORIGIN
    coefficients = np.zeros((_STENCIL_SIZE, order + 1, _STENCIL_SIZE))
    for entry, node in enumerate(nodes):
        roots = np.delete(nodes, entry)
        polynomial = np.poly(roots) / np.prod(node - roots)
        for derivative in range(order + 1):
            terms = np.polyder(polynomial, derivative)[::-1] / ENTRY_SPACING**derivative
            coefficients[: len(terms), derivative, entry] = terms
    return coefficients


_LAGRANGE_COEFFICIENTS = _compute_lagrange_coefficients(2)


@cache_constant
def _build_coefficient_matrix(order: int, device: torch.device) -> Tensor:
    return torch.tensor(_LAGRANGE_COEFFICIENTS[:, : order + 1], device=device).flatten(0, 1)


@cache_constant
def _build_kernel_matrix(kernel: Kernel, octaves: int, device: torch.device) -> Tensor:
    first, last = -octaves - _OCTAVES_BELOW, _OCTAVES_ABOVE
    count = (last - first) * _ENTRIES_PER_OCTAVE + 1
    factors = torch.logspace(first, last, count, 0.5, dtype=torch.float64, device=device)
    return kernel(build_lattice(octaves, device)[:, None] * factors)
