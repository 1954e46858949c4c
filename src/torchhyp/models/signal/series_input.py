"""Validation of a time series, and of the interval, gates and band that a signal model uses."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...errors import InputError, build_parameter_error
from ...psd import ParsedPsd, parse_psd
from ...spectra.series_batch import MIN_SAMPLE_COUNT, SeriesBatch
from ...tensors import Device, as_float64
from ...units import strip_unit

_CONTEXT_DURATIONS = 16  # of the interval, on each side of it, from which a PSD is estimated
_DEFAULT_FIRST_INDEX = 8
_MIN_FREQUENCY_COUNT = 8
_INDEX_TOLERANCE = 1e-6


@dataclass(frozen=True)
class SeriesSelection:
    """An interval and a band of some series.

    Attributes:
        samples: ``[..., time]``, in and around the interval, with NaN in gaps and gates.
        interval: The samples that the likelihood uses.
        indices: The band, as indices of the interval's rfft.
        psd: The caller's PSD, if there is one.
    """

    samples: Tensor
    sample_rate: float
    interval: slice
    indices: slice
    psd: ParsedPsd | None

    @classmethod
    def from_input(
        cls,
        x: Any,
        sample_rate: float | None,
        *,
        psd: Any,
        band: Any,
        interval: Any,
        gates: Any,
        device: Device,
    ) -> Self:
        batch = SeriesBatch.from_input(x, sample_rate, device)
        start, stop = _parse_interval(interval, batch)
        margin = _CONTEXT_DURATIONS * (stop - start) if psd is None else 0
        context = slice(max(start - margin, 0), min(stop + margin, batch.sample_count))
        samples = batch.read_rows(context).view(*batch.batch_shape, -1)
        is_gated = _build_gate_mask(gates, batch, context)
        samples = samples.masked_fill(is_gated, math.nan)
        used = slice(start - context.start, stop - context.start)
        selection = cls(samples, batch.sample_rate, used, slice(None), None)
        if not selection.find_valid_series().any():
            raise InputError(
                f"x= needs {MIN_SAMPLE_COUNT} samples in interval= that lie outside gaps and "
                "gates=, are all finite, and are not all equal",
                parameters=("x", "interval", "gates"),
            )
        selection = selection._select_band(band, (0, math.inf))
        if psd is None:
            return selection
        parsed = selection._parse_psd(psd, batch)
        return replace(selection, psd=parsed)._select_band(band, parsed.frequency_range)

    @property
    def sample_count(self) -> int:
        return self.interval.stop - self.interval.start

    @property
    def duration(self) -> float:
        return self.sample_count / self.sample_rate

    @property
    def all_frequencies(self) -> Tensor:
        """Those of the interval's rfft."""
        return _build_frequencies(self.sample_count, self.sample_rate, self.samples.device)

    @property
    def frequencies(self) -> Tensor:
        return self.all_frequencies[self.indices]

    def find_valid_series(self) -> Tensor:
        """Return a mask of the series that have usable samples in the interval."""
        samples = self.samples[..., self.interval]
        is_gap = samples.isnan()
        spread = samples.where(~is_gap, -math.inf).amax(-1) - samples.where(~is_gap, math.inf).amin(
            -1
        )
        return (spread > 0) & spread.isfinite() & ((~is_gap).sum(-1) >= MIN_SAMPLE_COUNT)

    def subtract_template(self, template: Tensor) -> Self:
        """Return the selection less ``template[..., frequency]``, given over the band."""
        spectrum = pad(template * self.sample_rate, (self.indices.start, 0))
        signal = torch.fft.irfft(spectrum.nan_to_num(0, 0, 0), self.sample_count)
        padding = self.interval.start, self.samples.shape[-1] - self.interval.stop
        return replace(self, samples=self.samples - pad(signal, padding))

    def _select_band(self, band: Any, psd_range: tuple[float, float]) -> Self:
        low, high = _DEFAULT_FIRST_INDEX / self.duration, math.inf
        if band is not None:
            low, high = _parse_range(band, "band", "Hz")
        low, high = max(low, psd_range[0]), min(high, psd_range[1], self.sample_rate)
        start = max(math.ceil(low * self.duration - _INDEX_TOLERANCE), 1) if low < high else 1
        stop = math.floor(high * self.duration + _INDEX_TOLERANCE) + 1 if low < high else 1
        stop = min(stop, (self.sample_count + 1) // 2)
        if stop - start < _MIN_FREQUENCY_COUNT:
            raise InputError(
                f"band={band} must hold {_MIN_FREQUENCY_COUNT} frequencies, {1 / self.duration:g} "
                f"Hz apart, below {self.sample_rate / 2:g} Hz and in the range of psd=",
                parameters=("band", "psd"),
            )
        return replace(self, indices=slice(start, stop))

    def _parse_psd(self, psd: Any, batch: SeriesBatch) -> ParsedPsd:
        """Accept an array of values over the band, the interval's rfft or the series' rfft."""
        grid, value_count = self.all_frequencies, (1, *getattr(psd, "shape", ()))[-1]
        if value_count == batch.sample_count // 2 + 1:
            grid = _build_frequencies(batch.sample_count, self.sample_rate, batch.device)
        elif value_count == len(self.frequencies):
            grid = self.frequencies
        parsed = parse_psd(psd, batch.device, grid=grid)
        return (
            parse_psd((grid, parsed.function(grid)), batch.device) if parsed.is_on_grid else parsed
        )


def _build_frequencies(sample_count: int, sample_rate: float, device: torch.device) -> Tensor:
    return torch.fft.rfftfreq(sample_count, 1 / sample_rate, dtype=torch.float64, device=device)


def _parse_range(pair: Any, name: str, unit: Literal["Hz", "s"]) -> tuple[float, float]:
    values = as_float64(strip_unit(pair, unit, name), name)
    if values.shape != (2,) or not values[0] < values[1]:
        raise build_parameter_error(name, pair, f"an increasing pair of numbers, in {unit}")
    return float(values[0]), float(values[1])


def _parse_interval(interval: Any, batch: SeriesBatch) -> tuple[int, int]:
    """Return the indices of the first sample of ``interval``, and of the one after its last."""
    if interval is None:
        return 0, batch.sample_count
    start, end = (time * batch.sample_rate for time in _parse_range(interval, "interval", "s"))
    if not (start >= -0.5 and end <= batch.sample_count + 0.5):
        duration = batch.sample_count / batch.sample_rate
        requirement = f"in seconds from the first sample, between 0 and {duration:g}"
        raise build_parameter_error("interval", interval, requirement)
    first = round(start)
    return first, min(first + round(end - start), batch.sample_count)


def _build_gate_mask(gates: Any, batch: SeriesBatch, context: slice) -> Tensor:
    """Return which samples of ``context`` lie in one of ``gates``, or in the single pair."""
    if not np.iterable(gates := () if gates is None else gates):
        raise build_parameter_error("gates", gates, "a list of (start, end) pairs")
    pairs = list(gates)
    is_gated = torch.zeros(context.stop - context.start, dtype=torch.bool, device=batch.device)
    duration = batch.sample_count / batch.sample_rate
    for gate in [pairs] if pairs and not np.iterable(pairs[0]) else pairs:
        start, end = _parse_range(gate, "gates", "s")
        if end < 0 or start > duration:
            requirement = f"in seconds from the first sample, between 0 and {duration:g}"
            raise build_parameter_error("gates", gate, requirement)
        first = math.floor(max(start, 0) * batch.sample_rate) - context.start
        last = math.ceil(min(end, duration) * batch.sample_rate) - context.start
        is_gated[max(first, 0) : max(last + 1, 0)] = True
    return is_gated
