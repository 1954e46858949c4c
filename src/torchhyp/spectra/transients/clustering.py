"""From blocks above the threshold to one transient for each event."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .events import Transients
from .layout import BLOCK_LENGTH
from .pyramid import WhitenedPyramid
from .templates import build_bank, measure_band
from .trigger import FAR_BLOCKS

_MAX_BLOCK_DISTANCE = 2
_EXTENT_IN_DURATIONS, _MIN_MARGIN, _MARGIN_FRACTION = 1.6, 4, 0.2
_MAX_LEVEL_FREQUENCY = 0.4  # in cycles per sample of the level; aliases lie above
_RINGING_LENGTH = 64  # samples of a level for which its filters respond to an impulse


class _Groups:
    """Runs of consecutive items. ``is_separated[i]`` is true if item i + 1 starts a new one."""

    def __init__(self, is_separated: Tensor) -> None:
        self.index = pad(is_separated.cumsum(0), (1, 0))
        self.count = int(self.index[-1]) + 1

    def reduce(self, values: Tensor, operation: str) -> Tensor:
        result = values.new_zeros(self.count)
        return result.scatter_reduce_(0, self.index, values, operation, include_self=False)

    def find_maxima(self, values: Tensor) -> Tensor:
        """Return the index of each group's largest value."""
        is_maximum = values == self.reduce(values, "amax")[self.index]
        return self.reduce(torch.arange(len(values), device=values.device) * is_maximum, "amax")


class Detections(NamedTuple):
    """Blocks in order of row and index. ``power`` is the squared SNR for a local variance of 1."""

    row: Tensor
    block: Tensor
    template: Tensor
    power: Tensor

    def select(self, index: Tensor) -> "Detections":
        return Detections(*(column[index] for column in self))

    def group_adjacent(self) -> _Groups:
        return _Groups((self.row.diff() > 0) | (self.block.diff() > _MAX_BLOCK_DISTANCE))


def cluster_detections(
    pyramid: WhitenedPyramid, local_variance: Tensor, detections: Detections
) -> Transients:
    """Return the events, each with the extent that it has at the finest level that detects it.

    A short event also appears at the coarser levels, spread out by their filters. Whether
    anything is really there shows only once it has been masked.
    """
    events, level, peak_power = _cluster_within_levels(pyramid, local_variance, detections)
    layout = pyramid.layout
    ringing = _RINGING_LENGTH * layout.scale[level]
    row_origin = events.row * 4.0 * (layout.lengths[0] + _RINGING_LENGTH * layout.scale[-1])
    start, end = row_origin + events.start, row_origin + events.end
    is_kept = torch.ones_like(level, dtype=torch.bool)
    result, best_power = events, peak_power
    for current in level.unique().tolist():
        members = (level == current).nonzero().flatten()
        reach = ringing.where(level > current, ringing[members[0]] / 8)
        # For every event, the first event of this level that ends after its start.
        position = torch.searchsorted(end[members].cummax(0).values, start - reach)
        other = members[position.clamp(max=len(members) - 1)]
        overlaps = (position < len(members)) & (start[other] < end + reach)
        is_kept &= ~(overlaps & (level > current))
        # A coarse event describes the low frequencies of the loudest finer event within it.
        finer_power = peak_power * (overlaps & is_kept & (level < current))
        loudest = torch.zeros_like(finer_power).scatter_reduce_(0, other, finer_power, "amax")
        is_better = (finer_power > 0) & (finer_power == loudest[other])
        is_better &= peak_power[other] > best_power
        best_power = peak_power[other].where(is_better, best_power)
        is_in_band = result.f_high < _MAX_LEVEL_FREQUENCY / layout.scale[current]
        result = _adopt_coarse_event(result, events.select(other), is_better, is_in_band)
    return result.select(is_kept)


def _adopt_coarse_event(
    fine: Transients, coarse: Transients, is_better: Tensor, is_in_band: Tensor
) -> Transients:
    """Take the SNR and ``f_low`` from a better match, and the rest too if it has the whole band."""
    is_whole = is_better & is_in_band
    return fine._replace(
        time=coarse.time.where(is_whole, fine.time),
        start=coarse.start.minimum(fine.start).where(is_whole, fine.start),
        end=coarse.end.maximum(fine.end).where(is_whole, fine.end),
        f_low=coarse.f_low.where(is_better, fine.f_low),
        f_high=coarse.f_high.where(is_whole, fine.f_high),
        snr=coarse.snr.maximum(fine.snr).where(is_better, fine.snr),
    )


def _cluster_within_levels(
    pyramid: WhitenedPyramid, local_variance: Tensor, detections: Detections
) -> tuple[Transients, Tensor, Tensor]:
    """Join adjacent blocks. Return the events, their levels and their best templates' power."""
    row, block, template, power = detections
    bank, layout = build_bank(row.device), pyramid.layout
    groups = detections.group_adjacent()
    peak = groups.find_maxima(power)

    center, duration = block * BLOCK_LENGTH + bank.offset[template], bank.duration[template]
    # Beside the peak, a long template may be the best only because it reaches the peak.
    extent = duration.clamp(max=BLOCK_LENGTH / 2).index_copy_(0, peak, duration[peak])
    extent *= _EXTENT_IN_DURATIONS
    start, end = groups.reduce(center - extent, "amin"), groups.reduce(center + extent, "amax")
    margin = _MIN_MARGIN + _MARGIN_FRACTION * (end - start)

    # An event raises the local variance around itself, so that is taken from beyond its reach.
    row, level = row[peak], layout.block_level[block[peak]]
    first, last = groups.reduce(block, "amin"), groups.reduce(block, "amax")
    probes = torch.stack([first - FAR_BLOCKS - 2, block[peak], last + FAR_BLOCKS + 2])
    probes.clamp_(layout.start[level] // BLOCK_LENGTH, (layout.stop[level] - 1) // BLOCK_LENGTH)
    variance = local_variance[row, probes].amin(0).double()
    power = power[peak] / variance
    # One template matches only part of a complex event, whose SNR is its excess energy.
    snr = _measure_excess_energy(pyramid, row, first - 1, last + 2, variance).maximum(power).sqrt()

    f_low, f_high = measure_band(pyramid, row, block[peak], variance)
    events = Transients(row, center[peak], start - margin, end + margin, f_low, f_high, snr)
    return events.shift_times(layout.origin[level], layout.scale[level]), level, power


def _measure_excess_energy(
    pyramid: WhitenedPyramid, row: Tensor, start: Tensor, stop: Tensor, variance: Tensor
) -> Tensor:
    """Return a lower bound on the squared SNR in the blocks from ``start`` to ``stop``."""
    event = torch.repeat_interleave(stop - start)
    block = torch.arange(len(event), device=row.device) + (stop - (stop - start).cumsum(0))[event]
    samples = pyramid.gather_windows(row[event], block * BLOCK_LENGTH, BLOCK_LENGTH)
    energy = torch.zeros_like(variance).index_add_(0, event, samples.double().square().sum(-1))
    sample_count = BLOCK_LENGTH * (stop - start)
    return energy / variance - sample_count - 2 * (2 * sample_count).sqrt()


def merge_overlapping(events: Transients, sample_count: int) -> Transients:
    """Return ``events`` in order of row and time, within the row, and with overlaps joined."""
    events = events.map_times(lambda time: time.clamp(0, sample_count))
    row_origin = events.row * (sample_count + 2)
    order = (row_origin + events.start).argsort()
    events, row_origin = events.select(order), row_origin[order]
    latest_end = (row_origin + events.end).cummax(0).values
    groups = _Groups((row_origin + events.start)[1:] > latest_end[:-1])
    return events.select(groups.find_maxima(events.snr))._replace(
        start=groups.reduce(events.start, "amin"),
        end=groups.reduce(events.end, "amax"),
        f_low=groups.reduce(events.f_low, "amin"),
        f_high=groups.reduce(events.f_high, "amax"),
    )
