"""The stored form of a posterior: the groups that ArviZ reads, and what restores the rest."""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import xarray as xr
from torch import Tensor

from ..errors import InputError
from ..io.archive import write_groups
from ..io.atomic import write_atomically
from ..models.parameters import Parameters
from ..tensors import as_numpy
from .quadrature.grid import Grid, GridDraws

PATCH_PREFIX = "patch_"


class PosteriorFields(Protocol):
    """The members of `Posterior` that are stored."""

    parameters: Parameters
    draw_source: Callable[[], Tensor] | Tensor
    statistics: dict[str, Tensor]
    transitions: dict[str, Tensor]
    grid: Grid | None

    @property
    def coordinates(self) -> Tensor: ...


def save_posterior(posterior: PosteriorFields, path: Path) -> Path:
    if path.is_dir():
        raise InputError(f"cannot write to {path}: it is a directory")
    rank = posterior.statistics["log_evidence"].ndim - len(posterior.parameters.element_dims)
    groups = build_groups(posterior, [f"batch_{axis}" for axis in range(rank)])
    with write_atomically(path) as temporary_path:
        write_groups(temporary_path, groups, {})
    return path


def build_groups(
    posterior: PosteriorFields, batch_dims: Sequence[Hashable], kept_count: int | None = None
) -> dict[str, xr.Dataset]:
    """If the stored grid can generate the draws again, only the first `kept_count` are included."""
    parameters, source = posterior.parameters, posterior.draw_source
    kind = vars(type(parameters)).get("storage_key")
    layout: dict[str, Any] = {"plotted_names": parameters.sampled_names}
    if kind and isinstance(source, GridDraws) and (kept_count or source.count) < source.count:
        layout |= {"draws": source.count, "seed": source.seed}
        z = source(kept_count)
    else:
        z = posterior.coordinates

    dims = (*batch_dims, *parameters.element_dims)
    draw_dims = ("chain", "draw", *dims)
    sizes = zip(draw_dims, z.shape, strict=False)
    labels = {dim: np.arange(size) for dim, size in sizes}
    event_dims = {name: parameters.get_event_dims(name) for name in parameters.names}
    layout["variables"] = _choose_variable_names(event_dims, draw_dims)
    draws = {
        variable: (
            (*draw_dims, *map(_remove_slashes, event_dims[name])),
            as_numpy(parameters.compute_value(name, z)),
        )
        for name, variable in layout["variables"].items()
    }
    statistics = _label_tensors(posterior.statistics, dims)
    statistics |= _label_tensors({"z": z} | posterior.transitions, (*draw_dims, "z_index"))
    grid = posterior.grid
    is_aligned = grid is None or getattr(grid.base, "has_aligned_columns", True)
    metadata = {"kind": kind, "upright": is_aligned} | (parameters.to_json() if kind else {})
    attributes = {"model": json.dumps(metadata), "layout": json.dumps(layout)}
    return {
        "posterior": xr.Dataset(draws, labels),
        "sample_stats": xr.Dataset(statistics, labels),
        "model": xr.Dataset(_label_grid(grid) if grid else {}, attrs=attributes),
    }


def _choose_variable_names(
    event_dims: Mapping[str, Sequence[str]], draw_dims: Sequence[Hashable]
) -> dict[str, str]:
    """Return a netCDF name for each quantity: its own, unless it has a slash or names an axis."""
    taken = {*draw_dims, *(_remove_slashes(dim) for dims in event_dims.values() for dim in dims)}
    variables = {}
    for name in event_dims:
        variable = _remove_slashes(name)
        while variable in taken:
            variable += "_"
        taken.add(variable)
        variables[name] = variable
    return variables


def _remove_slashes(name: str) -> str:
    return name.replace("/", "_")


def _label_tensors(tensors: Mapping[str, Tensor], dims: Sequence[Hashable]) -> dict[str, tuple]:
    return {name: (dims[: value.ndim], as_numpy(value)) for name, value in tensors.items()}


def _label_grid(grid: Grid) -> dict[str, tuple]:
    dims = ("element", "row", "column")
    arrays = _label_tensors(grid.base.get_tensors(), dims)
    if grid.patch is not None and grid.indices is not None:
        tensors = grid.patch.get_tensors() | {"indices": grid.indices}
        patch = _label_tensors(tensors, [PATCH_PREFIX + dim for dim in dims])
        arrays |= {PATCH_PREFIX + name: array for name, array in patch.items()}
    return arrays
