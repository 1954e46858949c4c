"""Simulated noise."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .errors import build_parameter_error, validate_count, validate_positive
from .numerics.noise_synthesis import MIN_SAMPLE_COUNT, OVERSAMPLING, draw_smooth_noise
from .psd import PsdLike, parse_psd
from .tensors import allocate_buffer, as_float64


def colored_noise(
    psd: PsdLike,
    samples: int,
    sample_rate: float,
    *,
    batch_shape: Sequence[int] = (),
    periodic: bool = False,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Draw stationary Gaussian noise with a one-sided PSD, on the generator's device.

    ``psd`` is a function of frequency, a constant, or a (frequencies, values) pair, which is
    interpolated in log-log and is zero beyond its ends.

    The noise is not periodic: it has the covariance of a part of a series at least four times as
    long. With ``periodic=True`` its Fourier coefficients are independent.

    Example:
        >>> generator = torch.Generator().manual_seed(0)
        >>> x = colored_noise(2.0, 100_000, 9.0, generator=generator)
        >>> round(x.std().item(), 1)
        3.0
    """
    validate_sampling(samples, sample_rate)
    device = torch.empty(0, device=get_generator_device(generator)).device
    if not periodic and samples >= MIN_SAMPLE_COUNT:
        parsed = parse_psd(psd, device)
        series = draw_smooth_noise(
            lambda f: parsed.evaluate_at(f, batch_shape, out_of_range="zero").detach(),
            (*batch_shape, samples),
            sample_rate,
            generator,
            device,
        )
        if series is not None:
            return series
    length = samples * (1 if periodic else OVERSAMPLING)
    frequencies = torch.fft.rfftfreq(length, 1 / sample_rate, dtype=torch.float64, device=device)
    psd_values = _evaluate_psd(psd, frequencies[1:], batch_shape)
    coefficients = _sample_complex_normal(frequencies, batch_shape, generator)
    coefficients[..., 0] = 0
    scale = (psd_values * (length * sample_rate / 2)).sqrt_()
    torch.view_as_real(coefficients)[..., 1:, :].mul_(scale[..., None])
    if periodic and length % 2 == 0:
        coefficients[..., -1] *= math.sqrt(2)  # irfft discards the imaginary part at Nyquist
    series = torch.fft.irfft(coefficients, length)
    return series if periodic else series[..., :samples].clone()


def fourier_noise(
    psd: PsdLike,
    frequencies: Any,
    duration: float,
    *,
    batch_shape: Sequence[int] = (),
    generator: torch.Generator | None = None,
) -> Tensor:
    """Draw dt·rfft of Gaussian noise of ``duration`` seconds, at the given ``frequencies``.

    The real and imaginary parts are independent, each with variance PSD·duration/4. ``psd`` may
    also be an array of its values at the frequencies.

    Example:
        >>> generator = torch.Generator().manual_seed(0)
        >>> n = fourier_noise(9.0, torch.arange(1, 9999) / 4, 4.0, generator=generator)
        >>> round(n.real.std().item(), 1)
        3.0
    """
    validate_positive(duration, "duration")
    frequencies = as_float64(frequencies, "frequencies", get_generator_device(generator))
    psd_values = _evaluate_psd(psd, frequencies, batch_shape)
    return _sample_complex_normal(frequencies, batch_shape, generator).mul_(
        (psd_values * duration / 2).sqrt()
    )


def get_generator_device(generator: torch.Generator | None) -> torch.device | None:
    if generator is not None and not isinstance(generator, torch.Generator):
        requirement = "a generator, such as torch.Generator().manual_seed(0)"
        raise build_parameter_error("generator", generator, requirement)
    return generator.device if generator else None


def validate_sampling(samples: int, sample_rate: float) -> None:
    validate_count(samples, "samples")
    validate_positive(sample_rate, "sample_rate")


def _sample_complex_normal(
    frequencies: Tensor, batch_shape: Sequence[int], generator: torch.Generator | None
) -> Tensor:
    shape = (*batch_shape, *frequencies.shape)
    like = frequencies.new_empty(0, dtype=torch.cdouble)
    return allocate_buffer(*shape, like=like).normal_(generator=generator)


def _evaluate_psd(psd: PsdLike, frequencies: Tensor, batch_shape: Sequence[int]) -> Tensor:
    parsed = parse_psd(psd, frequencies.device, grid=frequencies)
    return parsed.evaluate_at(frequencies, batch_shape, out_of_range="zero").detach()
