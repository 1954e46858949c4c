"""The p-value of a bin's likelihood ratio against Gaussian noise."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..spectra import calibration_constants as constants
from ..spectra.bins import Bins
from ..spectra.pipeline import WhiteningPipeline
from ..spectra.summary import Summary

# With a negative excess, a smaller likelihood ratio is rounding error, which its root amplifies.
_ROUNDING_TOLERANCE = 0.01
# Margins on the excess variance, which matter only beyond about 1e4 points. A filter fitted to each
# segment adds about 1.3 over the segment's length.
_CSD_TOLERANCE, _POOLING_TOLERANCE, _FILTER_TOLERANCE = 0.01, 0.001, 2.0
# From p = 0.01 down, the z-score is lowered by up to this much under a fitted baseline. Below
# `_LOW_INDEX` the baseline has only a few cells to follow a steep spectrum with.
_TAIL_START, _TAIL_SHIFT, _LOW_TAIL_SHIFT, _LOW_INDEX = 2.33, 0.6, 1.5, 32


class RootCorrection(NamedTuple):
    """The coefficients that make the signed root standard normal; see `calibration_constants`."""

    shift: float = constants.P_VALUE_SHIFT
    skew: float = constants.P_VALUE_SKEW
    skew_decay: float = constants.P_VALUE_SKEW_DECAY
    small_sample_damping: float = constants.P_VALUE_SMALL_SAMPLE_DAMPING


class WhiteningError(NamedTuple):
    """What a test must allow for because the spectrum and the filter came from the data.

    Attributes:
        excess_tolerance: The standard deviation of a systematic error in the excess variance.
        tail_shift: By how much each bin's z-score is lowered at most. A fitted baseline's rare
            large errors make the far tail of the test heavier.
    """

    excess_tolerance: float
    tail_shift: Tensor

    @classmethod
    def from_pipeline(cls, pipeline: WhiteningPipeline, bins: Bins) -> Self:
        tolerance = _CSD_TOLERANCE * pipeline.estimates_csd
        if pipeline.pools_segments:
            tolerance += _POOLING_TOLERANCE + _FILTER_TOLERANCE / pipeline.layout.segment_length
        is_low = pipeline.grid.indices.start + bins.offsets[:-1] < _LOW_INDEX
        tail_shift = torch.where(is_low, _LOW_TAIL_SHIFT, _TAIL_SHIFT).double()
        return cls(
            tolerance, tail_shift * (pipeline.estimates_csd or not pipeline.config.has_reference)
        )


def compute_gaussian_p_value(
    likelihood_ratio: Tensor, summary: Summary, error: WhiteningError | None = None
) -> Tensor:
    """Return the probability that Gaussian noise gives a `likelihood_ratio` at least this large."""
    # The window correlates the points. `correlation` is the sum of the fourth powers of their
    # correlation coefficients, which is close to 1 unless the window's `duty_cycle` is small.
    duty_cycle = 1 / summary.inflation
    overlap = (2 * duty_cycle - 1).clamp(min=0)
    correlation = (2 * duty_cycle**3 + overlap**3) / (3 * duty_cycle**4)
    is_rounding_error = (summary.excess < 0) & (likelihood_ratio < _ROUNDING_TOLERANCE)
    z_score = compute_z_score(
        likelihood_ratio.masked_fill(is_rounding_error, 0) / correlation,
        summary.excess,
        summary.count / correlation,
        summary.dof,
        RootCorrection(),
    )
    if error and error.excess_tolerance:
        z_score = z_score * (1 + summary.count * error.excess_tolerance**2).rsqrt()
    if error:
        z_score = z_score - ((z_score - _TAIL_START) / 2).clamp_(min=0).minimum(error.tail_shift)
    return torch.special.erfc(z_score / 2**0.5) / 2


def compute_z_score(
    likelihood_ratio: Tensor, excess: Tensor, count: Tensor, dof: int, correction: RootCorrection
) -> Tensor:
    """Return the signed root of `likelihood_ratio` of `count` independent points, bias-corrected.

    Where the best fit is Gaussian, the ratio is zero. There the moment estimate `excess` of the
    excess variance replaces the negative root, so that the result is normal on both sides of zero.
    """
    root_count = count.sqrt()
    skew = correction.skew / (dof + 1)
    score = excess.clamp(max=0) * (dof * (dof + 2) / 8) ** 0.5
    positive_root = likelihood_ratio.sqrt()
    negative_root = root_count * score * torch.exp(-(0.5 + skew) * score)
    decay = torch.exp(-correction.skew_decay * positive_root / root_count)
    shift = correction.shift + skew * decay / (1 + correction.small_sample_damping / root_count)
    return positive_root + negative_root + shift / root_count
