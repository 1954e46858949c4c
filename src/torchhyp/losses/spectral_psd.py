"""The ``psd=`` of the spectral loss: its values at the loss's frequencies, and its stored form."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, validate_positive
from ..numerics.leakage import convolve_with_window
from ..psd import PsdLike, convert_psd_to_tensors, parse_psd
from ..special.tracing import is_eager, is_on_host


@dataclass(frozen=True, eq=False)
class StoredEstimate:
    """The part of an `estimate_psd` result that the loss needs: its PSD from 0 Hz to Nyquist."""

    sample_rate: float
    full_psd: Tensor


def is_estimate(psd: PsdLike) -> bool:
    return hasattr(psd, "full_psd")


def evaluate_psd(
    psd: PsdLike, band_slice: slice, sample_rate: float, window: Tensor
) -> Tensor | float:
    """Return ``psd`` in float64 at the slice ``band_slice`` of the ``rfft`` frequencies.

    Data that are on the host are interpolated and validated there. Others are not validated.
    """
    if isinstance(psd, float | int):
        if not 0 < psd < math.inf:
            validate_positive(psd, "psd")
        return float(psd)
    is_function = callable(psd) or hasattr(psd, "evaluate_psd")
    device = window.device if is_function or not is_eager() else _find_device(psd)
    grid = torch.fft.rfftfreq(len(window), 1 / sample_rate, dtype=window.dtype, device=device)
    frequencies, validate = grid[band_slice], is_on_host(grid)
    parsed = parse_psd(psd, device, grid=grid, window=window, validate=validate)
    values = parsed.evaluate_at(frequencies, validate=validate)
    if not validate and isinstance(psd, tuple) and len(psd) == 2:
        nodes = torch.as_tensor(psd[0], dtype=grid.dtype, device=device)
        is_covered = (frequencies >= 0.999999 * nodes.amin()) & (
            frequencies <= 1.000001 * nodes.amax()
        )
        values = values.where(is_covered, math.nan)
    return values.to(window.device, non_blocking=values.is_cpu)


def evaluate_estimate(estimate: PsdLike, sample_rate: float, window: Tensor) -> Tensor:
    """Return the expected periodogram under ``window``, at all ``rfft`` frequencies."""
    _validate_sample_rate(estimate, sample_rate)
    return convolve_with_window(estimate.full_psd.to(window.device), window, len(window))


def convert_to_stored_form(psd: PsdLike, sample_rate: float) -> PsdLike:
    """Return a number, a tensor, a pair of tensors, a ``StoredEstimate`` or a callable."""
    if is_estimate(psd):
        _validate_sample_rate(psd, sample_rate)
        return StoredEstimate(sample_rate, psd.full_psd.detach().clone())
    if isinstance(psd, Tensor | float | int) or callable(psd) or hasattr(psd, "evaluate_psd"):
        return psd
    device, grid = _find_device(psd), None
    if isinstance(psd, list) and len(psd) == 2 and len(np.shape(psd[0])) == 1:
        # Two rows are a table or two series' values; the latter would lie on this grid.
        grid = torch.linspace(0, sample_rate / 2, len(psd[0]), dtype=torch.float64, device=device)
    tensors = convert_psd_to_tensors(psd, device, grid)
    if isinstance(tensors, tuple):
        # A given tensor is kept, so that it can be a Parameter or be updated in place.
        originals = psd if isinstance(psd, tuple) else tensors
        return tuple(
            o if isinstance(o, Tensor) else t for o, t in zip(originals, tensors, strict=True)
        )
    return tensors


def _find_device(psd: PsdLike) -> torch.device:
    parts = psd if isinstance(psd, tuple | list) and len(psd) == 2 else [psd]
    devices = (part.device for part in parts if isinstance(part, Tensor) and not part.is_cpu)
    return next(devices, torch.device("cpu"))


def _validate_sample_rate(estimate: PsdLike, sample_rate: float) -> None:
    if abs(estimate.sample_rate - sample_rate) > 1e-6 * sample_rate:
        raise InputError(
            f"psd= was estimated at {estimate.sample_rate:g} Hz, not at {sample_rate=:g}: estimate "
            "it at that rate, or pass psd=(estimate.frequencies, estimate.psd)",
            parameters=("psd", "sample_rate"),
        )
