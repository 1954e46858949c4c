"""The summed time series of millions of binaries, each from its own waveform.

A binary's envelope is sampled over 1.5 times the duration of the data, under a window whose
spectrum is five bins wide. Its transform is added to one long spectrum, and the final series is
divided by the window. Unlike truncated waveforms, this is accurate up to both ends.

Two optimizations apply. Binaries that share a carrier are summed before their transform. The
envelope of a binary with negligible chirp is periodic up to a phase, so one orbit is computed.
"""

import math

import numpy as np
import scipy.fft
import torch
from torch import Tensor

from ..errors import InputError
from ..simulation import validate_sampling
from ..tensors import allocate_buffer, iter_chunks
from .catalog import Catalog, as_catalog
from .constants import ARM_LENGTH, ASTRONOMICAL_UNIT, LIGHT_SPEED, SAMPLE_INTERVAL
from .noise import validate_generation
from .orbits import ORBITAL_PERIOD, Constellation
from .response import SourceTerms, compute_envelope, iter_envelope_chunks

_PADDING_FACTOR = 1.499  # so that four years and their margins fit in six orbits
_WINDOW_BINS, _WINDOW_SHAPE = 5, 10.2
_MAX_PHASE_ERROR = 1e-3  # radians, from treating an envelope as periodic
_SORT_BLOCK_SIZE = 2**21  # binaries that are sorted together
_STRAIN_UNIT = 1e-22  # a unit in which single precision does not underflow
_MAX_FLOAT32_SAMPLES = 512  # samples in an envelope whose phases single precision can hold
_MAX_HALF_WIDTH = 2**19  # bins to each side of a carrier


def synthesize(
    catalog: Catalog,
    samples: int,
    sample_rate: float = 1 / SAMPLE_INTERVAL,
    *,
    keep: Tensor | None = None,
    generation: int = 1,
) -> Tensor:
    """Sum the binaries' signals in A, E and T, ``[3, time]``, to 1e-3 of the amplitude in A.

    Binaries that reach the Nyquist frequency are omitted, as by an anti-aliasing filter.

    Args:
        catalog: The binaries, or a table of them. The result is on their device.
        samples: The length of the series, which starts at time zero.
        sample_rate: The sample rate in Hz.
        keep: False for binaries to omit, ``[source]``. Unlike indexing, it copies nothing.
        generation: The TDI generation, 1 or 2.

    Example:
        >>> synthesize(Catalog(1e-22, [2e-3, 3e-3], 0, 0, 0.5, 0, 1.0, 0.2), 1000).shape
        torch.Size([3, 1000])
    """
    validate_sampling(samples, sample_rate)
    validate_generation(generation)
    catalog = as_catalog(catalog)
    device = catalog.parameters.device
    if keep is not None:
        keep = torch.as_tensor(keep, device=device)
        if keep.dtype != torch.bool or keep.shape != (len(catalog),):
            raise InputError(
                f"keep= must be a boolean mask of shape ({len(catalog)},)", parameters=("keep",)
            )
    accumulator = _SpectrumAccumulator(samples, sample_rate, generation, device)
    with torch.autocast(device.type, enabled=False):  # the envelopes need all of float32
        for start in range(0, len(catalog), _SORT_BLOCK_SIZE):
            rows = slice(start, start + _SORT_BLOCK_SIZE)
            accumulator.add_binaries(
                catalog.parameters[:, rows], keep if keep is None else keep[rows]
            )
    return accumulator.compute_series()


class _SpectrumAccumulator:
    """The summed spectrum over the padded span, with time measured from its center."""

    def __init__(
        self, samples: int, sample_rate: float, generation: int, device: torch.device
    ) -> None:
        self.samples, self.generation, self.device = samples, generation, device
        self.duration = samples / sample_rate
        if self.duration > ORBITAL_PERIOD:
            self.orbit_count = math.ceil(_PADDING_FACTOR * self.duration / ORBITAL_PERIOD)
            self.length = _find_smooth_length(self.orbit_count * ORBITAL_PERIOD * sample_rate)
        else:
            self.orbit_count = 1
            min_length = math.ceil(_PADDING_FACTOR * samples) + 64
            self.length = scipy.fft.next_fast_len(min_length, real=True)
        self.span, self.margin = self.length / sample_rate, (self.length - samples) // 2
        self.start = -self.margin / sample_rate
        self.center = self.start + self.span / 2
        like = torch.empty(0, dtype=torch.cdouble, device=device)
        self.spectrum = allocate_buffer(3, self.length // 2 + 1, like=like).zero_()

    def add_binaries(self, parameters: Tensor, keep: Tensor | None) -> None:
        """Group the binaries by envelope sampling, sort them by carrier, and add each group."""
        _, f0, fdot, *_, latitude = parameters
        frequency = f0 + fdot * self.center
        spacing = 2 * self.orbit_count  # an even bin has equal phases at the start and the center
        carrier = spacing * (frequency * (self.span / spacing)).round().long()
        is_periodic = fdot.abs() < _MAX_PHASE_ERROR / (math.pi * ORBITAL_PERIOD * self.duration / 2)
        periods = torch.where(is_periodic, self.orbit_count, 1)
        # Widths are rounded up to eight steps per octave, to limit the number of groups.
        min_half_width = self._compute_half_width(frequency, fdot, latitude) / periods
        half_width = (
            ((8 * min_half_width.log2()).ceil() / 8).exp2().ceil().clamp(max=_MAX_HALF_WIDTH).long()
        )

        is_included = carrier + half_width * periods < self.length // 2
        is_included = is_included if keep is None else is_included & keep
        if (is_included & (half_width == _MAX_HALF_WIDTH)).any():
            raise InputError("a binary chirps too fast to be treated as nearly monochromatic")
        group_keys = (half_width * (self.orbit_count + 1) + periods).where(is_included, -1)
        order = (group_keys * self.length + carrier.clamp(0, self.length - 1)).argsort()
        unique_keys, counts = group_keys[order].unique_consecutive(return_counts=True)
        for key, indices in zip(unique_keys.tolist(), order.split(counts.tolist()), strict=True):
            if key >= 0:
                self._add_group(parameters, carrier, indices, *divmod(key, self.orbit_count + 1))

    def _compute_half_width(self, frequency: Tensor, fdot: Tensor, latitude: Tensor) -> Tensor:
        """Return the half-width in bins: four yearly harmonics, Doppler, chirp and window."""
        max_delay = (ASTRONOMICAL_UNIT * latitude.cos().abs() + 2 * ARM_LENGTH) / LIGHT_SPEED
        doppler = 2 * math.pi * max_delay * (frequency.abs() + fdot.abs() * (self.span / 2))
        harmonics = 4 + doppler + 2 * doppler ** (1 / 3)
        chirp = fdot.abs() * (self.span**2 / 2)
        return harmonics * (self.span / ORBITAL_PERIOD) + chirp + (self.orbit_count + _WINDOW_BINS)

    def _add_group(
        self, parameters: Tensor, carriers: Tensor, indices: Tensor, half_width: int, periods: int
    ) -> None:
        """Add binaries whose envelopes repeat ``periods`` times, of ``2 * half_width`` samples."""
        n, period = 2 * half_width, self.span / periods
        dtype = torch.float32 if n <= _MAX_FLOAT32_SAMPLES else torch.float64
        times = self._build_indices(n) * (period / n) - period / 2
        geometry = Constellation.from_time_grid(self.start, period, n, self.device, dtype)
        geometry = geometry._replace(times=times.to(dtype))
        centers = (self._build_indices(periods) - (periods - 1) / 2) * period
        window = _evaluate_window(self._build_indices(n * periods) / (n * periods))
        window *= _STRAIN_UNIT / (2 * n * periods)

        for chunk in iter_chunks(len(indices), n * periods // 2 + 2 * n, self.device):
            carrier = carriers[indices[chunk]]
            sources = self._center_sources([row[indices[chunk]] for row in parameters], carrier)
            phase = math.pi * centers * (2 * sources.frequency_offset + sources.drift * centers)
            phasors = torch.cat([phase.cos(), phase.sin()], -1).T.to(dtype)
            unique_carriers, carrier_index = carrier.unique_consecutive(return_inverse=True)
            sums = phasors.new_zeros(2 * periods, len(unique_carriers), 6 * n)
            for rows in iter_envelope_chunks(len(carrier), half_width, self.device):
                selected = sources.select_rows(rows, dtype)
                real, imaginary = compute_envelope(selected, geometry, self.generation)
                components = torch.cat([*real, *imaginary], -1)
                _add_weighted_rows(sums, carrier_index[rows], phasors[:, rows], components)
            cos, sin = sums.view(2, periods, -1, 2, 3, n).permute(0, 3, 4, 2, 1, 5)
            envelopes = torch.complex(cos[0] - sin[1], cos[1] + sin[0]).flatten(2)
            self._add_transforms(torch.fft.fft(envelopes * window), unique_carriers)

    def _center_sources(self, parameters: list[Tensor], carrier: Tensor) -> SourceTerms:
        """Return the source terms, with frequency and phase referred to the span's center."""
        amplitude, f0, fdot, phi0, *angles = parameters
        phase = (phi0 - math.pi * self.center * (2 * f0 + fdot * self.center)).remainder(math.tau)
        frequency = f0 + fdot * self.center
        shifted = torch.stack([amplitude / _STRAIN_UNIT, frequency, fdot, phase, *angles])
        return SourceTerms.from_parameters(shifted, carrier.double() / self.span)

    def _add_transforms(self, transforms: Tensor, carriers: Tensor) -> None:
        """Add ``transforms[3, carrier, bin]``, conjugating those at negative frequencies."""
        count = transforms.shape[-1]
        offsets = torch.arange(count, device=self.device).roll(count // 2) - count // 2
        bins, values = (carriers[:, None] + offsets).flatten(), transforms.flatten(1)
        if carriers.min() <= count // 2:
            values = values.where(bins > 0, values.conj()) * (1 + (bins == 0))
            values, bins = values * (bins.abs() < self.length // 2), bins.abs() % (self.length // 2)
        for spectrum, channel in zip(self.spectrum, values, strict=True):
            spectrum.index_add_(0, bins, channel)

    def compute_series(self) -> Tensor:
        window = _evaluate_window((self._build_indices(self.samples) + self.margin) / self.length)
        series = allocate_buffer(3, self.samples, like=window[:0])
        for channel, spectrum in zip(series, self.spectrum, strict=True):
            padded = torch.fft.irfft(spectrum, self.length, norm="forward")
            torch.div(padded[self.margin : self.margin + self.samples], window, out=channel)
        return series

    def _build_indices(self, count: int) -> Tensor:
        return torch.arange(count, dtype=torch.float64, device=self.device)


def _add_weighted_rows(sums: Tensor, index: Tensor, weights: Tensor, values: Tensor) -> None:
    """Add ``weights[k, i] * values[i]`` to ``sums[k, index[i]]``, for a sorted ``index``."""
    targets, counts = index.unique_consecutive(return_counts=True)
    rows = torch.arange(weights.numel(), device=index.device).view(weights.shape)
    starts = rows[:, counts.cumsum(0) - counts].flatten()
    bags = torch.nn.functional.embedding_bag(
        rows[0].repeat(len(rows)), values, starts, mode="sum", per_sample_weights=weights.flatten()
    )
    sums[:, int(targets[0]) : int(targets[-1]) + 1] += bags.view(len(rows), len(targets), -1)


def _find_smooth_length(length: float) -> int:
    """Return the integer within 1e-5 (relative) of ``length`` with the smallest prime factors."""
    lengths = np.arange(round(length * (1 - 1e-5)), round(length * (1 + 1e-5)) + 1)
    cofactors, factor = lengths.copy(), 2
    while cofactors.min() > 1 and factor**2 <= length:
        divisible = cofactors % factor == 0
        cofactors[divisible] //= factor
        factor += not divisible.any()
    return int(lengths[cofactors.argmin()])


def _evaluate_window(fraction: Tensor) -> Tensor:
    """Evaluate the exponential-of-semicircle window at a ``fraction`` of the span."""
    return (_WINDOW_SHAPE * (2 * (fraction * (1 - fraction)).sqrt() - 1)).exp()
