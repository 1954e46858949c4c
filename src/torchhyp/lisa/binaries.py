"""The waveform of a galactic binary, in the few frequency bins that it occupies."""

import numbers
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, build_parameter_error, validate_positive
from ..tensors import allocate_buffer, as_float64
from .noise import validate_generation
from .orbits import Constellation
from .response import SourceTerms, compute_envelope, iter_envelope_chunks

PARAMETER_NAMES = ("amplitude", "f0", "fdot", "phi0", "cos_iota", "psi", "longitude", "latitude")


def galactic_binary(
    amplitude: Any,
    f0: Any,
    fdot: Any,
    phi0: Any,
    cos_iota: Any,
    psi: Any,
    longitude: Any,
    latitude: Any,
    *,
    duration: float,
    n: int,
    k_start: Any = None,
    generation: int = 1,
) -> tuple[Tensor, Tensor]:
    """The Fourier transform of a binary's TDI signal, in fractional frequency per Hz.

    The wave's phase at the Sun is 2π·f0·t + π·fdot·t² − phi0. The carrier is removed, and the
    envelope is sampled ``n`` times. The parameters broadcast, and each is differentiable.

    Args:
        amplitude: In strain: h₊ has amplitude·(1 + cos²ι), and hₓ has 2·amplitude·cos ι.
        f0, fdot: The wave's frequency at time zero, in Hz, and its drift in Hz/s.
        phi0, cos_iota, psi: Initial phase, cosine of the inclination, and polarisation angle.
        longitude, latitude: Ecliptic. All angles are in radians.
        duration: The observation time in seconds.
        n: The number of frequency bins, an even number. n/2 should exceed
            years·(4 + 2π·f0·499 s) + fdot·duration².
        k_start: The first bin. By default the bins are centered on each f0. Fix it to put
            templates on the bins of your data, so that they are smooth in f0.
        generation: The TDI generation, 1 or 2.

    Returns:
        A, E and T, complex ``[..., 3, n]``, and ``k_start[...]``. Element m is dt·rfft of the
        time series at the frequency (k_start + m)/duration.

    Example:
        >>> aet, k_start = galactic_binary(
        ...     1e-22, [2e-3, 3e-3], 0, 0, 0.5, 0, 1.0, 0.2, duration=3e7, n=64
        ... )
        >>> aet.shape, k_start
        (torch.Size([2, 3, 64]), tensor([59968, 89968]))
    """
    validate_generation(generation)
    if not isinstance(n, numbers.Integral) or n < 2 or n % 2:
        raise build_parameter_error("n", n, "an even integer, at least 2")
    validate_positive(duration, "duration")
    parameters = stack_parameters(amplitude, f0, fdot, phi0, cos_iota, psi, longitude, latitude)
    shape, device = parameters.shape[1:], parameters.device
    duration, n, half_width = float(duration), int(n), int(n) // 2
    if k_start is None:
        k_start = (parameters[1].detach() * duration).round().long() - half_width
    else:
        k_start = _validate_start_bins(k_start, shape, device)

    carrier = (k_start.flatten() + half_width).double() / duration
    sources = SourceTerms.from_parameters(
        parameters.reshape(len(PARAMETER_NAMES), shape.numel()), carrier
    )
    geometry = Constellation.from_time_grid(0.0, duration, n, device, torch.float64)
    # Alternating signs put the carrier in the middle of the transform.
    scale = geometry.times.new_tensor([1, -1]).repeat(half_width) * (duration / (2 * n))

    def transform_chunk(rows: slice) -> Tensor:
        real, imaginary = compute_envelope(
            sources.select_rows(rows, torch.float64), geometry, generation
        )
        return torch.fft.fft(torch.complex(real * scale, imaginary * scale)).transpose(0, 1)

    chunks = list(iter_envelope_chunks(shape.numel(), n, device))
    if len(chunks) == 1 or (chunks and parameters.requires_grad):
        aet = torch.cat([transform_chunk(rows) for rows in chunks])
    else:
        aet = allocate_buffer(
            shape.numel(), 3, n, like=torch.empty(0, dtype=torch.cdouble, device=device)
        )
        for rows in chunks:
            aet[rows] = transform_chunk(rows)
    return aet.view(*shape, 3, n), k_start


def stack_parameters(*parameters: Any) -> Tensor:
    """Stack the parameters as ``[8, ...]`` in float64, keeping their gradients and device."""
    devices = [value.device for value in parameters if isinstance(value, Tensor)]
    device = next((value for value in devices if value.type != "cpu"), None)
    tensors = [
        value.to(device, torch.float64)
        if isinstance(value, Tensor) and not value.is_complex()
        else as_float64(value, name, device)
        for name, value in zip(PARAMETER_NAMES, parameters, strict=True)
    ]
    try:
        return torch.stack(torch.broadcast_tensors(*tensors))
    except RuntimeError:
        shapes = ", ".join(str(tuple(value.shape)) for value in tensors)
        raise InputError(f"the parameters' shapes do not broadcast: {shapes}") from None


def _validate_start_bins(k_start: Any, shape: torch.Size, device: torch.device) -> Tensor:
    bins = torch.as_tensor(k_start, device=device)
    if bins.is_floating_point() or bins.is_complex():
        raise InputError(f"k_start= must hold integers, not {bins.dtype}", parameters=("k_start",))
    try:
        return bins.long().expand(shape)
    except RuntimeError:
        raise InputError(
            f"k_start= has shape {tuple(bins.shape)}, which does not broadcast to {tuple(shape)}",
            parameters=("k_start",),
        ) from None
