"""Iterative subtraction of the binaries that are resolvable above noise and confusion."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import validate_positive
from ..numerics.interpolate import interpolate_linear
from ..tensors import iter_chunks
from .averages import build_log_edges, locate_bins
from .catalog import Catalog, as_catalog
from .noise import noise_psd
from .orbits import ORBITAL_PERIOD, Constellation
from .response import (
    SourceTerms,
    compute_envelope,
    compute_long_wavelength_power,
    iter_envelope_chunks,
)

_TIMES_PER_ORBIT = 16  # the power in a channel has yearly harmonics up to the eighth
_LONG_WAVELENGTH_LIMIT = 1e-3  # Hz


@dataclass(frozen=True, eq=False)
class Subtraction:
    """The outcome of `subtract_resolvable`.

    Attributes:
        resolved: True for the binaries that were subtracted, ``[source]``.
        snr: Their SNR against the instrument noise and the final confusion, ``[resolved]``.
        frequencies, confusion: The residual PSD in first-generation TDI, averaged over A and
            E, over time, and in bins 2.3% wide.
        rounds: The number of iterations that subtracted a binary.
    """

    resolved: Tensor
    snr: Tensor
    frequencies: Tensor
    confusion: Tensor
    rounds: int


def subtract_resolvable(catalog: Catalog, duration: float, *, snr: float = 7.0) -> Subtraction:
    """Subtract binaries above ``snr`` and re-estimate the confusion, until none remains.

    Args:
        catalog: The binaries, or a table that `Catalog.from_columns` takes.
        duration: The observation time in seconds.
        snr: The threshold, for A and E together. Infinity subtracts nothing.

    Example:
        >>> catalog = Catalog([1e-22, 1e-24], [3e-3, 5e-3], 0, 0, 0.5, 0, 1.0, 0.2)
        >>> subtract_resolvable(catalog, duration=1e8).resolved
        tensor([ True, False])
    """
    validate_positive(duration, "duration")
    validate_positive(min(snr, 1), "snr")
    catalog = as_catalog(catalog)
    f0, device = catalog["f0"], catalog.parameters.device
    low, high = map(float, f0.aminmax()) if len(f0) else (1e-3, 1e-3)
    edges = build_log_edges(low, high, device)
    centers = (edges[:-1] * edges[1:]).sqrt()

    def compute_binned_psd(f: Tensor, power: Tensor) -> Tensor:
        return torch.zeros_like(centers).index_add_(0, locate_bins(f, edges), power) / edges.diff()

    # Most binaries are below the threshold in instrument noise alone, so they are summed once.
    faint_psd, candidates = torch.zeros_like(centers), [(f0[:0].long(), f0[:0])]
    for rows in iter_chunks(len(catalog), 8, device):
        power = compute_mean_power(catalog[rows], duration)
        is_candidate = 4 * duration * power > snr**2 * noise_psd(f0[rows])
        faint_psd += compute_binned_psd(f0[rows], power * ~is_candidate)
        candidates.append((is_candidate.nonzero().flatten() + rows.start, power[is_candidate]))
    candidate_indices, power = map(torch.cat, zip(*candidates, strict=True))

    f, instrument_psd = f0[candidate_indices], noise_psd(f0[candidate_indices])
    is_unresolved, round_count = torch.ones_like(candidate_indices, dtype=torch.bool), 0
    while True:
        confusion = faint_psd + compute_binned_psd(f, power * is_unresolved)
        noise = instrument_psd + interpolate_linear(centers, confusion, f)
        candidate_snr = (4 * duration * power / noise).sqrt()
        if not (is_unresolved & (candidate_snr > snr)).any():
            break
        is_unresolved, round_count = is_unresolved & (candidate_snr <= snr), round_count + 1
    resolved = torch.zeros_like(f0, dtype=torch.bool)
    resolved.index_fill_(0, candidate_indices[~is_unresolved], True)
    return Subtraction(resolved, candidate_snr[~is_unresolved], centers, confusion, round_count)


def compute_mean_power(catalog: Catalog, duration: float) -> Tensor:
    """Return the mean square of each binary's signal, averaged over A and E."""
    device, step = catalog.parameters.device, min(duration, ORBITAL_PERIOD) / _TIMES_PER_ORBIT
    span = step * _TIMES_PER_ORBIT
    geometry = Constellation.from_time_grid(step / 2, span, _TIMES_PER_ORBIT, device, torch.float64)
    orbit_count, remainder = divmod(duration, span)
    occurrences = orbit_count + ((remainder - geometry.times) / step + 0.5).clamp(0, 1)
    weights = occurrences / (4 * occurrences.sum())

    power = torch.empty_like(catalog["f0"])
    for rows in iter_envelope_chunks(len(catalog), 2, device):
        sources = SourceTerms.from_parameters(catalog.parameters[:, rows], 0.0)
        power[rows] = compute_long_wavelength_power(sources, geometry) @ weights
    indices = torch.nonzero(catalog["f0"] > _LONG_WAVELENGTH_LIMIT).flatten()
    for rows in iter_envelope_chunks(len(indices), _TIMES_PER_ORBIT, device):
        sources = SourceTerms.from_parameters(catalog.parameters[:, indices[rows]], 0.0)
        real, imaginary = compute_envelope(sources, geometry)
        power[indices[rows]] = (real[:2] ** 2 + imaginary[:2] ** 2).sum(0) @ weights
    return power
