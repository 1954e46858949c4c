"""Stage 6 of `pipeline`: combine segments into the points that a model fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from ..tensors import concatenate_chunks
from .baseline.levels import BlockLevelNormalizer
from .config import WhiteningConfig
from .estimation import SpectrumEstimate
from .fourier import Periodogram
from .frequency_grid import FrequencyGrid
from .intervals import SampleIntervals
from .normalization import WhitenedChunk
from .segmentation import SegmentLayout
from .usage import ChunkUsage, DataUsage
from .whitened_power import WhitenedPower

_AVERAGED_FIELDS = ("power", "gain", "rounding_psd", "rounding_power")


def concatenate_series[Chunk: (SpectrumEstimate, WhitenedChunk)](chunks: Sequence[Chunk]) -> Chunk:
    """Join chunks of one segment along the series axis, which is the last but one."""
    joined: dict[str, Any] = {}
    for field in fields(chunks[0]):
        parts = [getattr(chunk, field.name) for chunk in chunks]
        if isinstance(parts[0], Tensor):
            rows = concatenate_chunks([part.flatten(0, -2) for part in parts])
            joined[field.name] = rows if parts[0].ndim == 2 else rows[None]
        elif parts[0] is not None:
            joined[field.name] = parts[0].concatenate(parts)
    return replace(chunks[0], **joined)


class PeriodogramAverage:
    """The geometric mean over segments, to which a change of level adds no noise."""

    def __init__(self, config: WhiteningConfig) -> None:
        self._config, self._segment_index = config, 0
        self._log_sum: Tensor | float = 0.0
        self._weight_sum: Tensor | float = 0.0

    def add_chunk(self, periodogram: Periodogram, usage: ChunkUsage) -> None:
        segment_count, series_count = usage.is_usable.shape
        weights = usage.is_usable.double()
        if self._config.transients == "cut":  # they count only if no segment is quiet
            weights = weights.where(~usage.has_uncut_transient, 1e-14 * weights)
        if self._config.segments == "joint":
            # Fitted to all segments, the baseline would take scatter out of their sum. Fitted to
            # two in three, its own error puts as much back.
            weights[(2 - self._segment_index) % 3 :: 3] *= 1e-3
        self._segment_index += segment_count
        logs = (
            torch.cat([getattr(periodogram, name) for name in _AVERAGED_FIELDS], -1)
            .clamp_(min=1e-300)
            .log_()
        )
        logs = logs.view(segment_count, series_count, -1)
        self._log_sum = self._log_sum + torch.einsum("gs,gsf->sf", weights, logs)
        self._weight_sum = self._weight_sum + weights.sum(0)[:, None]
        window = periodogram.intervals
        whole_rows = SampleIntervals.from_whole_rows(logs[0, :, :1].expand(-1, window.row_length))
        self._intervals = replace(whole_rows, taper=window.taper)

    def compute_mean(self) -> Periodogram:
        assert isinstance(self._weight_sum, Tensor)
        means = (self._log_sum / self._weight_sum.clamp(min=1e-300)).exp_()
        size = means.shape[-1] // 2 - 1
        columns = dict(zip(_AVERAGED_FIELDS, means.split([size, size, 1, 1], -1), strict=True))
        count = self._weight_sum.clamp(min=1)
        return Periodogram(
            **columns, intervals=self._intervals, segment_count=count, is_average=True
        )


@dataclass(frozen=True)
class SegmentPoints:
    """Some segments of every series, with the channels separate.

    Attributes:
        values, mask: As they are fitted, ``[segment, series, frequency]``.
        chunk: The same over the common baseline only.
        segments: Which of all segments these are.
    """

    values: Tensor
    mask: Tensor
    chunk: WhitenedChunk
    segments: slice


class SegmentAccumulator:
    """Sums whitened chunks over their segments. A single segment passes through without a copy."""

    def __init__(
        self,
        layout: SegmentLayout,
        config: WhiteningConfig,
        grid: FrequencyGrid,
        spectrum: SpectrumEstimate,
        usage: DataUsage,
    ) -> None:
        self._layout, self._config, self._grid = layout, config, grid
        self._spectrum, self._usage, self._mask = spectrum, usage, spectrum.is_resolved
        self._segment_index, self._levels = 0, None
        self._sums: dict[str, Tensor] = {}
        if layout.combines_segments and config.has_segment_levels:
            inflation = float(usage.inflation.median())
            self._levels = BlockLevelNormalizer(
                grid.indices, spectrum.baseline, spectrum.is_floor, inflation
            )
            self._mask = self._mask & self._levels.is_valid

    def add_chunk(self, chunk: WhitenedChunk) -> SegmentPoints:
        segments = slice(self._segment_index, self._segment_index + len(chunk.values))
        self._segment_index = segments.stop
        terms = {"values": chunk.values, "periodogram": chunk.periodogram}
        if self._levels:
            terms["values"], terms["level"] = self._levels.normalize(chunk.values)
        if not self._layout.combines_segments:
            self._sums = {name: term[0] for name, term in terms.items()}
            return SegmentPoints(chunk.values, self._mask[None], chunk, segments)
        is_fitted = self._usage.is_fitted[segments]
        for name, term in terms.items():
            total = torch.einsum("gs,gsf->sf", is_fitted.double(), term)
            self._sums[name] = total.add_(self._sums.get(name, 0))
        return SegmentPoints(terms["values"], self._mask & is_fitted[..., None], chunk, segments)

    def build_power(self, bin_range: tuple[float, float] | None) -> WhitenedPower:
        """Return one point a frequency: the sum of joint segments, or the mean of pooled ones."""
        usage, layout, shape = self._usage, self._layout, self._layout.batch.batch_shape
        values, periodogram = self._sums["values"], self._sums["periodogram"]
        baseline, unleveled_values, dof, times = self._spectrum.baseline, values, 2, None
        if layout.combines_segments:
            count = usage.is_fitted.sum(0)[:, None]
            periodogram = periodogram / count
            if self._config.segments == "joint":
                dof *= int(count.max())
            else:
                values = unleveled_values = values / count
            if self._levels:
                baseline = baseline * self._levels.average_levels(self._sums["level"], count)
                unleveled_values = dof * periodogram / baseline
        elif layout.series_starts is not None:
            starts = layout.series_starts.view(shape)[
                (0,) * (len(shape) - 1 - self._config.has_joint_channels)
            ]
            times = (
                starts[..., None].double() + layout.input_length / 2
            ) / layout.batch.sample_rate
        if usage.invalid_series:
            for tensor in (values, baseline, periodogram):
                tensor[list(usage.invalid_series)] = math.nan
        return WhitenedPower(
            values=values.view(*shape, -1),
            frequencies=self._grid.frequencies,
            mask=self._mask.view(*shape, -1),
            baseline=baseline.view(*shape, -1),
            periodogram=periodogram.view(*shape, -1),
            unleveled_values=unleveled_values.view(*shape, -1),
            is_leakage_dominated=self._spectrum.is_leakage_dominated.view(*shape, -1),
            is_included=self._grid.is_included,
            inflation=usage.inflation.view(shape),
            used_fraction=usage.used_fraction.view(shape),
            band=self._grid.band,
            bin_range=bin_range,
            transients=usage.transients,
            is_cut=usage.is_cut.view(shape),
            invalid_series=usage.invalid_series,
            dof=dof,
            times=times,
        )
