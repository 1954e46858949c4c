"""A second fit, by a more reliable method, of the elements that failed their checks."""

import math

import torch
from torch import Tensor

from ..models.base import Model
from ..models.protocols import (
    SupportsElementSelection,
    SupportsProfileLikelihood,
    SupportsQuadrature,
)
from .convergence import REFIT_PREFIX
from .hmc.method import HMC
from .posterior import Posterior
from .quadrature.method import Quadrature

_MIN_HMC_DRAWS = 1000


def refit_failed_elements(model: Model, posterior: Posterior, seed: int) -> Posterior:
    """Replace the draws and evidence of each usable element that has not converged.

    Quadrature refits them if the model supports it, and otherwise HMC. ``statistics["refitted"]``
    marks them, and HMC's diagnostics get the prefix ``refit_``.
    """
    is_failed = model.is_usable & ~posterior.converged
    statistics = posterior.statistics | {"refitted": is_failed}
    indices = is_failed.flatten().nonzero()[:, 0]
    if len(indices) == 0:
        return Posterior(posterior.parameters, posterior.draw_source, statistics)

    is_selectable = isinstance(model, SupportsProfileLikelihood) or (
        isinstance(model, SupportsElementSelection) and not isinstance(model, SupportsQuadrature)
    )
    z = posterior.coordinates
    draw_count = z.shape[0] * z.shape[1]
    refit = _fit_reliably(
        model.select_elements(indices) if is_selectable else model,  # type: ignore[attr-defined]
        draw_count,
        seed,
    )
    selection = slice(None) if is_selectable else indices
    draws = refit.coordinates.reshape(-1, refit.batch_shape.numel(), z.shape[-1])
    thinned = draws[:: len(draws) // draw_count][:draw_count, selection]
    merged = z.reshape(draw_count, -1, z.shape[-1]).index_copy(1, indices, thinned)

    def merge_statistic(values: Tensor, name: str) -> Tensor:
        replacements = refit.statistics[name].flatten()[selection]
        return values.flatten().index_copy(0, indices, replacements).view(model.batch_shape)

    statistics["log_evidence"] = merge_statistic(posterior.log_evidence, "log_evidence")
    missing = torch.full_like(posterior.log_evidence, math.nan)
    for name in ("r_hat", "ess", "divergence_rate"):
        if name in refit.statistics:
            statistics[REFIT_PREFIX + name] = merge_statistic(missing, name)
    return Posterior(posterior.parameters, merged.view(z.shape), statistics)


def _fit_reliably(model: Model, draw_count: int, seed: int) -> Posterior:
    """Return a posterior with at least `draw_count` draws in all."""
    if isinstance(model, SupportsQuadrature):
        return Quadrature().fit_model(model, draw_count, seed)
    return HMC.for_model(model).fit_model(model, max(_MIN_HMC_DRAWS, draw_count // 2), seed)
