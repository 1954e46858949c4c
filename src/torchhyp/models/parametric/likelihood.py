"""The likelihood of a set of cells, as a function of the PSD at their centers."""

import math
from typing import Any

import torch
from torch import Tensor

from ...likelihoods import LOG_2PI
from ...spectra.power import Power
from ...spectra.summary import Summary
from ...tensors import allocate_buffer
from ..noise.families import LikelihoodFamily
from ..noise.kernel_sum import BinLikelihood
from .cells import CellLayout, accumulate_table_
from .data import PointGrid

# A point's score is estimated from its power over the pilot, up to this limit. The heavy-tailed
# likelihoods bound the influence of an outlier, and Whittle's does not.
_MAX_RATIO_WITH_SHAPE, _MAX_RATIO_WITHOUT_SHAPE = 100.0, 1e7
_LOG_SPECTRUM_ERROR = 0.01  # how far a wide cell's mean of ln PSD may be from its central value
_SHAPE_GRID_SIZE = 12


class CellPoints:
    """The coordinates of the cells' centers, at which the PSD function is evaluated."""

    def __init__(self, grid: PointGrid, cells: CellLayout) -> None:
        self.cells, self.indices = cells, cells.centers
        self.frequencies, self.times = grid.get_coordinates(self.indices)


class LogPeriodogramFit(CellPoints):
    """Least squares in ln PSD. It needs no pilot, and is well conditioned far from the mode."""

    def __init__(self, grid: PointGrid, cells: CellLayout) -> None:
        super().__init__(grid, cells)
        logs, half_dof = grid.values.log(), grid.values.new_tensor(grid.dof / 2)
        is_positive = grid.values > 0
        bins, (logs, is_positive) = cells.gather_points(logs.nan_to_num_(0, 0, 0), is_positive)
        count = bins.count_flags(is_positive)
        offset = half_dof.digamma() + math.log(2)  # the mean of ln χ²
        self._mean = bins.reduce(logs, "sum") / count.clamp(min=1) - offset
        self._weight = 1 / (half_dof.polygamma(1) / count + _LOG_SPECTRUM_ERROR**2)

    def compute_terms(self, log_psd: Tensor) -> Tensor:
        return (log_psd - self._mean).square() * (self._weight / -2)


class PilotRatio:
    """The points divided by a pilot PSD ``[*batch, channel or 1, frequency, segment or 1]``."""

    def __init__(self, grid: PointGrid, pilot: Tensor) -> None:
        self.grid, self.values, self.log_pilot = grid, grid.values / pilot, pilot.log_()

    def get_log_pilot(self, indices: Tensor) -> Tensor:
        return self.log_pilot[..., indices[0], indices[1].clamp(max=self.log_pilot.shape[-1] - 1)]

    def sum_log_pilot(self) -> Tensor:
        """Return the sum of ln pilot over the unmasked points, ``[*batch, channel]``."""
        logs, mask = self.log_pilot.expand_as(self.values), self.grid.mask
        return (logs if mask is None else logs.where(mask, 0)).sum((-2, -1))

    def build_score_table(self, family: LikelihoodFamily) -> Tensor:
        """Return summed-area tables of the scores, and of their observed and expected squares."""
        dof, mask = family.dof, self.grid.mask
        limit = _MAX_RATIO_WITH_SHAPE if family.shape_name else _MAX_RATIO_WITHOUT_SHAPE
        table = allocate_buffer(2, *self.values.shape, like=self.values)
        scores = torch.clamp(self.values, max=limit * dof, out=table[0]).sub_(dof).div_(2)
        torch.addcmul(scores.new_tensor(dof / 4), scores, scores, value=0.5, out=table[1])
        return accumulate_table_(table if mask is None else table.mul_(mask))


class CellLikelihood(CellPoints):
    """ln L of the whitened points, with each channel's divided by the window's inflation.

    The window correlates neighbouring points, so there are fewer independent ones by that factor.
    The division is about the maximum for a constant variance, which does not depend on the model.

    Attributes:
        constant: The part of ln L that no cell holds, ``[*batch]``. NaN without usable data.
    """

    def __init__(self, ratio: PilotRatio, cells: CellLayout, family: LikelihoodFamily) -> None:
        grid = ratio.grid
        super().__init__(grid, cells)
        self._family, self.log_pilot = family, ratio.get_log_pilot(self.indices)
        self._weight = grid.inflation.reciprocal()[..., None]
        self._band_count = len(grid.bands)
        self._band_indices = torch.searchsorted(grid.bands.offsets, self.indices[0], right=True) - 1

        masks = () if grid.mask is None else (grid.mask,)
        bins, (values, *mask) = cells.gather_points(ratio.values, *masks)
        if family.shape_name:
            frequencies = values.new_zeros(()).expand(values.shape[-1])  # `bins` has the offsets
            point_mask: Any = next(iter(mask), None)
            power = Power.from_validated(values, frequencies, grid.dof, point_mask, grid.inflation)
            self._bin_likelihood = BinLikelihood(family, Summary.of(power, bins))
        else:
            count = bins.count_flags(*mask) if mask else bins.sizes.to(values.dtype)
            self._half_dimensions = count * (grid.dof / 2) * self._weight
            self._half_sum = bins.reduce(values, "sum") / 2 * self._weight

        half_dimensions = grid.count_points() * (grid.dof / 2)
        log_variance = (grid.whitened_sum / (2 * half_dimensions)).log()
        reference = (-half_dimensions * (log_variance + LOG_2PI + 1)).where(half_dimensions > 0, 0)
        jacobian = (grid.log_baseline - ratio.sum_log_pilot()) * (grid.dof / 2)
        constant = reference.lerp(jacobian, self._weight[..., 0]).sum(-1)
        self.constant = constant.where(half_dimensions.sum(-1) > 0, math.nan)

    def compute_terms(self, log_psd: Tensor, y: Tensor) -> Tensor:
        """Return each cell's term at ``log_psd[..., channel, cell]`` and ``y[..., band]``."""
        a = log_psd - self.log_pilot
        if not self._family.shape_name:
            return -(self._half_dimensions * (a + LOG_2PI)).addcmul(self._half_sum, (-a).exp())
        y = (y[..., self._band_indices] if self._band_count > 1 else y)[..., None, :]
        if self._family.scale_name != "variance":
            a = a + self._family.compute_shift("variance", y)
        return self._bin_likelihood(a, y) * self._weight

    def estimate_shape(self, log_psd: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Return the y ``[*batch, band]`` between ``low`` and ``high`` that fits best."""
        shape = (*self.constant.shape, self._band_count)
        if not self._family.shape_name:
            return log_psd.new_zeros(*shape[:-1], 0)
        offsets = torch.arange(_SHAPE_GRID_SIZE, device=log_psd.device).double() + 0.5
        offsets = (offsets / _SHAPE_GRID_SIZE - 0.5).view(-1, *[1] * len(shape))
        y, width, margin = ((low + high) / 2).expand(shape), high - low, 0.01 * (high - low)
        for _ in range(2):
            trials = (y + width * offsets).clamp(low + margin, high - margin)
            terms = self.compute_terms(log_psd, trials).sum(-2)
            # The slope selects the start of the plateau that Gaussian data give.
            totals = (-0.2 * trials).index_add_(-1, self._band_indices, terms)
            y = trials.gather(0, totals.nan_to_num(-math.inf).argmax(0, keepdim=True))[0]
            width = width * 2 / _SHAPE_GRID_SIZE
        return y
