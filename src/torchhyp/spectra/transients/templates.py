"""Matched filtering of single blocks with a dense bank of sine-Gaussians."""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...numerics.windows import build_tukey_window
from ...tensors import iter_chunks
from .layout import BLOCK_LENGTH, PADDING
from .pyramid import WhitenedPyramid
from .trigger import build_quadrature_pairs

SNIPPET_LENGTH = 2 * PADDING
BANK_ORIGIN = PADDING - BLOCK_LENGTH // 2  # the index in a waveform of the block's first sample
_DURATIONS = (0.5, 1.2, 2.3, 4.4, 8.4, 16.0, 30.0, 56.0)  # τ of the envelope exp(-t²/τ²)
_LATTICE_STEP = 0.33  # in units of √π·τ in time, and of its inverse in frequency
_MIN_BAND_DURATION = 8.0  # shorter templates are too broad to locate the edges of a band
_MIN_BAND_SNR, _MAX_BAND_RANGE = 5.0, 100.0
_BROAD_DURATION = _DURATIONS[3]


class TemplateBank(NamedTuple):
    """``waveforms`` is ``[2, template, time]``. ``offset`` is from the block's first sample."""

    waveforms: Tensor
    offset: Tensor
    frequency: Tensor
    duration: Tensor


@functools.cache
def build_bank(device: torch.device) -> TemplateBank:
    options: dict[str, Any] = {"dtype": torch.float32, "device": device}
    parameters = []
    for duration in _DURATIONS:
        width = math.sqrt(math.pi) * duration
        step = max(1, round(_LATTICE_STEP * width))
        radius = -(-(BLOCK_LENGTH // 2 + min(round(duration), 8)) // step) * step
        offset = torch.arange(-radius, radius + 1, step, **options) + BLOCK_LENGTH // 2
        count = round(0.5 * width / _LATTICE_STEP)
        frequency = torch.arange(0.5, count, **options) / (2 * count)
        parameters.append(torch.cartesian_prod(offset, frequency, offset.new_tensor([duration])))
    offset, frequency, duration = torch.cat(parameters).T[..., None]
    time = torch.arange(SNIPPET_LENGTH, **options) - BANK_ORIGIN - offset
    # The envelope ends where it is negligible: subnormal numbers would slow the matrix product.
    envelope = (time / duration).square_().clamp_(max=25).neg_().exp_() * (
        time.abs() < 5 * duration
    )
    envelope *= build_tukey_window(SNIPPET_LENGTH, 0.2, device)
    waveforms = build_quadrature_pairs(envelope, 2 * math.pi * frequency * time)
    return TemplateBank(
        waveforms, *(values[:, 0].double() for values in (offset, frequency, duration))
    )


def find_broad_templates(frequency: Tensor) -> Tensor:
    """Return the index of a short template near each ``frequency``."""
    bank = build_bank(frequency.device)
    is_broad = (bank.duration - _BROAD_DURATION).abs() < 0.01
    index = (is_broad & (bank.offset == BLOCK_LENGTH // 2)).nonzero().flatten()
    return index[(bank.frequency[index] - frequency[..., None]).abs().argmin(-1)]


def _gather_snippets(pyramid: WhitenedPyramid, row: Tensor, block: Tensor) -> Tensor:
    """Return the samples that the bank spans around each block, in float64."""
    return pyramid.gather_windows(row, block * BLOCK_LENGTH - BANK_ORIGIN, SNIPPET_LENGTH).double()


def _correlate_bank(pyramid: WhitenedPyramid, row: Tensor, block: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``power[candidate, template]`` in float32, and the unit of each of its rows."""
    snippets = _gather_snippets(pyramid, row, block)
    norm = torch.linalg.vector_norm(snippets, dim=-1, keepdim=True).clamp_(min=1)
    waveforms = build_bank(row.device).waveforms
    products = snippets.div_(norm).float() @ waveforms.flatten(0, 1).T
    return torch.add(*products.square_().chunk(2, -1)), norm[:, 0].square_()


def match_templates(pyramid: WhitenedPyramid, row: Tensor, block: Tensor) -> tuple[Tensor, Tensor]:
    """Return each block's largest squared SNR for unit variance, and the index of its template."""
    power, template = row.new_empty(len(row), dtype=torch.float64), torch.empty_like(row)
    for chunk in iter_chunks(len(row), len(build_bank(row.device).offset), row.device):
        powers, unit = _correlate_bank(pyramid, row[chunk], block[chunk])
        largest, template[chunk] = powers.max(-1)
        power[chunk] = largest * unit
    return power, template


def compute_detrended_power(
    pyramid: WhitenedPyramid, row: Tensor, block: Tensor, template: Tensor
) -> Tensor:
    """Return the squared SNR of ``template`` once a cubic is removed from the snippet.

    A drift is largest at the ends of the data, where it would pass for a transient.
    """
    snippets = _gather_snippets(pyramid, row, block)[..., None]
    time = torch.linspace(-1, 1, SNIPPET_LENGTH, dtype=snippets.dtype, device=row.device)
    basis = torch.linalg.vander(time, N=4) * (snippets != 0)
    gram = basis.mT @ basis
    gram.diagonal(dim1=1, dim2=2).add_(1e-9)
    snippets -= basis @ torch.linalg.solve_ex(gram, basis.mT @ snippets).result
    waveforms = build_bank(row.device).waveforms[:, template].transpose(0, 1)
    return (waveforms.double() @ snippets).square_().sum((1, 2))


def measure_band(pyramid: WhitenedPyramid, row: Tensor, block: Tensor, variance: Tensor) -> Tensor:
    """Return ``[2, candidate]``: the range of frequencies in which templates are significant."""
    bank, bands = build_bank(row.device), variance.new_empty(2, len(row))
    for chunk in iter_chunks(len(row), len(bank.offset), row.device):
        powers, unit = _correlate_bank(pyramid, row[chunk], block[chunk])
        largest, best = powers.max(-1)
        minimum = (_MIN_BAND_SNR**2 * variance[chunk] / unit).maximum(largest / _MAX_BAND_RANGE**2)
        is_included = powers > minimum[:, None]
        is_included &= bank.duration >= bank.duration[best, None].clamp(min=_MIN_BAND_DURATION)
        is_included.scatter_(-1, best[:, None], True)
        half_width = 1.2 / (math.pi * bank.duration)
        bands[0, chunk] = (bank.frequency - half_width).where(is_included, 1).amin(-1)
        bands[1, chunk] = (bank.frequency + half_width).where(is_included, 0).amax(-1)
    return bands.clamp_(0, 0.5)
