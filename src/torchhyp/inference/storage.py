"""Conversion between a posterior and the groups of a netCDF file."""

import json
import os
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from ..errors import InputError
from ..io.archive import read_groups
from ..models.parameter_classes import find_parameters_class
from ..models.parameters import Parameters, StoredParameters
from .posterior import Posterior
from .quadrature.dense_grid import DenseGrid
from .quadrature.grid import Grid, GridDraws, RowGrid
from .quadrature.lognormal_grid import LognormalGrid
from .serialization import PATCH_PREFIX, build_groups

_GROUP_NAMES = ("posterior", "sample_stats", "model")
# Counts of draws over all elements, at 56 bytes each. Above the first, only the second are stored.
_MAX_STORED_DRAWS, _PREVIEW_DRAWS = 2**19, 2**16


def load_posterior(path: str | os.PathLike[str]) -> Posterior:
    """Open a file that `Posterior.save` wrote, or a report's ``result.nc``, on the CPU."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"there is no file at {path}")
    groups = read_groups(path, _GROUP_NAMES)[0]
    try:
        return deserialize_posterior(groups)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} holds no torchhyp posterior, or is damaged") from error


def serialize_posterior(
    posterior: Posterior, batch_dims: Sequence[Hashable], max_draws: int | None = None
) -> dict[str, xr.Dataset]:
    """``batch_dims`` names the axes of independent series.

    Of a large quadrature fit, only the first draws are stored; its grid and seed restore them all.
    ``max_draws`` sets that limit, over all elements.
    """
    source, element_count = posterior.draw_source, posterior.batch_shape.numel()
    if max_draws is None:
        is_large = (
            isinstance(source, GridDraws) and source.count * element_count > _MAX_STORED_DRAWS
        )
        max_draws = _PREVIEW_DRAWS if is_large else _MAX_STORED_DRAWS
    return build_groups(posterior, batch_dims, max(1, max_draws // element_count))


def deserialize_posterior(groups: dict[str, xr.Dataset]) -> Posterior:
    metadata = json.loads(groups["model"].attrs["model"])
    layout = json.loads(groups["model"].attrs.get("layout", "{}"))  # absent in format 1
    statistics = _load_tensors(groups["sample_stats"], has_draws=False)
    transitions = _load_tensors(groups["sample_stats"], has_draws=True)
    kind, has_aligned_columns, z = (
        metadata.pop("kind"),
        metadata.pop("upright"),
        transitions.pop("z"),
    )
    if (parameters_class := find_parameters_class(kind)) is None:
        parameters, z = _restore_named_draws(groups["posterior"], layout, z.ndim - 1)
        return Posterior(parameters, z, statistics, transitions=transitions)
    grid = _restore_grid(_load_tensors(groups["model"], has_draws=False), has_aligned_columns)
    sample: Tensor | GridDraws = z
    if grid is not None and layout.get("draws", 0) > z.shape[1]:
        sample = GridDraws(grid, layout["draws"], layout["seed"], z.shape[2:-1], z.shape[-1])
    parameters = parameters_class.from_json(metadata)
    return Posterior(parameters, sample, statistics, grid=grid, transitions=transitions)


def _load_tensors(group: xr.Dataset, has_draws: bool) -> dict[str, Tensor]:
    return {
        str(name): torch.tensor(array.values, device="cpu")
        for name, array in group.items()
        if ("draw" in array.dims) == has_draws
    }


def _restore_grid(tensors: dict[str, Tensor], has_aligned_columns: bool) -> Grid | None:
    if not tensors:
        return None
    patch_names = [name for name in tensors if name.startswith(PATCH_PREFIX)]
    patch: dict[str, Any] = {
        name.removeprefix(PATCH_PREFIX): tensors.pop(name) for name in patch_names
    }
    base: RowGrid = (
        DenseGrid(**tensors, has_aligned_columns=has_aligned_columns)
        if "log_density" in tensors
        else LognormalGrid(**tensors)
    )
    indices = patch.pop("indices", None)
    return Grid(base, DenseGrid(**patch) if patch else None, indices)


def _restore_named_draws(
    group: xr.Dataset, layout: dict[str, Any], leading_rank: int
) -> tuple[Parameters, Tensor]:
    """Return the stored values as parameters and their z, without the class that computed them."""
    variables = layout.get("variables") or {name: name for name in group.data_vars}
    arrays = {name: group[variable] for name, variable in variables.items()}
    axes = {name: dict(list(array.sizes.items())[leading_rank:]) for name, array in arrays.items()}
    columns = [array.values.reshape(*array.shape[:leading_rank], -1) for array in arrays.values()]
    plotted_names = layout.get("plotted_names", [])
    if not plotted_names or not set(plotted_names) <= set(axes):
        plotted_names = list(axes)
    return StoredParameters(axes, plotted_names), torch.from_numpy(np.concatenate(columns, -1))
