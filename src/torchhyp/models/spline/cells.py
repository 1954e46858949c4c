"""A spectrum summarised in (ln f, ln r): narrow cells of frequency, each with its own summary."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError
from ...spectra.bins import Bins
from ...spectra.power import Power
from ...spectra.summary import Summary
from ...tensors import allocate_buffer, as_numpy, iter_chunks
from .akima import interpolate_akima


@dataclass(frozen=True)
class CellSummaries:
    """Runs of adjacent points.

    Attributes:
        summary: One bin a cell, of r over any pilot curve.
        centers: The mean of ln f in each cell.
        edges: The first frequency of each cell, and then the last of all, in Hz.
        log_pilot: The sum of ln pilot over the points, ``[*batch]``.
    """

    summary: Summary
    centers: Tensor
    edges: Tensor
    log_pilot: Tensor

    def assign_to_knots(self, knots: Tensor) -> Tensor:
        """``[cell, knot]``: 1 where a knot is the closest to a cell in ln f, and otherwise 0."""
        closest = (self.centers[:, None] - knots.log()).abs().argmin(-1)
        return torch.nn.functional.one_hot(closest, len(knots)).to(self.centers)


class SplineData:
    """The points that a spline is fitted to: those from ``low`` to ``high`` Hz."""

    def __init__(self, power: Power, low: float = 0, high: float = math.inf) -> None:
        # The tolerance keeps an endpoint that a knot misses by float32 rounding.
        limits = power.frequencies.new_tensor([low * (1 - 1e-6), high * (1 + 1e-6)])
        span = slice(*torch.searchsorted(power.frequencies, limits).tolist())
        frequencies = power.frequencies[span]
        positive = frequencies[int(torch.searchsorted(frequencies, 0.0, right=True)) :]
        if len(positive) < 2 or positive[0] == positive[-1]:
            raise InputError("a spline needs at least two different frequencies above zero")
        self.frequencies = frequencies.clamp(min=positive[0])
        self.log_frequencies = self.frequencies.log()
        self.values, self.dof = power.values[..., span], power.dof
        self.mask = None if power.mask is None else power.mask[..., span]

    def __len__(self) -> int:
        return len(self.frequencies)

    def find_offsets(self, frequencies: Tensor) -> Tensor:
        return torch.searchsorted(self.frequencies, frequencies.contiguous())

    def build_coarse_cells(self) -> CellSummaries:
        """Return cells uniform in ln f, of at least four points, for knot selection."""
        count = min(1024, max(64, 4 * math.isqrt(len(self))))
        first, last = self.log_frequencies[[0, -1]].tolist()
        uniform_edges = torch.linspace(first, last, count + 1, dtype=torch.float64, device="cpu")[
            :-1
        ].exp()
        return self._summarize_cells(self.find_offsets(uniform_edges.to(self.frequencies)) // 4 * 4)

    def build_knot_cells(
        self, knots: Tensor, cells_per_interval: int, pilot: tuple[Tensor, Tensor, str]
    ) -> CellSummaries:
        """Return cells between adjacent `knots` that summarize r divided by a pilot spline.

        Args:
            knots: In Hz, increasing.
            cells_per_interval: Each covers a similar fraction of the points and of ln f.
            pilot: The spline's knots in Hz, its values there, and its interpolation.
        """
        x, ends = as_numpy(self.log_frequencies), as_numpy(self.find_offsets(knots))
        index, log_knots = np.arange(len(knots)), as_numpy(knots.log())
        fine = _subdivide_intervals(len(knots), 8 * cells_per_interval)
        by_range = np.searchsorted(x, np.interp(fine, index, log_knots))
        by_count = np.interp(fine, index, ends).astype(int)
        candidates = np.union1d(by_range, by_count).clip(max=len(x) - 1)
        position = np.interp(x[candidates], log_knots, index) + np.interp(candidates, ends, index)
        selected = np.searchsorted(
            position / 2, _subdivide_intervals(len(knots), cells_per_interval)
        ).clip(max=len(position) - 1)
        return self._summarize_cells(torch.tensor(candidates[selected], device=knots.device), pilot)

    def _summarize_cells(
        self, starts: Tensor, pilot: tuple[Tensor, Tensor, str] | None = None
    ) -> CellSummaries:
        # Points at one frequency stay together.
        first = self.frequencies[torch.cat([starts.new_zeros(1), starts])].unique()
        edges = torch.cat([first, self.frequencies[-1:]])
        offsets = self.find_offsets(edges)
        offsets[-1] = len(self)
        bins = Bins(edges, offsets)

        values, log_pilot = self.values, self.values.new_zeros(self.values.shape[:-1])
        if pilot is not None:
            values, log_pilot = self._divide_by_pilot(*pilot)
        if self.mask is not None:
            values = values.where(self.mask, 0)  # a masked point may be NaN
        power = Power(values, self.frequencies, dof=self.dof, mask=self.mask)
        return CellSummaries(
            Summary.of(power, bins), bins.reduce(self.log_frequencies, "mean"), edges, log_pilot
        )

    def _divide_by_pilot(
        self, knots: Tensor, knot_values: Tensor, interpolation: str
    ) -> tuple[Tensor, Tensor]:
        values, total = (
            allocate_buffer(*self.values.shape, like=self.values),
            torch.zeros_like(knot_values[..., 0]),
        )
        for chunk in iter_chunks(len(self), 4 * total.numel(), values.device):
            curve = interpolate_akima(
                knots.log(), knot_values, self.log_frequencies[chunk], interpolation
            )
            total += (curve if self.mask is None else curve * self.mask[..., chunk]).sum(-1)
            torch.mul(self.values[..., chunk], curve.neg_().exp_(), out=values[..., chunk])
        return values, total


def _subdivide_intervals(knots: int, cells_per_interval: int) -> np.ndarray:
    return np.arange((knots - 1) * cells_per_interval) / cells_per_interval
