"""ln L of NumPy templates with the least overhead, for samplers that call it a million times.

A torch operation costs several microseconds however small it is, and the general path has about
ninety. This one handles the noise parameters as Python floats or NumPy arrays, and makes few
passes over the points, in place and in chunks that fit the cache. It covers parameters strictly
inside their range, and returns None for any other call.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from ...tensors import as_numpy
from ..noise.families import split_name
from .inputs import as_complex
from .points import SignalPoints, apply_stages

_CHUNK_SIZE = 2**17  # real numbers
_MIN_SHAPE = 1e-12
_MAX_DIRECT_ZETA = 1e3  # above it, √(δ² + r) − δ loses digits

type Parameter = Any  # a float, or an array [row, channel or 1, band or 1]


class NumpyLikelihood:
    """The likelihood of one batch element on the CPU.

    Args:
        power_factors: What |data − template|² is multiplied by to give r, ``[channel, point]``.
        weights: Of each point, ``[channel, point]``; joint channels have one row.
    """

    def __init__(
        self,
        points: SignalPoints,
        power_factors: Tensor,
        weights: Tensor | None,
        *,
        likelihood: str,
        dof: int,
        noise_shape: tuple[int, ...],
        grid_shape: tuple[int, int],
        log_jacobian: float,
    ) -> None:
        self._name, self._dof, self._stages = likelihood, dof, points.stages
        self._noise_shape, self._grid_shape = noise_shape, grid_shape
        self._log_jacobian, self._is_joint = log_jacobian, dof > 2
        self._data = as_numpy(points.data).view(float)
        self._factors = as_numpy(power_factors.repeat_interleave(2, -1))
        point_shape = (1 if self._is_joint else len(self._data), points.data.shape[-1])
        self._weights = np.ones(point_shape) if weights is None else as_numpy(weights)
        self._is_weighted = weights is not None
        self._band_sizes, self._band_starts = (
            as_numpy(points.bands.sizes),
            as_numpy(points.bands.offsets[:-1]),
        )
        counts = np.add.reduceat(self._weights, self._band_starts, -1)
        self._counts: Parameter = counts if noise_shape else float(counts.sum())
        self._chunk_rows = max(_CHUNK_SIZE // self._factors.size, 1)

    def __call__(self, templates: np.ndarray, noise: dict[str, Any]) -> np.ndarray | None:
        """Return ln L of ``templates[..., channel, frequency]``. The names must be valid."""
        leading_shape = templates.shape[:-2]
        templates = templates.reshape(-1, *templates.shape[-2:])
        try:
            values = self._parse_values(noise, leading_shape)
            if values is None or not len(templates):
                return None
            if any(type(value) is not float for value in values.values()):
                with np.errstate(all="raise", under="ignore"):
                    result = self._evaluate(templates, values, np.log, np.sqrt)
            else:
                result = self._evaluate(templates, values, math.log, math.sqrt)
        except (ArithmeticError, TypeError, ValueError):
            return None
        return result.reshape(leading_shape)[()]

    def _parse_values(
        self, noise: dict[str, Any], leading_shape: tuple[int, ...]
    ) -> dict[str, Parameter] | None:
        """Return the positive value of each quantity, or None if one is not."""
        values, shape = {}, leading_shape + self._noise_shape
        for name, value in noise.items():
            quantity, unit = split_name(name)
            if not isinstance(value, float):
                value = np.asarray(value).astype(float, casting="safe", copy=False)
                if value.size == 1 and value.ndim <= len(shape):
                    value = value.item()
            if isinstance(value, float):
                minimum = value = float(value) if unit is None else math.exp(value * unit)
            else:
                value = value if value.shape == shape else np.broadcast_to(value, shape)
                value = value if unit is None else np.exp(np.minimum(value * unit, 700))
                value = value.reshape(-1, *self._grid_shape)
                minimum = value.min()
            if not 0 < minimum < math.inf:
                return None
            values[quantity] = value
        return values

    def _evaluate(
        self, templates: np.ndarray, values: dict[str, Parameter], log: Callable, sqrt: Callable
    ) -> np.ndarray:
        """Return Σ [log_peak − slope·kernel(r, offset)], with the family's three terms."""
        half_dof, shape = self._dof // 2, _compute_shape(values, self._name)
        if not _get_minimum(shape) > _MIN_SHAPE:
            raise ValueError("the shape parameter is out of range")
        normalizer: Parameter = 1.0
        kernel: Callable | None
        if self._name == "hyperbolic":
            # K(λ + 1)/K(λ) at half-integer orders, by its recurrence.
            inverse = 1 / shape
            ratio = 1 + inverse
            for order in range(1, half_dof + 1):
                normalizer, ratio = normalizer * ratio, 1 / ratio + (2 * order + 1) * inverse
            level = _compute_level(values, shape, ratio)
            slope, offset = sqrt(shape / level), level * shape
            is_direct = _get_maximum(shape) < _MAX_DIRECT_ZETA
            kernel = _evaluate_root if is_direct else _evaluate_hyperbola
            constant = shape if is_direct else 0.0
        elif self._name == "student-t":
            for order in range(1, half_dof):
                normalizer = normalizer / (1 + 2 * order / shape)
            level = values["level"]
            slope, offset, kernel, constant = (
                shape / 2 + half_dof,
                1 / (level * shape),
                _evaluate_log1p,
                0.0,
            )
        else:
            level = _compute_level(values, 1.0, 1.0)
            slope, offset, kernel, constant = 0.5 / level, 0.0, None, 0.0
        log_peak = constant - half_dof * log(2 * math.pi * level) - log(normalizer)
        terms = self._counts * log_peak - slope * self._sum_kernel(templates, kernel, offset)
        return (terms.sum((1, 2)) if self._noise_shape else terms) + self._log_jacobian

    def _sum_kernel(
        self, templates: np.ndarray, kernel: Callable | None, offset: Parameter
    ) -> np.ndarray:
        """Return the weighted sum over each band, ``[row, channel or 1, band]``."""
        sums, row_count = [], min(self._chunk_rows, len(templates))
        squares = np.empty((row_count, len(self._weights), self._factors.shape[-1]))
        buffers: tuple[np.ndarray, ...] = (
            np.empty((row_count, *self._factors.shape)),
            squares,
            np.empty((row_count, *self._weights.shape)),
        )
        for start in range(0, len(templates), self._chunk_rows):
            rows = slice(start, start + self._chunk_rows)
            if len(templates) - start < row_count:
                buffers = tuple(buffer[: len(templates) - start] for buffer in buffers)
            r, row_offset = self._compute_power(templates[rows], *buffers), offset
            if type(offset) is not float:
                row_offset = offset[rows]
                if row_offset.shape[-1] > 1:
                    row_offset = row_offset.repeat(self._band_sizes, -1)
            terms = kernel(r, row_offset) if kernel else r
            if self._is_weighted:
                terms *= self._weights
            if self._noise_shape:
                sums.append(np.add.reduceat(terms, self._band_starts, -1))
            else:
                sums.append(np.einsum("ncf->n", terms)[:, None, None])
        return sums[0] if len(sums) == 1 else np.concatenate(sums)

    def _compute_power(
        self, templates: np.ndarray, residual: np.ndarray, squares: np.ndarray, r: np.ndarray
    ) -> np.ndarray:
        """Return ``r[row, channel or 1, point]``. The last three arguments are overwritten."""
        if self._stages:
            templates = as_numpy(
                apply_stages(self._stages, as_complex(templates, "template", "cpu"))
            )
        if templates.dtype != complex or templates.strides[-1] != templates.itemsize:
            templates = np.ascontiguousarray(templates, complex)
        np.subtract(templates.view(float), self._data, out=residual)
        if self._is_joint:
            np.einsum("ncf,ncf,cf->nf", residual, residual, self._factors, out=squares[:, 0])
        else:
            np.einsum("ncf,ncf,cf->ncf", residual, residual, self._factors, out=squares)
        return np.add(squares[..., ::2], squares[..., 1::2], out=r)


def _get_minimum(value: Parameter) -> float:
    return value if type(value) is float else value.min()


def _get_maximum(value: Parameter) -> float:
    return value if type(value) is float else value.max()


def _compute_shape(values: dict[str, Parameter], likelihood: str) -> Parameter:
    """Return ζ or ν, or 1 for a likelihood with no shape."""
    if "xi" in values:
        xi = values["xi"]
        return (1 - xi) * (1 + xi) / (xi * xi) * (2 if likelihood == "student-t" else 1)
    if len(values) < 2 or "zeta" in values or "nu" in values:
        return values.get("zeta", values.get("nu", 1.0))
    if "level" not in values:
        return values["alpha"] * values["delta"]
    if "alpha" in values:
        return values["level"] * values["alpha"] ** 2
    return values["delta"] ** 2 / values["level"]


def _compute_level(
    values: dict[str, Parameter], zeta: Parameter, variance_ratio: Parameter
) -> Parameter:
    if "variance" in values:
        return values["variance"] / variance_ratio
    if "level" in values or not values:
        return values.get("level", 1.0)
    return zeta / values["alpha"] ** 2 if "alpha" in values else values["delta"] ** 2 / zeta


def _evaluate_root(r: np.ndarray, delta_squared: Parameter) -> np.ndarray:
    r += delta_squared
    return np.sqrt(r, out=r)


def _evaluate_hyperbola(r: np.ndarray, delta_squared: Parameter) -> np.ndarray:
    """Return √(δ² + r) − δ, without cancellation."""
    root = r + delta_squared
    np.sqrt(root, out=root)
    root += delta_squared**0.5
    return np.divide(r, root, out=r)


def _evaluate_log1p(r: np.ndarray, factor: Parameter) -> np.ndarray:
    r *= factor
    return np.log1p(r, out=r)
