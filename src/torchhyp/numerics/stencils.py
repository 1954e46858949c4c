"""Neighborhood operations along the last axis, with reflection at its ends."""

import functools

import torch
from torch import Tensor


def pad_by_reflection(values: Tensor, radius: int) -> Tensor:
    """Extend the last axis by reflection, as a spectrum reflects at zero and at Nyquist."""
    length = values.shape[-1]
    if radius > length:
        return pad_by_reflection(pad_by_reflection(values, length), radius - length)
    return torch.cat([values[..., :radius].flip(-1), values, values[..., -radius:].flip(-1)], -1)


def get_neighbors(values: Tensor, distance: int) -> tuple[Tensor, Tensor]:
    """Return the values ``distance`` indices below and above each element."""
    padded = pad_by_reflection(values, distance)
    return padded[..., : -2 * distance], padded[..., 2 * distance :]


def sum_neighbors(padded: Tensor, distance: int) -> Tensor:
    """Return the sum of the two values ``distance`` from each element, which shortens both ends."""
    return padded[..., : -2 * distance] + padded[..., 2 * distance :]


def dilate_mask(mask: Tensor, radius: int) -> Tensor:
    """Return a mask that is true within ``radius`` indices of a true element of ``mask``."""
    shifted = pad_by_reflection(mask, radius).unfold(-1, mask.shape[-1], 1).unbind(-2)
    return functools.reduce(torch.logical_or, shifted)  # far faster than `any` over short windows
