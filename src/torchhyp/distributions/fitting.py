"""Maximum likelihood for the generalised hyperbolic distribution, on a batch of samples.

The search runs on standardised data, in the coordinates (λ, ln ζ, θ, ln width, center). The last
two are close to the standard deviation and the mean, so they depend little on the shape, and
each limit of the family lies along a straight line.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import InputError, build_parameter_error
from ..tensors import as_float64
from .base import broadcast_shapes
from .newton import maximize_in_box
from .score import compute_score

_MIN_POINTS = 5
_MAX_LAMBDA = 100.0
_STARTING_LAMBDAS = (-1.5, 1.5)  # The likelihood may have a maximum on either side of λ = 0.
_TOLERANCE = 5e-7  # In ln L.
_CHUNK_SIZE = 2**16  # Chosen so that intermediates fit the CPU cache.


class MaximumLikelihoodFit(NamedTuple):
    """The parameters λ, α, β, δ and μ, and the diagnostics of each fit."""

    parameters: list[Tensor]
    log_likelihood: Tensor
    converged: Tensor
    boundaries: dict[str, Tensor]


def maximize_likelihood(data: Any, lam: Tensor | float | None) -> MaximumLikelihoodFit:
    """Fit each sample in data[..., n], with λ fixed or, if None, free."""
    data = _validate_data(data)
    fixed_lam = as_float64(0.0 if lam is None else lam, "lam", data.device)
    if not fixed_lam.isfinite().all():
        raise build_parameter_error("lam", lam, "finite")
    batch_shape, point_count = broadcast_shapes(data.shape[:-1], fixed_lam.shape), data.shape[-1]
    samples = data.double().expand(*batch_shape, point_count).reshape(-1, point_count)
    center, scale = _estimate_center_and_scale(samples)
    is_valid = samples.isfinite().all(1) & (scale > 0)
    if not is_valid.any():
        raise InputError("every sample of data= is constant or not finite", parameters=("data",))
    center, scale = center[is_valid], scale[is_valid]
    standardized = (samples[is_valid] - center[:, None]) / scale[:, None]

    with torch.inference_mode():
        lams = None if lam is None else fixed_lam.expand(batch_shape).reshape(-1)[is_valid]
        point, value, converged = _find_maximum(standardized, lams, torch.finfo(data.dtype).eps)

    def scatter_to_batch(values: Tensor) -> Tensor:
        """Restore the batch shape, with NaN or False for the invalid samples."""
        fill, dtype = (math.nan, data.dtype) if values.is_floating_point() else (False, torch.bool)
        result = values.new_full(is_valid.shape, fill).masked_scatter(is_valid, values)
        return result.view(batch_shape).to(dtype)

    fitted_lam, log_zeta, theta, log_delta, loc = _convert_to_natural(point).T
    delta = log_delta.exp() * scale
    gamma = log_zeta.exp() / delta
    parameters = fitted_lam, gamma * theta.cosh(), gamma * theta.sinh(), delta, center + scale * loc
    boundaries = _detect_boundaries(point, lam is None)
    return MaximumLikelihoodFit(
        [scatter_to_batch(values) for values in parameters],
        scatter_to_batch(point_count * (value - scale.log())),
        scatter_to_batch(converged),
        {name: scatter_to_batch(is_reached) for name, is_reached in boundaries.items()},
    )


def _validate_data(data: Any) -> Tensor:
    """Validate ``data`` and convert it to a tensor of the result's dtype."""
    is_single = str(getattr(data, "dtype", "")).endswith(("float16", "float32"))
    data = as_float64(data, "data")
    if data.ndim == 0 or data.shape[-1] < _MIN_POINTS:
        raise InputError(
            f"data= of shape {tuple(data.shape)} needs {_MIN_POINTS} or more points per sample",
            parameters=("data",),
        )
    return data.float() if is_single else data


def _estimate_center_and_scale(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Return the median and the scaled median deviation, or the mean deviation if that is 0."""
    center = samples.median(1).values
    distance = (samples - center[:, None]).abs()
    scale = distance.median(1).values
    return center, 1.5 * scale.where(scale > 0, distance.mean(1))


def _find_maximum(data: Tensor, lams: Tensor | None, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return each sample's maximizer, its mean log density, and whether it has converged."""
    sample_count, point_count = data.shape
    is_lam_free = lams is None
    starts = (
        data.new_tensor(_STARTING_LAMBDAS).repeat_interleave(sample_count) if lams is None else lams
    )
    shared_lam = float(starts[0]) if (starts == starts[0]).all() else None

    def evaluate_objective(point: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        natural, jacobian, map_hessians = _differentiate_map(point)
        chunk_size = max(1, _CHUNK_SIZE // point_count) if data.is_cpu else len(rows)
        parts = []
        for row, chunk in zip(rows.split(chunk_size), natural.split(chunk_size), strict=True):
            lam = chunk[:, :1] if shared_lam is None else shared_lam
            parts.append(compute_score(data[row % sample_count], chunk, lam, is_lam_free))
        value, gradient, hessian = (torch.cat(part) for part in zip(*parts, strict=True))
        hessian = jacobian.mT @ hessian @ jacobian + (map_hessians * gradient[:, None, None]).sum(3)
        gradient = (gradient[:, None] @ jacobian)[:, 0]
        if not is_lam_free:
            gradient[:, 0] = hessian[:, 0] = hessian[:, :, 0] = 0
        return value, gradient, hessian

    # Beyond these bounds, rounding α, β and μ to the data's dtype would change the density.
    log_eps = -math.log(eps)
    max_lam = _MAX_LAMBDA if is_lam_free else math.inf
    high = data.new_tensor([max_lam, log_eps / 2, log_eps / 4, math.inf, math.inf])
    low = data.new_tensor([-max_lam, -20, -log_eps / 4, -math.inf, -math.inf])
    start = torch.nn.functional.pad(starts[:, None], (0, 4))
    tolerance = max(_TOLERANCE / point_count, 1e-14)
    point, value, converged = maximize_in_box(evaluate_objective, start, low, high, tolerance)

    # For λ ≤ ½ and δ → 0 the density has a pole, which is a spurious maximum at a data point.
    is_heavy_tailed = _detect_boundaries(point, is_lam_free)["heavy-tailed"]
    is_on_pole = is_heavy_tailed & (point[:, 0] > 0) & (point[:, 0] <= 0.5)
    merit = (value - 1e6 * is_on_pole).nan_to_num(-math.inf).view(-1, sample_count)
    best_index = merit.argmax(0) * sample_count + torch.arange(sample_count, device=data.device)
    return point[best_index], value[best_index], converged[best_index]


def _convert_to_natural(point: Tensor) -> Tensor:
    """Map the search coordinates to (λ, ln ζ, θ, ln δ, μ) on the last axis; complex-analytic."""
    lam, log_zeta, theta, log_width, center = point.unbind(-1)
    zeta_squared, lam_squared, sinh = (2 * log_zeta).exp(), lam * lam, theta.sinh()
    curvature = (lam_squared + zeta_squared + 1).sqrt()
    # γ²w is typically λ + √(λ² + ζ²); this is that, smoothed where λ and ζ are both small.
    floor = (zeta_squared + 1).log() / 2
    log_typical = (lam + curvature).log() + ((3 * lam).tanh() - 1) * (floor - log_zeta)
    skew_fraction = sinh * sinh * log_typical.exp() / curvature
    log_gamma = (log_typical + (1 + skew_fraction).log()) / 2 - log_width
    # At small ζ and λ the peak is sharp, and the data constrain μ better than the mean.
    smoothness = 4 * zeta_squared + ((lam_squared / 2.25) ** 3) ** 2
    shift = smoothness / (1 + smoothness) * sinh * (log_typical - log_gamma).exp()
    return torch.stack([lam, log_zeta, theta, log_zeta - log_gamma, center - shift], -1)


def _differentiate_map(point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the natural parameters [B, 5], Jacobian [B, output, 5], Hessians [B, 5, 5, output].

    Complex-step differentiation gives the Jacobian to rounding, in a tenth of autograd's time. The
    Hessians are its central differences; they affect the steps but not the maximizer.
    """
    complex_step, real_step = 1e-30, 1e-5
    axes = torch.eye(5, dtype=point.dtype, device=point.device)
    steps = (
        torch.cat([axes[:1] * 0, axes * real_step, axes * -real_step])[:, None]
        + 1j * complex_step * axes
    )
    values = _convert_to_natural(point[:, None, None] + steps)
    slopes = values.imag / complex_step
    return values[:, 0, 0].real, slopes[:, 0].mT, (slopes[:, 1:6] - slopes[:, 6:]) / (2 * real_step)


def _detect_boundaries(point: Tensor, is_lam_free: bool) -> dict[str, Tensor]:
    """Return, per limit of the family, whether ``point`` is indistinguishable from it."""
    lam, log_zeta, theta = point.T[:3]
    return {
        "gaussian": log_zeta > math.log(2e3),
        "heavy-tailed": log_zeta < (1e-3 * (1 + lam.abs()).square()).log(),
        "skew": theta.abs() > 3.9,
        "lambda": (lam.abs() >= _MAX_LAMBDA) & is_lam_free,
    }
