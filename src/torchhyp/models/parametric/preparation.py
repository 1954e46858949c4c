"""From the points to their cells: find the mode, make it the pilot, and refine the cells."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ...errors import InputError
from ..noise.families import LikelihoodFamily
from .cells import CellLayout, build_regular_edges, find_feature_edges, refine_cells
from .data import PointGrid
from .function import SpectrumFunction
from .likelihood import CellLikelihood, CellPoints, LogPeriodogramFit, PilotRatio
from .search import PriorCoordinates, SpectrumObjective

_SEARCH_EDGE_COUNT, _SEARCH_SEGMENT_BLOCKS = 64, 48
_MAX_PILOTS, _MAX_SHAPE_UPDATES = 4, 3
# The pilot is replaced if ln L at the mode exceeds its own by more than this.
_MAX_PILOT_DEFICIT = 2.0
_SMALL_BATCH_SIZE = 8  # up to which more starts, probes and cells cost little


class PreparedLikelihood(NamedTuple):
    """The final cells, the mode z ``[*batch, P]``, and the RMS error of ln L ``[*batch]``."""

    likelihood: CellLikelihood
    mode: Tensor
    error: Tensor


class CellBuilder:
    """Alternates between the mode and the cells, each of which depends on the other."""

    def __init__(
        self,
        grid: PointGrid,
        function: SpectrumFunction,
        coordinates: PriorCoordinates,
        family: LikelihoodFamily,
        shape_bounds: tuple[Tensor, Tensor],
    ) -> None:
        self._grid, self._function, self._coordinates = grid, function, coordinates
        self._family, self._shape_bounds = family, shape_bounds
        is_small = grid.batch_shape.numel() <= _SMALL_BATCH_SIZE
        self._start_count, self._probe_count = (8, 16) if is_small else (3, 4)
        # The posterior of a marginal detection extends far beyond where the refinement probes.
        self._min_edge_count = 192 if is_small and grid.times is None else 16

    def build_likelihood(self) -> PreparedLikelihood:
        block_count = 1 if self._grid.times is None else _SEARCH_SEGMENT_BLOCKS
        rough_fit = LogPeriodogramFit(
            self._grid, self._build_cells(_SEARCH_EDGE_COUNT, block_count)
        )
        objective = self._build_objective(rough_fit, rough_fit.compute_terms)
        u = objective.search_globally(self._coordinates.draws)[0]

        ratio = self._divide_by_pilot(u)
        features = self._find_features(ratio, u, objective)
        cells = self._build_cells(_SEARCH_EDGE_COUNT, block_count, features)
        u, y, objective, deficit = self._fit_cells(
            CellLikelihood(ratio, cells, self._family), u, True
        )
        for _ in range(_MAX_PILOTS):
            if (deficit > _MAX_PILOT_DEFICIT).any():
                ratio = self._divide_by_pilot(u)
            cells, error = self._refine_cells(ratio, u, objective, features)
            likelihood = CellLikelihood(ratio, cells, self._family)
            u, y, objective, deficit = self._fit_cells(likelihood, u, False)
            if not (deficit > _MAX_PILOT_DEFICIT).any():
                break
        mode = torch.cat([self._coordinates.constrain(u)[0], y], -1)
        return PreparedLikelihood(likelihood, mode, error)

    def _build_cells(self, edge_count: int, block_count: int, *other_edges: Tensor) -> CellLayout:
        grid = self._grid
        edges = build_regular_edges(grid.frequencies, grid.bands, edge_count)
        blocks = torch.arange(block_count + 1, device=edges.device)
        return CellLayout.from_edges(
            torch.cat([edges, *other_edges]), blocks * grid.values.shape[-1] // block_count
        )

    def _build_objective(
        self, points: CellPoints, compute_terms: Callable[[Tensor], Tensor]
    ) -> SpectrumObjective:
        compute_log_psd = functools.partial(
            self._function.compute_log_psd, frequencies=points.frequencies, times=points.times
        )
        size = self._grid.inflation.numel() * points.cells.cell_count
        return SpectrumObjective(
            self._coordinates, compute_log_psd, compute_terms, size, self._start_count
        )

    def _fit_cells(
        self, likelihood: CellLikelihood, start: Tensor, is_global: bool
    ) -> tuple[Tensor, Tensor, SpectrumObjective, Tensor]:
        """Return the mode's u and y, the objective at that y, and its gain over the pilot."""
        u = start
        for iteration in range(_MAX_SHAPE_UPDATES):
            theta = self._coordinates.constrain(u)[0]
            log_psd = self._function.compute_log_psd(
                theta, likelihood.frequencies, likelihood.times
            )
            y = likelihood.estimate_shape(log_psd, *self._shape_bounds)
            objective = self._build_objective(
                likelihood, functools.partial(likelihood.compute_terms, y=y)
            )
            is_search = is_global and iteration == 0
            u = (
                objective.search_globally(u[None]) if is_search else objective.maximize_locally(u)
            )[0]
            fitted = objective.compute_log_psd(self._coordinates.constrain(u)[0])
            total = objective.compute_terms(fitted).sum((-2, -1))
            gain = total - objective.compute_terms(log_psd).sum((-2, -1))
            if not (self._family.shape_name and (gain > _MAX_PILOT_DEFICIT).any()):
                break
        return u, y, objective, total - objective.compute_terms(likelihood.log_pilot).sum((-2, -1))

    def _divide_by_pilot(self, u: Tensor) -> PilotRatio:
        grid = self._grid
        pilot = self._function.evaluate_grid(
            self._coordinates.constrain(u)[0], grid.frequencies, grid.times
        )
        low, high = pilot.flatten(-3).aminmax(dim=-1)
        if not ((low > 0) & high.isfinite()).any():
            is_invalid = ~((pilot > 0) & pilot.isfinite()).movedim(-2, 0).flatten(1).all(1)
            raise InputError(
                "psd_function= must be positive and finite, and at the best parameters found it "
                f"is not at {grid.frequencies[is_invalid][0]:.6g} Hz: correct it, or leave out "
                "that frequency",
                parameters=("psd_function",),
            )
        return PilotRatio(grid, pilot)

    def _find_features(self, ratio: PilotRatio, u: Tensor, objective: SpectrumObjective) -> Tensor:
        """Return edges around the narrow features that the parameters control.

        Cells are probed at a few points, so this one evaluation at all frequencies finds what lies
        between them. It moves the parameters that the data leave free to the top of their priors.
        """
        grid, shift = self._grid, objective.compute_covariance_factor(u).norm(dim=-1)
        is_usable = ratio.values.flatten(-3).sum(-1).isfinite().flatten()
        rows = is_usable.argsort(descending=True, stable=True)[:_SMALL_BATCH_SIZE]
        theta = self._coordinates.constrain(u + 2 * shift)[0]
        theta = theta.reshape(-1, theta.shape[-1])[rows]
        times = None if grid.times is None else grid.times[:1]
        log_psd = self._function.evaluate_grid(theta, grid.frequencies, times)[..., 0].log_()
        log_pilot = ratio.log_pilot[..., 0].reshape(-1, *log_psd.shape[1:])[rows]
        return find_feature_edges(log_psd.sub_(log_pilot).flatten(0, 1))

    def _refine_cells(
        self, ratio: PilotRatio, u: Tensor, objective: SpectrumObjective, features: Tensor
    ) -> tuple[CellLayout, Tensor]:
        generator = torch.Generator().manual_seed(0)
        normal = torch.randn(self._probe_count, u.shape[-1], generator=generator, device="cpu")
        offsets = (normal.to(u) @ objective.compute_covariance_factor(u)).movedim(-2, 0)
        theta = self._coordinates.constrain(u + 1.5 * offsets)[0]

        def compute_log_ratio(indices: Tensor) -> Tensor:
            log_psd = self._function.compute_log_psd(theta, *self._grid.get_coordinates(indices))
            return log_psd - ratio.get_log_pilot(indices)

        cells = self._build_cells(self._min_edge_count, 1, features)
        score_table = ratio.build_score_table(self._family)
        return refine_cells(cells, compute_log_ratio, score_table, self._family.dof)
