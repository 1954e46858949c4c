"""The correction from the window's weighted mean of a changing power to its mean over time."""

import torch
from torch import Tensor

from ..numerics.windows import compute_taper_ramp
from ..spectra.intervals import SampleIntervals

TIME_GRID_LENGTH = 512
# The outer quarter of a ramp holds mostly leakage, so the next two quarters extrapolate to it.
_RAMP_WEIGHTS = (0.0, 2.5, 0.5, 1.0)
_MIN_RAMP_SAMPLES = 12  # of the grid, and independent ones of the band


def compute_time_average_factor(
    power: Tensor, intervals: SampleIntervals, kept_count: Tensor, size: Tensor
) -> Tensor:
    """Return the factor ``[row, band]``, from ``power[row, band, time]`` under the taper.

    Of a band's ``size`` frequencies only ``kept_count`` are not masked, and the masks spread that
    fraction of the power evenly over time.
    """
    steps = torch.arange(TIME_GRID_LENGTH, dtype=power.dtype, device=power.device)
    time = (steps + 0.5) * (intervals.row_length / TIME_GRID_LENGTH)
    row = torch.arange(len(power), device=power.device)[:, None]
    interval = intervals.locate_intervals(row, time.long())
    depth = (time - intervals.start[interval]).minimum(intervals.stop[interval] - time)
    depth = (depth * (intervals.row[interval] == row)).clamp(min=0)
    ramp_length = intervals.ramp_lengths[interval].double()
    window = compute_taper_ramp(depth - 0.5, ramp_length).square()[:, None]
    quarter = (len(_RAMP_WEIGHTS) * depth / ramp_length).long().clamp(max=len(_RAMP_WEIGHTS) - 1)
    weights = power.new_tensor(_RAMP_WEIGHTS)[quarter][:, None]

    expected = window.lerp(window.mean(-1, keepdim=True), (1 - kept_count / size)[..., None])
    time_average = (weights * power / expected.clamp(min=1e-3)).sum(-1) / weights.sum(-1)
    factor = time_average / (power.sum(-1) / expected.sum(-1))
    ramp_fraction = (intervals.typical_length * intervals.taper / 2 / intervals.row_length)[:, None]
    is_resolved = kept_count.clamp(max=TIME_GRID_LENGTH) * ramp_fraction >= _MIN_RAMP_SAMPLES
    return factor.where(is_resolved & factor.isfinite(), 1)
