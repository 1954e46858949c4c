"""Inpainting of a whitened band: the removal of all that the samples in some holes can explain.

Filling the holes with the values that minimize the whitened power projects the band off the span
of the whitened impulses in them. A spectral line then continues through each hole, and does not
ring. The impulses lie on the grid of the band's envelope, so the cost is set by the bandwidth and
not by the sample rate.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..tensors import iter_chunks
from .impulses import FilteredImpulses

HOLE_MARGIN = 2  # envelope samples on each side, with which the grid spans impulses between its own
_RIDGE = 1e-7  # relative to an impulse's power; directions weaker than this are not removed


@dataclass(frozen=True)
class HoleProjection:
    """The projection of ``band[..., *batch, frequency]`` off the impulses in the holes.

    Attributes:
        basis: Combines the impulses into orthonormal vectors, ``[*batch, impulse, vector]``. Its
            product with its adjoint would lose half of the digits.
    """

    impulses: FilteredImpulses
    basis: Tensor

    @classmethod
    def from_mask(cls, whitening: Tensor, is_hole: Tensor) -> Self:
        """``is_hole[*batch, time]`` is on the envelope's grid, and includes `HOLE_MARGIN`."""
        response = whitening / torch.linalg.vector_norm(whitening, dim=-1, keepdim=True)
        impulses = FilteredImpulses.from_mask(response, is_hole)
        count = impulses.indices.shape[-1]
        identity = torch.eye(count, dtype=response.dtype, device=response.device)
        basis = response.new_empty(is_hole.shape[:-1].numel(), count, count)
        for rows in iter_chunks(len(basis), count**2, response.device):
            chunk = impulses.select_rows(rows)
            gram = chunk.compute_gram_matrix(chunk.response).add_(identity, alpha=_RIDGE)
            factor = torch.linalg.cholesky_ex(gram).L
            basis[rows] = torch.linalg.solve_triangular(factor.mH, identity, upper=True)
        return cls(impulses, basis.view(*is_hole.shape[:-1], count, count))

    def __call__(self, band: Tensor) -> Tensor:
        # Conjugating the vectors costs less than conjugating the matrix.
        overlaps = self.impulses.correlate_band(band).conj()
        coordinates = torch.einsum("...j,...jk->...k", overlaps, self.basis).conj()
        amplitudes = torch.einsum("...jk,...k->...j", self.basis, coordinates)
        return self.impulses.add_to_band(band, -amplitudes)
