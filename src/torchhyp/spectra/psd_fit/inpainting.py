"""The periodogram of a series whose short transients are inpainted instead of tapered away.

A taper around a transient broadens every line. Inpainting replaces it with the values that the
spectrum makes likeliest, so the lines continue through it.
"""

import torch
from torch import Tensor

from ..conditioning import ConditionedChunk
from ..fourier import transform_chunk
from ..prewhitening import compute_filter_gain

MAX_INPAINTED_COUNT = 1500  # samples of one series; the cost grows as its cube
MAX_INPAINTED_FRACTION = 0.05


def compute_inpainted_periodogram(
    chunk: ConditionedChunk, is_inpainted: Tensor, psd: Tensor, sample_rate: float
) -> Tensor:
    """Return the periodogram ``[row, index]`` from 0 to Nyquist. This overwrites ``chunk``.

    Args:
        chunk: With the transients still in it.
        is_inpainted: The samples to fill, ``[row, time]``.
        psd: A rough PSD with its lines, from 0 to Nyquist.
    """
    samples, length = chunk.samples.masked_fill_(is_inpainted, 0), chunk.samples.shape[-1]
    filtered_psd = psd * compute_filter_gain(chunk.taps, length)
    typical_psd = filtered_psd.median(-1, keepdim=True).values
    # The limit keeps a null, which the taper fills, from dominating the fit.
    precision = (typical_psd / filtered_psd).clamp_(max=10)
    kernel, gradient = (
        torch.fft.irfft(precision),
        torch.fft.irfft(precision * torch.fft.rfft(samples)),
    )
    for row, mask in enumerate(is_inpainted):
        index = mask.nonzero().flatten()
        system = kernel[row, (index[:, None] - index).abs()]
        system.diagonal().mul_(1 + 1e-10)
        samples[row, index] = -torch.linalg.solve_ex(system, gradient[row, index]).result

    window = chunk.intervals.to_mask().double()
    chunk.intervals.apply_taper(window)
    # Away from the lines, the filling has nearly no power.
    kept_fraction = 1 - (window * is_inpainted).square().sum(-1) / chunk.intervals.window_power
    periodogram = transform_chunk(chunk, sample_rate).periodogram
    return periodogram.power / (periodogram.gain * kept_fraction[:, None])
