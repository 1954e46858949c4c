"""The whitened samples in time, against a Gaussian.

A Fourier transform makes almost any independent samples Gaussian, so the bins cannot see this.
"""

import functools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor
from torch.nn.functional import avg_pool1d, pad

from ..spectra.fourier import choose_fft_length
from ..spectra.intervals import SampleIntervals
from ..tensors import as_numpy

SAMPLE_THRESHOLD = 0.001  # the p-value below which the report calls the samples non-Gaussian
_BAND_CELLS = 64  # across the band, for the autocorrelation of the whitened samples
_MIN_CUBED_CORRELATION = 0.25  # times the fourth-power sum; a narrow band's skewness nearly cancels
_MIN_SAMPLE_COUNT = 20  # independent ones, for the normal approximations


def compute_sample_moments(
    coefficients: Tensor, power: Tensor, first_index: int, intervals: SampleIntervals
) -> Tensor:
    """Return sums ``[row, 7]`` that add over segments and channels.

    They are the count of untapered samples; their Σ|x|, Σx², Σx³ and Σx⁴; and the count times
    Σρ³ and Σρ⁴ over the lags of their autocorrelation ρ, which scale the moments' variances.

    Args:
        coefficients: Whitened, over the band, and zero where they are masked.
        power: Their squared modulus.
        first_index: The Fourier index at which the band starts.
    """
    stop = first_index + coefficients.shape[-1]
    # A band far below Nyquist needs fewer samples. Otherwise they must stay the original ones.
    length = (
        choose_fft_length(2 * stop) if 4 * stop < intervals.row_length else intervals.row_length
    )
    padding = (first_index, length // 2 + 1 - stop)
    samples = torch.fft.irfft(pad(coefficients, padding), length, norm="ortho")

    ratio = length / intervals.row_length
    start, end = intervals.start + intervals.ramp_lengths, intervals.stop - intervals.ramp_lengths
    flat = replace(
        intervals, start=(start * ratio).long(), stop=(end * ratio).long(), row_length=length
    )
    if intervals.is_whole:
        samples = samples[:, slice(*torch.stack([flat.start[0], flat.stop[0]]).tolist())]
    else:
        samples *= flat.to_mask()
    square = samples.square()
    sums = [
        samples.norm(1, -1),
        square.sum(-1),
        (square * samples).sum(-1),
        square.square_().sum(-1),
    ]

    cell_length = max(1, coefficients.shape[-1] // _BAND_CELLS)
    cells = avg_pool1d(pad(power, padding), cell_length, ceil_mode=True)
    correlation = torch.fft.irfft(cells.double())
    correlation = correlation / correlation[:, :1]
    cubed = correlation**3
    inflations = [cubed.sum(-1), torch.linalg.vecdot(cubed, correlation)]
    count = flat.sample_count
    return torch.stack(
        [count, *(total.double() for total in sums), *(count * each for each in inflations)], -1
    )


def build_sample_table(moments: Tensor, excess_tolerance: float) -> pd.DataFrame:
    """Return a row for each of the ``moments[series, 7]``. The p-value is two-sided.

    ``excess_tolerance`` is the systematic error of the excess variance, which is a third of the
    excess kurtosis.
    """
    count, *sums = as_numpy(moments).T
    with np.errstate(all="ignore"):
        absolute, variance, third, fourth, cubed, quartic = sums / count
        skewness, excess_kurtosis = third / variance**1.5, fourth / variance**2 - 3
        skewness_count = count / np.maximum(cubed, _MIN_CUBED_CORRELATION * quartic)
        kurtosis_count = 1 / (quartic / count + (3 * excess_tolerance) ** 2 / 24)
        p_value = _compute_normality_p_value(
            skewness, skewness_count, excess_kurtosis, kurtosis_count
        )
        p_value[~(count / quartic >= _MIN_SAMPLE_COUNT)] = np.nan
        xi = np.interp(absolute / np.sqrt(variance), *_tabulate_geary_ratio())
    columns = {
        "skewness": skewness,
        "excess_kurtosis": excess_kurtosis,
        "xi": xi,
        "p_value": p_value,
    }
    return pd.DataFrame(columns)


def _compute_normality_p_value(
    skewness: np.ndarray,
    skewness_count: np.ndarray,
    excess_kurtosis: np.ndarray,
    kurtosis_count: np.ndarray,
) -> np.ndarray:
    """Test the larger of two z-scores, each from its effective count of independent samples."""
    z_score = np.maximum(
        np.abs(_standardize_skewness(skewness, skewness_count)),
        np.abs(_standardize_kurtosis(excess_kurtosis, kurtosis_count)),
    )
    tail = special.erfc(z_score / math.sqrt(2))
    return tail * (2 - tail)


def _standardize_skewness(skewness: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Apply D'Agostino's transformation to a standard normal, for ``n`` independent samples."""
    scaled = skewness * np.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    # The excess kurtosis of the skewness, written so that it does not cancel for large n.
    excess = 36 * (n - 7) * (n**2 + 2 * n - 5) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    spread = excess / (np.sqrt(1 + excess / 2) + 1)
    return np.arcsinh(scaled * np.sqrt(spread / 2)) / np.sqrt(np.log1p(spread) / 2)


def _standardize_kurtosis(excess_kurtosis: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Apply Anscombe and Glynn's transformation to a standard normal."""
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    scaled = (excess_kurtosis + 6 / (n + 1)) / np.sqrt(variance)
    skew = 6 * (n**2 - 5 * n + 2) / ((n + 7) * (n + 9))
    skew *= np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    shape = 6 + 8 / skew * (2 / skew + np.sqrt(1 + 4 / skew**2))
    # The denominator reaches zero at the fitted law's lower limit, where the tail is zero too.
    root = np.cbrt((1 - 2 / shape) / np.maximum(1 + scaled * np.sqrt(2 / (shape - 4)), 0))
    return (1 - 2 / (9 * shape) - root) * np.sqrt(9 * shape / 2)


@functools.cache
def _tabulate_geary_ratio() -> tuple[np.ndarray, np.ndarray]:
    """Return E|x|/σ of the hyperbolic distribution in increasing order, and its ξ."""
    xi = np.linspace(1 - 1e-6, 1e-3, 500)
    first, middle, second = special.kve([[1], [1.5], [2]], xi**-2 - 1)
    return math.sqrt(2 / math.pi) * middle / np.sqrt(first * second), xi
