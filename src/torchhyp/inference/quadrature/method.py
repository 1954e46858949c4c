"""Numerical integration of posteriors with one or two coordinates per element."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...errors import InputError, validate_count
from ...kernels.cuda_graph import GraphedFunction
from ...models.base import Model
from ...models.noise.families import HyperbolicFamily, LikelihoodFamily
from ...models.noise.priors import NoisePriors
from ...models.protocols import SupportsProfileLikelihood, SupportsQuadrature
from ...tensors import concatenate_chunks, iter_chunks
from ..posterior import Posterior
from .dense import integrate_densely
from .dense_grid import DenseGrid
from .grid import Grid, GridDraws
from .lognormal_grid import LognormalGrid
from .ridge import RidgeResult, RidgeSettings, integrate_along_ridge

_integrate_with_default_priors = GraphedFunction(integrate_along_ridge)


@dataclass(frozen=True)
class Quadrature:
    """Settings for `fit`: the size of the grid on each bin.

    The defaults place quantiles within about 0.02 posterior standard deviations. A row that is
    nearly log-gamma, as under weak priors, needs only half the columns. A bin whose prior has a
    sharp edge or dominates its data gets three times the rows and twice the columns.
    """

    rows: int = 40
    columns: int = 13

    def __post_init__(self) -> None:
        validate_count(self.rows, "rows", 8)
        validate_count(self.columns, "columns", 8)

    def fit_model(self, model: Model, draws: int, seed: int) -> Posterior:
        if not isinstance(model, SupportsQuadrature):
            raise InputError(
                f"method='quadrature' fits only binned models and others that implement "
                f"SupportsQuadrature: use 'hmc' or 'svi' for {type(model).__name__}",
                parameters=("method",),
            )
        grid, statistics = self.integrate_posterior(model)
        sample = GridDraws(grid, draws, seed, model.batch_shape, 2 if model.has_shape else 1)
        return Posterior(model.parameters, sample, statistics, grid=grid)

    def integrate_posterior(self, model: SupportsQuadrature) -> tuple[Grid, dict[str, Tensor]]:
        """Return the grid and its statistics, each ``[*batch]``."""
        if not isinstance(model, SupportsProfileLikelihood):
            dense_grid, log_evidence = self._integrate_densely(model, None)
            return Grid(dense_grid), {"log_evidence": log_evidence.view(model.batch_shape)}
        priors = None if model.noise_priors.is_default else model.noise_priors
        result, indices = self._integrate_ridge(model, model.family, priors)
        statistics = {"log_evidence": result.log_evidence.view(model.batch_shape)}
        if priors is None and isinstance(model.family, HyperbolicFamily):
            statistics["likelihood_ratio"] = _convert_to_ratio(model, result)
        base = LognormalGrid(*result[:3], result.spread.float(), result.skew.float())
        if len(indices) == 0:
            return Grid(base), statistics
        patch, result.log_evidence[indices] = self._integrate_densely(model, indices)
        return Grid(base, patch, indices), statistics

    def compute_likelihood_ratio(self, model: SupportsProfileLikelihood) -> Tensor:
        """Return twice the maximum log ratio of the hyperbolic to the Whittle likelihood."""
        result, _ = self._integrate_ridge(model, HyperbolicFamily(model.family.dof), None)
        return _convert_to_ratio(model, result)

    def _integrate_ridge(
        self, model: SupportsProfileLikelihood, family: LikelihoodFamily, priors: NoisePriors | None
    ) -> tuple[RidgeResult, Tensor]:
        """Return the result, and the indices of the elements for which it is inaccurate."""
        node_count = (self.columns + 1) // 2 | 1
        summary = model.summary
        tensors = (
            summary.weights.flatten(0, -2),
            summary.exponent.flatten(),
            summary.count.flatten(),
        )

        def integrate_elements(indices: Tensor | None) -> RidgeResult:
            chunks = []
            for elements in _split_elements(model, indices, self.rows * node_count):
                selected = priors and priors.select_elements(model.batch_shape, elements)
                is_precise = indices is not None
                settings = RidgeSettings(family, selected, self.rows, node_count, is_precise)
                is_graphed = priors is None and not is_precise
                integrate = _integrate_with_default_priors if is_graphed else integrate_along_ridge
                chunks.append(integrate(settings, *(values[elements] for values in tensors)))
            return RidgeResult(*map(concatenate_chunks, zip(*chunks, strict=True)))

        result = integrate_elements(None)
        indices = result.is_inaccurate.nonzero()[:, 0]
        if len(indices) > 0:
            for values, precise_values in zip(result, integrate_elements(indices), strict=True):
                values[indices] = precise_values
            indices = result.is_inaccurate.nonzero()[:, 0]
        return result, indices

    def _integrate_densely(
        self, model: SupportsQuadrature, indices: Tensor | None
    ) -> tuple[DenseGrid, Tensor]:
        row_count, column_count = 3 * self.rows, 2 * self.columns - 1
        chunks = [
            integrate_densely(model.select_elements(elements), row_count, column_count)
            for elements in _split_elements(model, indices, 2 * row_count * column_count)
        ]
        grids, log_evidences = zip(*chunks, strict=True)
        return DenseGrid.concatenate(list(grids)), torch.cat(log_evidences)


def _split_elements(model: SupportsQuadrature, indices: Tensor | None, size: int) -> list:
    """Split `indices`, or else the flattened batch, into chunks of elements of the given `size`."""
    count = model.batch_shape.numel() if indices is None else len(indices)
    chunks = iter_chunks(count, size, model.device, retain_heap=True)
    return [chunk if indices is None else indices[chunk] for chunk in chunks]


def _convert_to_ratio(model: SupportsProfileLikelihood, result: RidgeResult) -> Tensor:
    log_ratio = result.max_log_likelihood.view(model.batch_shape) - model.whittle_maximum
    return log_ratio.clamp_(min=0).mul_(2)
