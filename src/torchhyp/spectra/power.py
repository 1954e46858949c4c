"""Whitened power: what every noise model is fitted to."""

from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..tensors import as_float64
from .bins import Bins, BinsLike


class Power:
    """Whitened squared norms r, with E[r] = ``dof`` wherever the whitening is right.

    Args:
        values: r, shape ``[..., frequency]``. Leading axes are independent series. A NaN or an
            infinity invalidates the bin that holds it, and no other.
        frequencies: In Hz, shape ``[frequency]``, in any order. They may repeat.
        dof: Real dimensions per point, 2 for each complex channel.
        mask: False at points to leave out of a fit. Broadcasts to ``values``.

    Example:
        >>> Power([1.9, 0.3, 4.2], [0.1, 0.2, 0.3])
        Power(batch_shape=(), frequencies=3, dof=2)
    """

    def __init__(self, values: Any, frequencies: Any, *, dof: int = 2, mask: Any = None) -> None:
        values = as_float64(values, "values")
        frequencies = as_float64(frequencies, "frequencies", values.device)
        if values.ndim == 0 or frequencies.shape != values.shape[-1:]:
            raise InputError(
                f"values of shape {tuple(values.shape)} need one frequency for each entry of "
                f"their last axis, not shape {tuple(frequencies.shape)}"
            )
        if values.numel() == 0:
            raise InputError("values is empty")
        if (values < 0).any():
            raise InputError("values must be squared norms, but some are negative")
        if not (frequencies.min() >= 0 and frequencies.max().isfinite()):
            raise InputError("frequencies must be finite and not negative")
        if dof < 1 or dof != int(dof):
            raise InputError(f"dof must be a positive whole number, not {dof}")
        if mask is not None:
            mask = torch.as_tensor(mask, dtype=torch.bool, device=values.device).expand_as(values)
        if (frequencies[1:] < frequencies[:-1]).any():
            frequencies, order = frequencies.sort(stable=True)
            values, mask = values[..., order], None if mask is None else mask[..., order]

        self.values: Tensor = values
        self.frequencies: Tensor = frequencies
        self.dof = int(dof)
        self.mask: Tensor | None = mask
        self.inflation = values.new_ones(values.shape[:-1])  # see `WhitenedPower`

    @staticmethod
    def from_validated(
        values: Tensor, frequencies: Tensor, dof: int, mask: Tensor | None, inflation: Tensor
    ) -> "Power":
        """Wrap the pipeline's own tensors, without the passes over them that validation takes."""
        power = object.__new__(Power)
        power.values, power.frequencies, power.dof = values, frequencies, dof
        power.mask, power.inflation = mask, inflation
        return power

    @property
    def batch_shape(self) -> torch.Size:
        return self.values.shape[:-1]

    def build_bins(self, bins: BinsLike) -> Bins:
        """Return the bins that a count, or edges in Hz, make of these frequencies."""
        return Bins.from_frequencies(self.frequencies, bins)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(batch_shape={tuple(self.batch_shape)}, "
            f"frequencies={len(self.frequencies)}, dof={self.dof})"
        )
