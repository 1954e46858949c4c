"""Recognition of the window of Fourier data, from the correlation of neighbouring frequencies.

The inverse FFT of a block of whitened frequencies has a variance in proportion to the squared
window. A signal or a glitch only adds power, and at some times or in some blocks. A window removes
it at both ends and in every block.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...numerics.time_frequency import resample_window
from ...numerics.windows import build_tukey_window

_BLOCK_SIZE, _MIN_BLOCK_SIZE, _MAX_BLOCKS = 128, 32, 512
_CLIP = 3.0  # times a block's median modulus; it limits lines and narrow-band signals
_FLOOR = 0.05  # of the variance at the center; leakage hides anything less
_MAX_RATIO = 3.0  # of a time's power to its expectation; beyond it, the loss is logarithmic
_MIN_LOG_LIKELIHOOD_RATIO = 8.0
_MAX_EDGE_POWER, _MAX_MISFIT = 0.4, 0.6
_MAX_LOG_SCATTER = 1.2  # the median of |ln(power/median)|, which is 0.77 for noise
_WINDOW_LENGTH = 1024
# (Tukey fraction, power). Powers of the Hann window approximate Blackman's and Kaiser's.
_CANDIDATES = [
    *((percent / 100, 1.0) for percent in (*range(4, 20, 2), *range(20, 101, 4))),
    *((1.0, power) for power in (1.15, 1.3, 1.5, 1.75, 2.0, 2.5, 3.0)),
]


def estimate_window(whitened: Tensor) -> tuple[Tensor, Tensor] | None:
    """Estimate a window with a peak of 1 for each element of ``whitened[*batch, channel, index]``.

    Returns:
        The windows ``[*batch, 1, time]``, constant where there is none, and the variance of the
        whitened noise at their peak, ``[*batch, 1, 1]``; or None if no element is windowed.
    """
    count = whitened.shape[-1]
    if count < _MIN_BLOCK_SIZE:
        return None
    size = min(max(count // 8, _MIN_BLOCK_SIZE), _BLOCK_SIZE)
    taper = build_tukey_window(size, 1.0, whitened.device)
    power, level = _compute_spectrogram(whitened, taper)
    profile, block_count = power.median(-2).values, power.shape[-2]

    tukey = (build_tukey_window(_WINDOW_LENGTH, x, whitened.device) ** p for x, p in _CANDIDATES)
    windows = torch.stack([taper.new_ones(_WINDOW_LENGTH), *tukey])
    expected = _smooth_profiles(windows.square(), taper)
    scale = (profile[..., None, :] / expected).where(expected > 0.5, torch.nan).nanmedian(-1).values
    ratio = (profile[..., None, :] / scale[..., None] + _FLOOR) / (expected + _FLOOR)
    bounded = ratio.clamp(max=_MAX_RATIO)
    loss = (bounded - bounded.log() - 1 + (ratio / bounded).log()).mean(-1)
    best_loss, index = loss.min(-1, keepdim=True)

    # A median over overlapping blocks is worth about half of their independent coefficients.
    log_likelihood_ratio = (loss[..., :1] - best_loss) * (block_count * size / 8 + size / 2)
    scale = scale.gather(-1, index)
    is_windowed = (log_likelihood_ratio > _MIN_LOG_LIKELIHOOD_RATIO) & (best_loss < _MAX_MISFIT)
    is_windowed &= profile[..., :1] < _MAX_EDGE_POWER * scale
    # The tails of a long, loud signal may have the same profile, but they vary between blocks.
    center = (power / profile[..., None, :])[..., size // 3 : size - size // 3].flatten(-2)
    is_windowed &= center.log().abs().median(-1, keepdim=True).values < _MAX_LOG_SCATTER
    if not is_windowed.any():
        return None
    return windows[index * is_windowed], (level * scale)[..., None]


def _compute_spectrogram(whitened: Tensor, taper: Tensor) -> tuple[Tensor, Tensor]:
    """Return the relative power ``[*batch, block, time]``, and the variance whose median is 1."""
    size = len(taper)
    blocks = whitened.unfold(-1, size, max(size // 4, whitened.shape[-1] // _MAX_BLOCKS))
    blocks = blocks.flatten(-3, -2)
    modulus = blocks.abs()
    median = modulus.median(-1, keepdim=True).values
    clipped = blocks * (taper / modulus.maximum(_CLIP * median))
    power = torch.fft.ifft(clipped).abs().square()
    level = (_CLIP * median).square().median(-2).values * size**2 / taper.square().sum()
    return power, level / (2 * math.log(2))


def _smooth_profiles(variances: Tensor, taper: Tensor) -> Tensor:
    """Return ``variances[..., time]`` at the time resolution of blocks with ``taper``."""
    size = len(taper)
    kernel = torch.fft.irfft(torch.fft.rfft(taper, 2 * size).abs().square())[:size]
    spectrum = torch.fft.rfft(resample_window(variances, 2 * size))
    return torch.fft.irfft(spectrum * pad(kernel / kernel[0], (0, 1)))[..., ::2]
