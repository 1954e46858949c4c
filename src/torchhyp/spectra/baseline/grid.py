"""Cells of adjacent frequencies: the grid on which a baseline is estimated."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...tensors import iter_chunks

FIRST_INDEX = 9  # the cells cover at least the Fourier indices from here up


class BaselineGrid:
    """A partition of the Fourier indices from ``start`` to below ``stop``.

    Cells hold 8 frequencies up to index 2¹⁴ and double in width for each factor 4 beyond, so
    that their number grows only as the square root of the series' length. A mean over many
    segments is precise enough to need narrower ones.
    """

    def __init__(self, stop: int, device: torch.device, segment_count: int = 1) -> None:
        self.stop = stop
        min_width = 8 if segment_count < 8 else 4 if segment_count < 32 else 2
        self._runs: list[tuple[int, int, int]] = []  # first index, cell count, width
        width = min_width
        while (16 * width) ** 2 < stop:
            width *= 2
        while width >= min_width:
            lowest = (8 * width) ** 2 if width > min_width else FIRST_INDEX + 1 - min_width
            count = (stop - lowest) // width
            stop -= count * width
            self._runs.insert(0, (stop, count, width))
            width //= 2
        self.device, self.start = device, stop
        self.width = torch.cat(
            [torch.full((n,), w, dtype=torch.float64, device=device) for _, n, w in self._runs]
        )
        self.center = self.start + self.width.cumsum(0) - (self.width + 1) / 2
        self.edges = pad(self.width.cumsum(0).long(), (1, 0)) + self.start

    def locate_cells(self, index: Tensor) -> Tensor:
        """Return the cell of each Fourier ``index``, or the nearest."""
        cell = torch.searchsorted(self.edges, index.contiguous(), right=True) - 1
        return cell.clamp_(0, len(self.width) - 1)

    def iter_blocks(self, row_count: int) -> Iterator[tuple[slice, slice, int]]:
        """Yield runs of equally wide cells: their Fourier indices, their cells, and the width."""
        first_cell = 0
        for start, count, width in self._runs:
            for chunk in iter_chunks(count, 2 * row_count * width, self.device):
                points = slice(start + chunk.start * width, start + chunk.stop * width)
                yield points, slice(first_cell + chunk.start, first_cell + chunk.stop), width
            first_cell += count

    def reduce_cells(self, values: Tensor, statistic: Callable[[Tensor, slice], Tensor]) -> Tensor:
        """Return one number a cell: ``statistic`` maps ``[row, cell, width]`` and those cells."""
        return torch.cat(
            [
                statistic(values[:, points].unflatten(-1, (-1, width)), cells)
                for points, cells, width in self.iter_blocks(len(values))
            ],
            dim=-1,
        )

    def expand_cells(self, values: Tensor, shape: torch.Size) -> Tensor:
        """Give each Fourier index the value of its cell, or zero outside the cells."""
        expanded = values.new_zeros(shape)
        for points, cells, width in self.iter_blocks(len(values)):
            expanded[:, points].unflatten(-1, (-1, width)).copy_(values[:, cells, None])
        return expanded

    def build_interpolant(self, means: Tensor) -> Callable[[slice, int], Tensor]:
        """Return parabolas with the cell ``means``, mapping cells to ``[row, cell, width]``."""
        # A spectrum reflects at Nyquist, but may fall or rise steeply towards 0 Hz.
        padded = torch.cat([means[:, 1:2].lerp(means[:, :1], 2), means, means[:, -1:]], -1)
        before, after = padded[:, :-2], padded[:, 2:]
        terms = torch.stack([means, (after - before) / 2, (after + before) / 2 - means], -1)

        def evaluate_cells(cells: slice, width: int) -> Tensor:
            x = (torch.arange(width, dtype=means.dtype, device=means.device) + 0.5) / width - 0.5
            return terms[:, cells] @ torch.stack([torch.ones_like(x), x, x**2 - (x**2).mean()])

        return evaluate_cells


@functools.lru_cache(maxsize=4)
def get_baseline_grid(stop: int, device: torch.device, segment_count: int) -> BaselineGrid:
    """Return a shared grid, so that what is derived from it is computed once too."""
    with torch.inference_mode(False):
        return BaselineGrid(stop, device, segment_count)
