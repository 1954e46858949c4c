"""Validation of a signal model's Fourier data, frequencies, bands, duration and window."""

import math
import numbers
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError, build_parameter_error, validate_positive
from ...spectra.bins import Bins, BinsLike
from ...tensors import Device, as_float64, validate_device


def as_complex(values: Any, name: str, device: Device) -> Tensor:
    """Convert ``values`` of any array type to complex128. A tensor keeps its gradient."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        if array.dtype.kind not in "iufc":
            raise InputError(f"{name} must hold numbers, not {array.dtype}")
        values = torch.from_numpy(np.require(array, np.complex128, ["C", "W"]))
    return values.to(device=device, dtype=torch.complex128).resolve_conj()


def parse_fourier_data(data: Any, frequencies: Any, device: Device) -> tuple[Tensor, Tensor]:
    if not (data.is_complex() if isinstance(data, Tensor) else np.iscomplexobj(data)):
        message = "data= must be complex Fourier coefficients: dt * rfft(series)"
        raise InputError(message, parameters=("data",))
    own_frequencies = getattr(data, "sample_frequencies", getattr(data, "frequencies", None))
    data = as_complex(data, "data", validate_device(device)).detach()
    frequencies = as_float64(frequencies, "frequencies", data.device).contiguous()
    if frequencies.ndim != 1 or data.shape[-1:] != frequencies.shape or not data.numel():
        raise InputError(
            f"data= of shape {tuple(data.shape)} needs one frequency for each index of its last "
            f"axis, but frequencies= has shape {tuple(frequencies.shape)}",
            parameters=("data", "frequencies"),
        )
    is_increasing = (frequencies.diff() > 0).all() and frequencies.isfinite().all()
    if not (is_increasing and frequencies[0] >= 0 and frequencies[-1] > 0):
        message = "frequencies= must be positive and increasing"
        raise InputError(message, parameters=("frequencies",))
    if own_frequencies is not None:
        _validate_same_grid(as_float64(own_frequencies, "data", data.device), frequencies)
    return data, frequencies


def _validate_same_grid(own: Tensor, frequencies: Tensor) -> None:
    """Require that a gwpy or PyCBC series, with the frequencies ``own``, is at ``frequencies``."""
    if own.shape != frequencies.shape or not torch.allclose(own, frequencies, rtol=1e-6, atol=0):
        raise InputError(
            f"data= has its own frequencies, {own[0]:g} to {own[-1]:g} Hz, which contradict "
            f"frequencies=, {frequencies[0]:g} to {frequencies[-1]:g} Hz",
            parameters=("data", "frequencies"),
        )


def parse_bands(frequencies: Tensor, bands: BinsLike) -> Bins:
    if isinstance(bands, numbers.Integral) and bands != 1:
        if not 1 < int(bands) <= len(frequencies) // 2:
            requirement = f"from 1 to half the number of frequencies, {len(frequencies)}"
            raise build_parameter_error("bands", bands, requirement)
        start_indices = [len(frequencies) * band // int(bands) for band in range(bands)]
        bands = frequencies[[*start_indices, -1]]
    bins = Bins.from_frequencies(frequencies, bands)
    if not bins.sizes.all():
        raise InputError("every band of bands= must contain a frequency", parameters=("bands",))
    return bins


def resolve_duration(duration: float | None, frequencies: Tensor) -> float:
    if duration is not None:
        validate_positive(duration, "duration")
        return float(duration)
    spacings = frequencies.diff()
    steps = spacings / spacings.min() if len(spacings) else spacings
    if not len(spacings) or (steps - steps.round()).abs().max() > 0.05:
        message = "duration= is required, because frequencies= is not on a uniform grid"
        raise InputError(message, parameters=("duration", "frequencies"))
    return float(steps.round().sum() / spacings.sum())


def parse_window(window: Any, frequencies: Tensor, duration: float) -> Tensor | None:
    """Return the samples of ``window``, or None if it is None or leaves the data unchanged."""
    if window is None:
        return None
    if isinstance(window, str) or (isinstance(window, tuple) and isinstance(window[0], str)):
        from scipy.signal import get_window  # slow to import

        sample_count = 4 * round(float(frequencies[-1] - frequencies[0]) * duration)
        try:
            window = get_window(window, min(max(sample_count, 1024), 2**20))
        except (TypeError, ValueError) as error:
            message = f"window={window!r} is not a window of SciPy: {error}"
            raise InputError(message, parameters=("window",)) from error
    samples = as_float64(window, "window", frequencies.device)
    if samples.ndim != 1 or len(samples) < 2 or not 0 < samples.square().sum() < math.inf:
        message = (
            "window= must be one row of finite samples, not all zero, or a SciPy window's name"
        )
        raise InputError(message, parameters=("window",))
    return None if (samples == 1).all() else samples
