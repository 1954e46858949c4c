"""The points of a parametric fit, arranged by channel, frequency and segment."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...errors import InputError, validate_count
from ...spectra.bins import Bins, BinsLike
from ...spectra.power import Power
from ...spectra.whitened_power import WhitenedPower
from ..signal.inputs import parse_bands


@dataclass(frozen=True)
class PointGrid:
    """Tensors are ``[*batch, channel, frequency, segment]`` unless noted.

    Attributes:
        values: Squared norms in the data's units, with the mean ``dof`` × PSD. Zero where masked.
        mask: False at points to leave out, or None if there are none.
        times: The center of each segment in seconds, ``[segment]``, if known.
        bands: The bands of the shape parameter. They span all of ``frequencies``.
        inflation: The factor by which the window raises variances, ``[*batch, channel]``.
        log_baseline: The sum of ln baseline over the points, ``[*batch, channel]``.
        whitened_sum: The sum of the whitened values, ``[*batch, channel]``.
        channel_shape: The axes of the power's batch that ``channel`` flattens.
    """

    values: Tensor
    mask: Tensor | None
    frequencies: Tensor
    times: Tensor | None
    dof: int
    bands: Bins
    inflation: Tensor
    log_baseline: Tensor
    whitened_sum: Tensor
    channel_shape: torch.Size

    @classmethod
    def from_power(
        cls, power: Power, bands: BinsLike, shared_axes: int | None, spectrum_axes: int, times: bool
    ) -> Self:
        """Arrange ``power`` for a function with ``spectrum_axes`` channel axes, and ``times``."""
        is_joint = getattr(power, "channel_power", None) is not None
        power = getattr(power, "channel_power", None) or power
        if isinstance(power, WhitenedPower) and power.is_decorrelated:
            raise InputError(
                "power= has correlated channels, and a PSD has no cross-spectra: combine them "
                "into independent ones, such as A, E and T, or fit one",
                parameters=("power",),
            )
        axes = _resolve_axes(power, shared_axes, spectrum_axes, times, is_joint)
        arrange = axes.arrange_points
        values = arrange(_compute_squared_norms(power))
        mask = None if power.mask is None else arrange(power.mask)
        if mask is not None and getattr(power, "invalid_series", None):
            mask = mask & ~values.isnan()  # the other channels and segments still count
        frequencies, bins, selected = _select_frequencies(
            power.frequencies[:: axes.pooled_count].contiguous(), mask, bands
        )
        span = (..., selected, slice(None))
        values, mask = values[span], None if mask is None else mask[span]
        mask = None if mask is None or mask.all() else mask
        whitened = values = _apply_mask(values, mask, 0)
        log_baseline = torch.zeros_like(whitened[..., 0, 0])
        if isinstance(power, WhitenedPower):
            baseline = _apply_mask(arrange(power.baseline)[span], mask, 1)
            whitened, log_baseline = values / baseline, baseline.log().sum((-2, -1))
        inflation = arrange(power.inflation[..., None], is_per_point=False).nanmean((-2, -1))
        return cls(
            values,
            mask,
            frequencies,
            axes.extract_times(power) if times else None,
            power.dof,
            bins,
            inflation.nan_to_num(1),
            log_baseline,
            whitened.sum((-2, -1)),
            axes.channel_shape,
        )

    @property
    def batch_shape(self) -> torch.Size:
        return self.values.shape[:-3]

    def get_coordinates(self, indices: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the frequencies and times at ``indices[2, point]``."""
        return self.frequencies[indices[0]], None if self.times is None else self.times[indices[1]]

    def count_points(self) -> Tensor:
        """Return the number of unmasked points, ``[*batch, channel]``."""
        if self.mask is None:
            return torch.full_like(self.inflation, math.prod(self.values.shape[-2:]))
        return self.mask.count_nonzero((-2, -1)).to(self.values.dtype)


@dataclass(frozen=True)
class _PowerAxes:
    """The roles of a power's axes.

    Attributes:
        segment_axis: The negative index in the batch of the segments of one fit, if any.
        pooled_count: The number of segments that are interleaved along the frequency axis.
    """

    batch_shape: torch.Size
    channel_shape: torch.Size
    segment_axis: int | None
    pooled_count: int

    def arrange_points(self, tensor: Tensor, is_per_point: bool = True) -> Tensor:
        """Map ``[*power.batch_shape, point]`` to ``[*batch, channel, frequency, segment]``."""
        if self.segment_axis is None:
            tensor = tensor.unflatten(-1, (-1, self.pooled_count if is_per_point else 1))
        else:
            tensor = tensor.movedim(self.segment_axis - 1, -1)
        return tensor.reshape(*self.batch_shape, self.channel_shape.numel(), *tensor.shape[-2:])

    def extract_times(self, power: Any) -> Tensor:
        times = power.times
        return times[: self.pooled_count] if self.segment_axis is None else times.flatten(1)[:, 0]


def _resolve_axes(
    power: Power, shared_axes: int | None, spectrum_axes: int, has_times: bool, is_joint: bool
) -> _PowerAxes:
    shape, times = list(power.batch_shape), getattr(power, "times", None)
    is_apart = times is not None and times.ndim > 1 and times.shape[-1] == 1
    pooled_count = 1
    if times is not None and not is_apart:
        pooled_count = int(torch.searchsorted(power.frequencies, power.frequencies[0], right=True))
    if has_times and times is None:
        raise InputError(
            "psd_function= has a times argument, which needs the power of whiten with "
            "segment_duration=, and segments='pooled' or 'apart'",
            parameters=("psd_function",),
        )
    segment_axis = (-2 if is_joint else -1) if is_apart else None
    # The fewest trailing axes that cover the joint channels, the spectra and the times.
    required = max(int(is_joint), spectrum_axes)
    if segment_axis is not None and (has_times or required >= -segment_axis):
        required += 1
    if required > len(shape):
        raise InputError(
            f"psd_function= returns {spectrum_axes} channel axes, which the power's batch shape "
            f"{tuple(power.batch_shape)} lacks",
            parameters=("psd_function",),
        )
    if shared_axes is None:
        shared_axes = required
    validate_count(shared_axes, "shared_axes", required, len(shape))
    batch_shape, channel_shape = (
        shape[: len(shape) - shared_axes],
        shape[len(shape) - shared_axes :],
    )
    if segment_axis is not None and shared_axes >= -segment_axis:
        del channel_shape[segment_axis]
    else:
        segment_axis = None
    return _PowerAxes(
        torch.Size(batch_shape), torch.Size(channel_shape), segment_axis, pooled_count
    )


def _is_pooled(power: WhitenedPower) -> bool:
    return power.times is not None and power.times.ndim == 1


def _compute_squared_norms(power: Power) -> Tensor:
    """Return ``dof`` times each point's periodogram.

    Whitened values times a fitted baseline exceed it by the baseline's small bias correction.
    """
    if not isinstance(power, WhitenedPower):
        return power.values
    if _is_pooled(power):
        return power.unleveled_values * power.baseline
    return power.periodogram * power.dof


def _select_frequencies(
    frequencies: Tensor, mask: Tensor | None, bands: BinsLike
) -> tuple[Tensor, Bins, Tensor | slice]:
    """Return the frequencies that are in a band and not always masked, the bands and the index."""
    bins = parse_bands(frequencies, bands)
    index: Tensor | slice = bins.span
    offsets = bins.offsets - bins.offsets[0]
    if mask is not None:
        is_used = mask.reshape(-1, *mask.shape[-2:])[:, index].any(0).any(-1)
        if is_used.any() and not is_used.all():
            used = is_used.nonzero()[:, 0]
            index, offsets = used + bins.span.start, torch.searchsorted(used, offsets)
    if frequencies[index][-1] == 0:
        raise InputError("power= must have a frequency above zero", parameters=("power",))
    return frequencies[index].contiguous(), Bins(bins.edges, offsets), index


def _apply_mask(values: Tensor, mask: Tensor | None, fill_value: float) -> Tensor:
    return values if mask is None else values.where(mask, fill_value)
