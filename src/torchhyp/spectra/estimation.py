"""Stage 4 of `pipeline`: the spectrum under a periodogram, its lines, and where it is resolved."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..numerics.stencils import dilate_mask
from ..tensors import allocate_buffer
from .baseline import resolution_masks
from .baseline.fitting import compute_log_means, fit_baseline
from .baseline.grid import BaselineGrid
from .baseline.outliers import CellBridge, find_outlier_cells
from .fourier import Periodogram
from .lines import CellContext, SpectralLines, detect_lines

_PEAK_RADIUS = 3  # cells around a narrow peak that count as resolved, however steep they are


@dataclass(frozen=True)
class SpectrumEstimate:
    """Each tensor is ``[row, frequency]`` over the band.

    Attributes:
        baseline: The one-sided PSD: the noise floor, or a reference.
        is_resolved: False where the transform cannot resolve the spectrum.
        is_leakage_dominated: True where the power is mostly leakage or rounding.
        lines, is_line: If they were searched for, the lines and the frequencies that they affect.
        floor: If ``baseline`` is a reference and lines were searched for, the fitted floor.
        scale: If it was fitted to this periodogram alone, the factor that whitens the Fourier
            coefficients. The baseline lies a little higher, by the shortfall of the fit.
    """

    baseline: Tensor
    is_resolved: Tensor
    is_leakage_dominated: Tensor
    lines: SpectralLines | None = None
    is_line: Tensor | None = None
    floor: Tensor | None = None
    scale: Tensor | None = None

    @property
    def is_floor(self) -> Tensor:
        """True at the resolved frequencies that no line affects."""
        return self.is_resolved if self.is_line is None else self.is_resolved & ~self.is_line

    def share_baseline(self, channel_count: int) -> Self:
        """Give each run of ``channel_count`` rows the geometric mean of their baselines."""
        shared = self.baseline.unflatten(0, (-1, channel_count)).log().mean(1).exp()
        return replace(self, baseline=shared.repeat_interleave(channel_count, 0), scale=None)


def estimate_spectrum(
    periodogram: Periodogram, indices: slice, grid: BaselineGrid, detects_lines: bool
) -> SpectrumEstimate:
    """Fit a smooth baseline under the periodogram's lines, at the Fourier ``indices``."""
    power = periodogram.power
    log_gain = _compute_log_gain(periodogram, grid)
    peak_power, has_excess = find_outlier_cells(periodogram, log_gain, grid)
    log_level, log_variance, log_shortfall = fit_baseline(
        periodogram, CellBridge(has_excess, log_gain, grid), grid
    )
    is_dominated = (
        _find_dominated_cells(log_level, peak_power, log_gain, periodogram, grid) & ~has_excess
    )
    is_sharp = resolution_masks.find_sharp_cells(log_level, grid, periodogram.segment_count)
    is_resolved = ~(is_dominated | is_sharp & ~dilate_mask(peak_power > 0, _PEAK_RADIUS))

    baseline, scale = (allocate_buffer(*power.shape, like=power) for _ in range(2))
    scale[:, : grid.start] = scale[:, grid.stop :] = 0
    interpolate = grid.build_interpolant(-log_level / 2)
    for points, cells, width in grid.iter_blocks(len(power)):
        block = torch.exp(interpolate(cells, width).flatten(1), out=scale[:, points])
        inverse = block.square().mul_(periodogram.gain[:, points]).unflatten(-1, (-1, width))
        shortfall = log_shortfall[:, cells, None].exp()
        torch.div(shortfall, inverse, out=baseline[:, points].unflatten(-1, (-1, width)))
    spectrum = SpectrumEstimate(
        baseline[:, indices],
        grid.expand_cells(is_resolved, power.shape)[:, indices],
        grid.expand_cells(is_dominated, power.shape)[:, indices],
        scale=None if periodogram.is_average else scale[:, indices],
    )
    if not detects_lines:
        return spectrum
    ratio = torch.mul(power, scale, out=allocate_buffer(*power.shape, like=power)).mul_(scale)
    if periodogram.is_average:
        ratio /= periodogram.relative_mean
    context = CellContext(log_variance, has_excess, is_resolved)
    lines, is_line = detect_lines(ratio, periodogram, context, grid)
    lines = lines.select((lines.index >= indices.start) & (lines.index < indices.stop))
    return replace(spectrum, lines=lines, is_line=is_line[:, indices])


def adopt_reference(
    periodogram: Periodogram,
    indices: slice,
    grid: BaselineGrid,
    detects_lines: bool,
    reference: Tensor,
) -> SpectrumEstimate:
    """Take ``reference`` as the baseline, and find where the window distorts it."""
    power = periodogram.power
    is_dominated = is_blurred = torch.zeros_like(reference, dtype=torch.bool)
    if periodogram.intervals.taper:
        log_gain = _compute_log_gain(periodogram, grid)
        peak_power, _ = find_outlier_cells(periodogram, log_gain, grid)
        log_means = compute_log_means(power, grid)
        is_dominated = _find_dominated_cells(log_means, peak_power, log_gain, periodogram, grid)
        is_dominated = grid.expand_cells(is_dominated, power.shape)[:, indices]
        is_blurred = resolution_masks.find_blurred_points(periodogram.gain[:, indices] * reference)
    spectrum = SpectrumEstimate(reference.clone(), ~(is_dominated | is_blurred), is_dominated)
    if not detects_lines:
        return spectrum
    fitted = estimate_spectrum(periodogram, indices, grid, detects_lines)
    return replace(spectrum, lines=fitted.lines, is_line=fitted.is_line, floor=fitted.baseline)


def _compute_log_gain(periodogram: Periodogram, grid: BaselineGrid) -> Tensor:
    return periodogram.gain[:, grid.center.long()].log_()


def _find_dominated_cells(
    log_level: Tensor,
    peak_power: Tensor,
    log_gain: Tensor,
    periodogram: Periodogram,
    grid: BaselineGrid,
) -> Tensor:
    """Return the cells whose power is mostly leakage or rounding. A line's own cells are not."""
    rounding_power = periodogram.rounding_psd * log_gain.exp()
    is_rounding = log_level.exp() < rounding_power + periodogram.rounding_power
    if not periodogram.intervals.taper:
        return is_rounding
    log_with_lines = log_level.maximum((peak_power / grid.width).log())
    is_leakage = resolution_masks.find_leakage_cells(log_with_lines, grid, periodogram.intervals)
    is_leakage |= resolution_masks.find_trend_leakage(log_level, periodogram, grid)
    return is_rounding | is_leakage & ~dilate_mask(peak_power > 0, _PEAK_RADIUS)
