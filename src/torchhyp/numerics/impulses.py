"""Filtered impulses at some samples of a band's envelope, as a matrix that FFTs apply."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

MAX_MATRIX_SIZE = 2**26  # complex numbers, in the matrices of a whole batch


@dataclass(frozen=True)
class FilteredImpulses:
    """The vectors ``response·exp(−2πi·k·index/length)`` over the coefficients k of a band.

    Attributes:
        response: ``[*batch, frequency]``.
        indices: ``[*batch, impulse]``, padded to a common count where ``is_used`` is false.
        length: The sample count of the envelope.
    """

    response: Tensor
    indices: Tensor
    is_used: Tensor
    length: int

    @classmethod
    def from_mask(cls, response: Tensor, mask: Tensor) -> Self:
        """Return the impulses at the true samples of ``mask[*batch, time]``."""
        count = int(mask.sum(-1).max())
        is_used, indices = (x[..., :count] for x in mask.sort(stable=True, descending=True))
        return cls(response, indices, is_used, mask.shape[-1])

    def select_rows(self, rows: slice) -> Self:
        """Return some elements of the flattened batch."""
        response, indices, is_used = (
            x.reshape(-1, x.shape[-1])[rows] for x in (self.response, self.indices, self.is_used)
        )
        return replace(self, response=response, indices=indices, is_used=is_used)

    def compute_gram_matrix(self, other_response: Tensor) -> Tensor:
        """Return the inner products with the same impulses under another filter.

        The padding's rows and columns are those of the identity.
        """
        correlation = torch.fft.ifft(
            self.response.conj() * other_response, self.length, norm="forward"
        )
        lags = (self.indices[..., None] - self.indices[..., None, :]).remainder_(self.length)
        gram = correlation.gather(-1, lags.flatten(-2)).view(lags.shape)
        identity = torch.eye(lags.shape[-1], dtype=gram.dtype, device=gram.device)
        return gram.where(self.is_used[..., None] & self.is_used[..., None, :], identity)

    def correlate_band(self, band: Tensor) -> Tensor:
        """Return the inner product of each impulse with ``band[..., *batch, frequency]``."""
        overlaps = torch.fft.ifft(band * self.response.conj(), self.length, norm="forward")
        return overlaps.gather(-1, self.indices.expand(*overlaps.shape[:-1], -1)) * self.is_used

    def add_to_band(self, band: Tensor, amplitudes: Tensor) -> Tensor:
        """Return ``band`` plus the impulses times ``amplitudes[..., *batch, impulse]``."""
        envelope = amplitudes.new_zeros(*amplitudes.shape[:-1], self.length)
        envelope.scatter_(-1, self.indices.expand(amplitudes.shape), amplitudes)
        return torch.addcmul(band, torch.fft.fft(envelope)[..., : band.shape[-1]], self.response)
