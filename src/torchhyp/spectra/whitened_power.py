"""What `whiten` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from .bins import Bins, BinsLike
from .power import Power
from .transients import Transients


@dataclass(eq=False, repr=False)
class WhitenedPower(Power):
    """`Power` with a record of how it was made. Tensors are ``[..., frequency]`` unless noted.

    Attributes:
        baseline: The one-sided PSD that was divided out. Over channels, its geometric mean.
        periodogram: One-sided, in the series' units squared per Hz. Over segments or
            channels, its mean.
        unleveled_values: ``values`` before each segment was divided by its own level. For
            segments, ``unleveled_values · baseline / dof`` is their periodogram.
        times: Each segment's center in seconds from the first sample, if there are segments to
            tell apart. It broadcasts to ``values``.
        channel_power: For joint channels, the same before they were joined.
        is_decorrelated: Whether joint channels were mixed, so that ``values`` are no channel's own.
        is_leakage_dominated: True where the power is mostly leakage or rounding.
        is_included: False at the frequencies that ``exclude`` lists, ``[frequency]``.
        inflation: The factor by which the window raises the variance of a bin's mean, ``[...]``.
        used_fraction: The fraction of the samples that entered the fit, ``[...]``.
        band: The band's edges in Hz.
        bin_range: The part of a default band that a count of bins covers, if not all of it.
        transients: In seconds and Hz. ``row`` indexes the flattened batch.
        is_cut: Whether a series' transients were kept out of the fit, ``[...]``.
        invalid_series: Why a series could not be used, by its index in the flattened batch.
    """

    values: Tensor
    frequencies: Tensor
    mask: Tensor
    baseline: Tensor
    periodogram: Tensor
    unleveled_values: Tensor
    is_leakage_dominated: Tensor
    is_included: Tensor
    inflation: Tensor
    used_fraction: Tensor
    band: tuple[float, float]
    bin_range: tuple[float, float] | None
    transients: Transients
    is_cut: Tensor
    invalid_series: dict[int, str]
    dof: int = 2
    times: Tensor | None = None
    channel_power: "WhitenedPower | None" = None
    is_decorrelated: bool = False

    def build_bins(self, bins: BinsLike) -> Bins:
        return Bins.from_frequencies(self.frequencies, bins, self.band, self.bin_range)

    def compute_bin_means(self, values: Tensor, bins: Bins) -> Tensor:
        """Return the means of ``values`` over the included frequencies of each bin."""
        if self.is_included.all():
            return bins.reduce(values, "mean")
        sums = bins.reduce(values.where(self.is_included, 0), "sum")
        return sums / bins.count_flags(self.is_included)

    def join_channels(self) -> Self:
        """Take the last batch axis as the channels of one point."""
        count = self.batch_shape[-1]
        return replace(
            self,
            values=self.values.sum(-2),
            unleveled_values=self.unleveled_values.sum(-2),
            times=None
            if self.times is None
            else self.times[..., 0, :]
            if self.times.ndim > 1
            else self.times,
            channel_power=self,
            mask=self.mask.all(-2),
            baseline=self.baseline.log().mean(-2).exp(),
            periodogram=self.periodogram.mean(-2),
            is_leakage_dominated=self.is_leakage_dominated.any(-2),
            inflation=self.inflation.mean(-1),
            used_fraction=self.used_fraction.mean(-1),
            transients=self.transients._replace(row=self.transients.row // count),
            is_cut=self.is_cut.any(-1),
            invalid_series={row // count: reason for row, reason in self.invalid_series.items()},
            dof=self.dof * count,
        )


def pool_segments(
    mean: WhitenedPower, chunks: Sequence[tuple[Tensor, Tensor, Tensor]], times: Tensor
) -> WhitenedPower:
    """List every segment's points beside the others of their frequency.

    Each of the ``chunks`` holds values, periodogram and mask, ``[segment, series, frequency]``.
    """
    values, periodogram, mask = (
        torch.cat(parts).movedim(0, -1).reshape(*mean.batch_shape, -1)
        for parts in zip(*chunks, strict=True)
    )
    names = ("frequencies", "baseline", "periodogram", "is_leakage_dominated", "is_included")
    repeated = {name: getattr(mean, name).repeat_interleave(len(times), -1) for name in names}
    return replace(
        mean,
        values=values,
        mask=mask,
        unleveled_values=periodogram.mul_(mean.dof).div_(repeated["baseline"]),
        times=times.repeat(len(mean.frequencies)),
        **repeated,
    )
