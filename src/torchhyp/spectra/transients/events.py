"""The table of transients."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..intervals import SampleIntervals


class Transients(NamedTuple):
    """Times are in samples, and frequencies in cycles per sample. All are ``[event]``."""

    row: Tensor
    time: Tensor
    start: Tensor
    end: Tensor
    f_low: Tensor
    f_high: Tensor
    snr: Tensor

    @classmethod
    def concatenate(cls, parts: Sequence["Transients"], like: Tensor) -> "Transients":
        empty = cls(like.new_zeros(0, dtype=torch.long), *like.new_zeros(6, 0))
        return cls(*map(torch.cat, zip(empty, *parts, strict=True))) if parts else empty

    def select(self, index: Tensor) -> "Transients":
        return Transients(*(column[index] for column in self))

    def shift_times(self, by: Tensor | float, scale: Tensor | float = 1) -> "Transients":
        """Return the same events with each time t replaced by ``scale``·t + ``by``."""
        shifted = self.map_times(lambda time: scale * time + by)
        return shifted._replace(f_low=self.f_low / scale, f_high=self.f_high / scale)

    def map_times(self, change: Callable[[Tensor], Tensor]) -> "Transients":
        return self._replace(time=change(self.time), start=change(self.start), end=change(self.end))

    def to_mask(self, like: Tensor) -> Tensor:
        """Return a mask of the shape of ``like`` that is true from each start to its end."""
        start, stop = (time.clamp(0, like.shape[-1]).long() for time in (self.start, self.end))
        return SampleIntervals(self.row, start, stop, *like.shape).to_mask()
