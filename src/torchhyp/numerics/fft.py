"""The real Fourier transform of very long series."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..tensors import allocate_buffer

_MIN_LENGTH = 2**21  # samples; below this, a series fits the cache and one call is as fast
_BLOCK_SIZE = 32  # columns or rows


def rfft_(series: Tensor) -> Tensor:
    """Return `torch.fft.rfft` of ``series[rows, time]``, which may be overwritten.

    On a CPU, a long row is reshaped to a matrix and transformed by columns and then by rows
    (Bailey's four-step algorithm). That stays in the cache and uses every core, so it is
    two or three times as fast.
    """
    length = series.shape[-1]
    if length < _MIN_LENGTH or series.device.type != "cpu":
        return torch.fft.rfft(series)
    height = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if height < 2 * _BLOCK_SIZE:
        return torch.fft.rfft(series)
    width = length // height
    out = torch.view_as_complex(
        allocate_buffer(len(series), width // 2 + 1, height, 2, like=series)
    )
    for matrix, result in zip(series.view(-1, height, width), out, strict=True):
        _transform_rows(*_transform_columns_(matrix), result.T)
    return out.flatten(1)[:, : length // 2 + 1]


def _transform_columns_(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Transform the columns in place; return the real and the nonzero imaginary rows."""
    real, imaginary = matrix.tensor_split([len(matrix) // 2 + 1])
    for start in range(0, matrix.shape[-1], _BLOCK_SIZE):
        columns = slice(start, start + _BLOCK_SIZE)
        block = torch.fft.rfft(matrix[:, columns].T.contiguous()).T
        real[:, columns], imaginary[:, columns] = block.real, block.imag[1 : len(imaginary) + 1]
    return real, imaginary


def _transform_rows(real: Tensor, imaginary: Tensor, out: Tensor) -> None:
    """Write coefficient i + j·height to ``out[i, j]``, the last rows by conjugate symmetry."""
    (height, output_width), width = out.shape, real.shape[-1]
    phase_step = torch.arange(width, dtype=real.dtype, device="cpu") * (
        -2 * math.pi / (height * width)
    )

    def compute_twiddle_factors(index: Tensor | int) -> Tensor:
        return torch.complex((index * phase_step).cos(), (index * phase_step).sin())

    block_twiddle_factors = compute_twiddle_factors(
        torch.arange(_BLOCK_SIZE, device="cpu")[:, None]
    )
    for start in range(0, len(real), _BLOCK_SIZE):
        stop = min(start + _BLOCK_SIZE, len(real))
        low, high = max(start, 1), min(stop, len(imaginary) + 1)
        imaginary_block = pad(imaginary[low - 1 : high - 1], (0, 0, low - start, stop - high))
        block = (
            torch.complex(real[start:stop], imaginary_block)
            .mul_(block_twiddle_factors[: stop - start])
            .mul_(compute_twiddle_factors(start))
        )
        block = torch.fft.fft(block)
        out[start:stop] = block[:, :output_width]
        conjugates = block[low - start : high - start, -output_width:].flip(0, 1).conj()
        out[height - high + 1 : height - low + 1] = conjugates
