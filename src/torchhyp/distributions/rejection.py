"""Exact draws from the density of ln w, by rejection sampling.

The density is log-concave for all parameter values, including the gamma and inverse gamma limits,
so one envelope form applies: constant around the mode, with exponential tails along tangents. When
many draws share their parameters, a tiled envelope is faster, because most proposals need no
acceptance test.
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from .mixing import MixingDistribution, ModeCenteredDensity

_CHUNK_SIZE = 2**16  # Chosen so that intermediates fit the CPU cache.
_MIN_TILED_DRAWS = 2**14  # Minimum draws per parameter set for a tiled envelope.
_COMPACTION_THRESHOLD = 2**11  # Below this, compacting is faster than replacing rejections.
_COLUMN_COUNT, _TILE_COUNT = 512, 2**14
# The mass beyond this log drop is below the resolution of a uniform draw.
_LOG_CUTOFF = 42.0


def draw_log_mixing(mixing: MixingDistribution, shape: torch.Size) -> Tensor:
    """Independent draws of ln w, without gradients. The parameters must broadcast to the shape."""
    draw_count, device = shape.numel(), mixing.lam.device
    if draw_count == 0:
        return mixing.lam.new_empty(shape)
    chunk_size = _CHUNK_SIZE if mixing.lam.is_cpu else draw_count
    parameter_sets = torch.stack(torch.broadcast_tensors(*mixing), -1).detach()
    parameter_shape, parameter_sets = parameter_sets.shape[:-1], parameter_sets.view(-1, 3)
    draws_per_set = draw_count // len(parameter_sets)
    is_trailing = shape[len(shape) - len(parameter_shape) :] == parameter_shape
    if len(parameter_sets) == 1 or (
        draws_per_set >= _MIN_TILED_DRAWS and is_trailing and parameter_sets.is_cpu
    ):
        tilings = [_build_tiling(*parameters, device) for parameters in parameter_sets.tolist()]
        if len(parameter_sets) == 1 and draw_count <= chunk_size and tilings[0]:
            return _draw_from_tiles(tilings[0], draw_count).view(shape)
        draws = parameter_sets.new_empty(draws_per_set, len(parameter_sets))
        for tiling, column in zip(tilings, draws.T, strict=True):
            for chunk in column.split(chunk_size):
                chunk[:] = _draw_from_tiles(tiling, len(chunk)) if tiling else math.nan
        return draws.view(shape)

    centered = MixingDistribution(*parameter_sets.T).center_at_mode()
    envelopes = _build_envelope(centered)
    set_index = torch.arange(len(parameter_sets), device=device).view(parameter_shape)
    chunks = set_index.expand(shape).flatten().split(chunk_size)
    offsets = torch.cat([_draw_from_envelope(envelopes, chunk) for chunk in chunks])
    return offsets.view(shape).add_(centered.mode.view(parameter_shape))


def _build_envelope(centered: ModeCenteredDensity) -> Tensor:
    """Stack the two curvatures, the endpoints of the constant part and the two tail scales."""
    tangent_points = torch.stack(centered.find_drop_offsets(0.8))
    scales = centered.compute_drop_slope(tangent_points).reciprocal()
    endpoints = tangent_points - centered.compute_log_drop(tangent_points) * scales
    return torch.stack([centered.right, centered.left, *endpoints, *scales])


def _draw_from_envelope(envelopes: Tensor, set_index: Tensor) -> Tensor:
    """Draw offsets from the mode. NaN is accepted, so that the recursion terminates."""
    right, left, low, high, low_scale, high_scale = envelopes.gather(1, set_index.expand(6, -1))
    position, uniform_sample = torch.rand(2, len(set_index), dtype=low.dtype, device=low.device)
    # Each tail has the area of a flat strip as wide as its scale.
    position = torch.lerp(low + low_scale, high + high_scale, position)
    core = position.clamp(low, high)
    excess = position.sub_(core)
    scale = torch.where(excess > 0, high_scale, low_scale)
    envelope_density = excess.div_(scale).neg_().add_(1).clamp_(min=1e-300)
    offset = core.addcmul_(envelope_density.log(), scale, value=-1)
    density = ModeCenteredDensity(offset, right, left).compute_log_drop(offset).neg_().exp_()
    rejected = (uniform_sample.mul_(envelope_density) > density).nonzero()[:, 0]
    if len(rejected):
        offset[rejected] = _draw_from_envelope(envelopes, set_index[rejected])
    return offset


class _Tiling(NamedTuple):
    """Equal rectangles that cover one density; those entirely under it come first."""

    centered: ModeCenteredDensity
    width: float
    height: float
    left_edges: Tensor
    inner_count: int
    row_indices: Tensor  # The number of tiles below each outer tile.


@functools.lru_cache(maxsize=32)
def _build_tiling(lam: float, delta: float, gamma: float, device: torch.device) -> _Tiling | None:
    """Return the tiled envelope, or None if the density cannot be normalised."""
    parameters = torch.tensor([lam, delta, gamma], dtype=torch.float64, device=device)
    centered = MixingDistribution(*parameters).center_at_mode()
    low, high = map(float, centered.find_drop_offsets(_LOG_CUTOFF))
    if not math.isfinite(high - low):
        return None
    # With an edge at the mode, the density is monotonic across each column.
    width = (high - low) / _COLUMN_COUNT
    first, last = math.floor(low / width), math.ceil(high / width)
    edges = torch.arange(first, last + 1, dtype=torch.float64, device=device) * width
    density = centered.compute_log_drop(edges).neg().exp()
    height = float(density.sum()) / _TILE_COUNT
    inner = (density[1:].minimum(density[:-1]) / height).floor().long()
    outer = (density[1:].maximum(density[:-1]) / height).ceil().long() - inner
    inner_columns, outer_columns = torch.repeat_interleave(inner), torch.repeat_interleave(outer)
    row_indices = torch.arange(len(outer_columns), device=device)
    row_indices += (inner + outer - outer.cumsum(0))[outer_columns]
    left_edges = edges.index_select(0, torch.cat([inner_columns, outer_columns]))
    return _Tiling(centered, width, height, left_edges, len(inner_columns), row_indices)


def _draw_from_tiles(tiling: _Tiling, count: int) -> Tensor:
    # Surplus proposals replace the rejected ones.
    left_edges = tiling.left_edges
    position = left_edges.new_empty(count + count // 14 + 16).uniform_(0, len(left_edges))
    tile_index = position.int()
    offset = left_edges.index_select(0, tile_index).add_(position.frac_(), alpha=tiling.width)
    outer_indices = (tile_index >= tiling.inner_count).nonzero()[:, 0]
    outer_tiles = tile_index.index_select(0, outer_indices) - tiling.inner_count
    row_index = tiling.row_indices.index_select(0, outer_tiles)
    density = tiling.centered.compute_log_drop(offset.index_select(0, outer_indices)).neg_().exp_()
    rejected = outer_indices[torch.rand_like(density).add_(row_index).mul_(tiling.height) > density]
    offset.add_(tiling.centered.mode).index_fill_(0, rejected, math.nan)
    if count < _COMPACTION_THRESHOLD:
        draws = offset.masked_select(offset == offset)[:count]
        return _append_missing_draws(tiling, draws, count)
    rejected_indices, surplus = rejected[rejected < count], offset[count:]
    replacements = surplus[~surplus.isnan()][: len(rejected_indices)]
    replacements = _append_missing_draws(tiling, replacements, len(rejected_indices))
    return offset[:count].index_copy_(0, rejected_indices, replacements)


def _append_missing_draws(tiling: _Tiling, draws: Tensor, count: int) -> Tensor:
    missing_count = count - draws.numel()
    return torch.cat([draws, _draw_from_tiles(tiling, missing_count)]) if missing_count else draws
