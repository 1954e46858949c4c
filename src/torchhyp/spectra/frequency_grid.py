"""Which Fourier frequencies to analyse."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import InputError, build_parameter_error
from ..tensors import allocate_buffer, as_float64
from .baseline.grid import FIRST_INDEX
from .bins import EDGE_TOLERANCE, MIN_POINTS_PER_BIN
from .config import WhiteningConfig
from .fourier import choose_fft_length
from .segmentation import SegmentLayout

_DEFAULT_FIRST_INDEX = 32  # fewer cycles than this are easily biased by drifts
_NYQUIST_TOLERANCE = 1.01  # an upper edge that is Nyquist, rounded up, is not a mistake


@dataclass(frozen=True)
class FrequencyGrid:
    """The frequencies in the band, of a transform of ``fft_length`` samples.

    Attributes:
        band: Its edges in Hz.
        indices: The Fourier indices within it.
        is_included: False at the ``frequencies`` that ``exclude`` lists.
    """

    fft_length: int
    band: tuple[float, float]
    indices: slice
    frequencies: Tensor
    is_included: Tensor


def build_frequency_grid(
    layout: SegmentLayout,
    config: WhiteningConfig,
    reference_range: tuple[float, float],
    default_first_index: int = _DEFAULT_FIRST_INDEX,
) -> FrequencyGrid:
    """Limit the requested or default band to the frequencies that can be analysed."""
    batch, length = layout.batch, layout.segment_length
    fft_length = choose_fft_length(length) if config.taper else length
    step, nyquist = batch.sample_rate / fft_length, batch.sample_rate / 2
    needs_baseline = config.taper or not config.has_reference
    lowest = (FIRST_INDEX if needs_baseline else 1) * step
    if config.band is None:
        low, high = (batch.metadata and batch.metadata.valid_band) or (0, math.inf)
        low = max(low, needs_baseline * min(default_first_index, length // 64) * step)
        high = min(high, nyquist)
    else:
        low, high = _validate_band(config.band, nyquist)

    band_text = f"the band from {low:g} to {high:g} Hz"
    if low >= reference_range[1] or high <= reference_range[0]:
        raise InputError(
            f"the reference PSD covers {reference_range[0]:g} to {reference_range[1]:g} Hz, none "
            f"of {band_text}"
        )
    low, high = max(low, reference_range[0], lowest), min(high, reference_range[1], nyquist)
    # DC and Nyquist are real, and are left out.
    start = math.ceil(low / step * (1 - EDGE_TOLERANCE))
    stop = min(math.floor(high / step * (1 + EDGE_TOLERANCE)) + 1, (fft_length + 1) // 2)
    if stop - start < MIN_POINTS_PER_BIN:
        raise InputError(
            f"{band_text} holds {max(stop - start, 0)} frequencies, and {MIN_POINTS_PER_BIN} are "
            f"needed: the data resolve {lowest:g} to {nyquist:g} Hz in steps of {step:g} Hz"
        )
    like = torch.empty(0, dtype=torch.float64, device=batch.device)
    frequencies = allocate_buffer(stop - start, like=like)
    torch.arange(start, stop, device=batch.device, out=frequencies)
    frequencies.mul_(batch.sample_rate).div_(fft_length)
    is_included = _mark_included(frequencies, config.exclude, step if config.taper else step / 2)
    return FrequencyGrid(fft_length, (low, high), slice(start, stop), frequencies, is_included)


def trim_band(grid: FrequencyGrid, is_unusable: Tensor) -> tuple[float, float] | None:
    """Return the band without its unusable ends, or None if too little would be left."""
    usable_indices = (~is_unusable).nonzero().flatten()
    if len(usable_indices) < 4 * MIN_POINTS_PER_BIN:
        return None
    first, last = usable_indices[[0, -1]].tolist()
    low = float(grid.frequencies[first]) if first else grid.band[0]
    if last == len(is_unusable) - 1:
        return low, grid.band[1]
    # The margin lets the other series, whose leakage starts a little sooner, be judged too.
    last -= math.isqrt(len(usable_indices)) // 2
    return low, float(grid.frequencies[last : last + 2].mean())


def _validate_band(band: tuple[float, float], nyquist: float) -> tuple[float, float]:
    try:
        low, high = map(float, band)
    except (TypeError, ValueError) as error:
        raise build_parameter_error("band", band, "two frequencies in Hz") from error
    if not 0 <= low < high:
        raise build_parameter_error("band", (low, high), "in Hz, with 0 <= low < high")
    if low >= nyquist or _NYQUIST_TOLERANCE * nyquist < high < math.inf:
        raise InputError(
            f"band={(low, high)} reaches outside the data, which end at the Nyquist frequency, "
            f"{nyquist:g} Hz",
            parameters=("band",),
        )
    return low, high


def _mark_included(
    frequencies: Tensor, excluded_bands: Sequence[tuple[float, float]], margin: float
) -> Tensor:
    if not len(excluded_bands):
        return torch.ones_like(frequencies, dtype=torch.bool)
    edges = as_float64(excluded_bands, "exclude", frequencies.device)
    if edges.shape[-1] != 2 or not (edges.diff() >= 0).all():
        raise InputError("exclude= must list bands as (low, high) in Hz", parameters=("exclude",))
    low, high = edges.view(-1, 2).T
    # A frequency is outside every band where as many have ended as have started.
    started_count = torch.searchsorted((low - margin).sort().values, frequencies)
    ended_count = torch.searchsorted((high + margin).sort().values, frequencies, right=True)
    if not (is_included := started_count == ended_count).any():
        raise InputError("exclude= covers every frequency", parameters=("exclude",))
    return is_included
