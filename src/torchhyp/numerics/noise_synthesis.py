"""Gaussian noise that is not periodic, from an FFT only an eighth longer than the result.

A smooth PSD has a short correlation time, except at its lowest frequencies. So it is split in two.
The upper part is drawn with a period of 9/8 of the series. The lower part is drawn at a low sample
rate with four times that period, faded into its own past during the last ninth, and added to the
first coefficients. These are of the Hartley transform, which needs only a forward real FFT.
"""

import math
from collections.abc import Callable
from typing import Any

import scipy.fft
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.special import ndtr

from ..tensors import allocate_buffer, iter_chunks
from .fft import rfft_

MIN_SAMPLE_COUNT = 1024
OVERSAMPLING = 4  # the period of the lowest frequencies, relative to the FFT's
_SPLIT_INDEX, _SPLIT_WIDTH = 64, 8  # of the error function that divides the PSD, in Fourier bins
_COARSE_LENGTH, _FADE_LENGTH = 576, 64  # samples of the lower part in one period, and in its fade
_SMOOTHNESS_BLOCK_LENGTH, _MAX_FOURTH_DIFFERENCE = 64, 3e-3


def draw_smooth_noise(
    evaluate_psd: Callable[[Tensor], Tensor],
    shape: tuple[int, ...],
    sample_rate: float,
    generator: torch.Generator | None,
    device: torch.device,
) -> Tensor | None:
    """Return noise of ``shape``, or None if the PSD has features too narrow for this method."""
    sample_count = shape[-1]
    length = 2 * scipy.fft.next_fast_len(math.ceil(9 * sample_count / 16), real=True)
    step, stop = sample_rate / length, 2 * _SPLIT_INDEX
    options: dict[str, Any] = {"dtype": torch.float64, "device": device}
    fine_count = OVERSAMPLING * stop
    indices = torch.arange(1 - fine_count, length // 2 + 1, **options)
    indices[:fine_count].add_(fine_count).div_(OVERSAMPLING)
    position = (indices[:fine_count] - _SPLIT_INDEX) / _SPLIT_WIDTH
    # Rounding must not put the last frequency beyond a table that ends at Nyquist.
    psd = evaluate_psd(indices.mul_(step).clamp_(max=sample_rate / 2))
    lower, upper = psd.expand(*psd.shape[:-1], len(indices)).tensor_split([fine_count], -1)
    if not _is_smooth(upper[..., _SPLIT_INDEX // 2 :]):
        return None

    lower = _mirror_scale(
        lower * ndtr(-position), step / OVERSAMPLING, OVERSAMPLING * _COARSE_LENGTH
    )
    upper = _mirror_scale(upper, step, length)
    ramp = ndtr(position[OVERSAMPLING - 1 :: OVERSAMPLING]).sqrt()
    upper[..., 1 : stop + 1] *= ramp
    upper[..., -stop:] *= ramp.flip(0)
    upper, lower = (
        scale.expand(*shape[:-1], -1).reshape(-1, scale.shape[-1]) for scale in (upper, lower)
    )
    fade = ndtr((torch.arange(_FADE_LENGTH, **options) / _FADE_LENGTH - 0.5) * 14)

    series, half = allocate_buffer(len(upper), sample_count, like=fade), _COARSE_LENGTH // 2
    for rows in iter_chunks(len(series), 2 * length, device, retain_heap=True):
        coarse = _draw_normal(lower[rows], generator)
        coarse = _apply_hartley_transform_(coarse, coarse)
        period = coarse[:, :_COARSE_LENGTH].contiguous()
        period[:, -_FADE_LENGTH:].lerp_(coarse[:, -_FADE_LENGTH:], fade)
        low_band = _apply_hartley_transform_(period, period) / _COARSE_LENGTH
        coefficients = _draw_normal(upper[rows], generator)
        coefficients[:, :half] += low_band[:, :half]
        coefficients[:, -half:] += low_band[:, half:]
        _apply_hartley_transform_(coefficients, series[rows])
    return series.view(shape)


def _mirror_scale(psd: Tensor, step: float, length: int) -> Tensor:
    """Return the sd of all ``length`` Hartley coefficients, for ``psd`` from index 1 upwards."""
    scale, count = allocate_buffer(*psd.shape[:-1], length, like=psd), psd.shape[-1]
    scale[..., 0] = scale[..., count + 1 : length - count] = 0
    positive = torch.mul(psd, step / 2, out=scale[..., 1 : count + 1]).sqrt_()
    scale[..., length - count :] = positive.flip(-1)
    return scale


def _draw_normal(scale: Tensor, generator: torch.Generator | None) -> Tensor:
    # Single-precision normals are five times as fast, and each sample sums hundreds of them.
    normal = allocate_buffer(*scale.shape, like=scale.new_empty(0, dtype=torch.float32))
    values = allocate_buffer(*scale.shape, like=scale)
    return values.copy_(normal.normal_(generator=generator)).mul_(scale)


def _apply_hartley_transform_(values: Tensor, out: Tensor) -> Tensor:
    """Write the start of Σₖ values[k]·(cos + sin)(2πkn/length) to ``out``. Overwrites both."""
    transform = rfft_(values)
    split, tail_start = transform.shape[-1], values.shape[-1] - out.shape[-1] + 1
    torch.sub(transform.real, transform.imag, out=out[:, :split])
    tail = transform[:, tail_start : split - 1]
    out[:, split:] = (tail.real + tail.imag).flip(-1)
    return out


def _is_smooth(psd: Tensor) -> bool:
    """Return whether the autocovariance of ``psd[..., frequency]`` ends within the padding."""
    excess, block_length = psd.new_zeros(()), _SMOOTHNESS_BLOCK_LENGTH
    for chunk in iter_chunks(psd.shape[-1] - 4, 4 * psd[..., 0].numel(), psd.device):
        values = psd[..., chunk.start : chunk.stop + 4]
        difference, level = (
            pad(term, (0, -term.shape[-1] % block_length))
            .unflatten(-1, (-1, block_length))
            .amax(-1)
            for term in (values.diff(n=4).abs_(), values[..., 2:-2])
        )
        excess = excess.maximum((difference - _MAX_FOURTH_DIFFERENCE * level).max())
    return bool(excess <= 0)
