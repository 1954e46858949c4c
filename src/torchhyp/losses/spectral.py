"""The hyperbolic loss on the Fourier coefficients of a residual, weighted by a noise spectrum."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, build_parameter_error, validate_positive
from ..numerics.windows import build_tukey_window
from ..psd import PsdLike
from ..special.tracing import has_tangent, is_eager
from . import arguments
from .nll import HYPERBOLIC, validate_xi
from .points import compute_point_loss
from .spectral_psd import evaluate_estimate, evaluate_psd, is_estimate


def hyperbolic_spectral_loss(
    input: Tensor,
    target: Tensor,
    sample_rate: float,
    psd: PsdLike,
    xi: Tensor | Sequence[float] | float,
    *,
    weight: Tensor | None = None,
    edges: Sequence[float] | None = None,
    dim: int | None = None,
    taper: float = 0.1,
    full: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """``hyperbolic_nll_loss`` on the spectrum of input − target, with a shape for each band.

    Each frequency is one point, with r = (4/T)·|x̃|²/S. At ξ = 0 this is the Whittle loss,
    ln S + r/2; a larger ξ down-weights spectral lines. Each series' mean is removed, and DC and
    Nyquist are excluded. The spectrum is computed in float64; the result has the input's dtype.

    Args:
        input: the prediction, real, [..., time].
        target: the observation; it broadcasts with the input.
        sample_rate: in Hz.
        psd: the one-sided PSD S of the residual, in units²/Hz. A number; a tensor
            [..., time // 2 + 1] on the ``rfft`` frequencies; a callable of frequency; a pair
            (frequencies, values), interpolated linearly in log-log; or the result of
            ``estimate_psd``, which gives its expected periodogram under the loss's window.
        xi: one shape for all frequencies, or [..., band].
        weight: broadcasts with the points, [..., frequency], so [..., 1] weights each series.
            A series whose weights are all 0 is masked, even if its target contains NaN.
        edges: the bands' edges in Hz. A band includes its lower edge; frequencies outside the
            bands are excluded. By default there is one band, of all frequencies.
        dim: an axis of channels that share one latent variance at each frequency.
        taper: the tapered fraction of a Tukey window, which limits the leakage of a steep
            spectrum. 0 suits periodic data, and 1 is a Hann window.
        full: include the constant ln 2π per channel.
        reduction: "mean" or "sum" over series and frequencies, or "none" for [..., frequency].

    >>> prediction, data = torch.zeros(8, 1024), torch.randn(8, 1024)
    >>> hyperbolic_spectral_loss(
    ...     prediction, data, 256.0, 2 / 256, [0.8, 0.1], edges=[10, 60, 100], reduction="none"
    ... ).shape
    torch.Size([8, 360])
    """
    residual = arguments.compute_residual(input, target, torch.float64)
    if residual.is_complex() or residual.ndim == 0:
        message = "input= and target= must be real time series, [..., time]"
        raise InputError(message, parameters=("input", "target"))
    validate_positive(sample_rate, "sample_rate")
    axes = arguments.normalize_axes(dim, residual.ndim)
    if -1 in axes:
        raise build_parameter_error("dim", dim, "a channel axis, not the time axis")
    sample_count = residual.shape[-1]
    starts = _find_band_starts(edges, sample_count, sample_rate)
    band_slice = slice(starts[0], starts[-1])

    estimate = psd if is_estimate(psd) else None
    is_cacheable = is_eager() and type(residual) is Tensor
    window, band_index, expected_power = (_get_constants if is_cacheable else _build_constants)(
        sample_count, sample_rate, taper, starts, estimate, residual.device
    )
    if estimate is None:
        variance = evaluate_psd(psd, band_slice, sample_rate, window)
    else:
        variance = expected_power[..., band_slice]
    points = residual[..., band_slice]  # Has the shape of the coefficients.
    if isinstance(variance, Tensor):
        arguments.validate_shape("psd", variance, points.shape)
    if weight is not None:
        residual = _mask_series(
            residual, arguments.align_with_points("weight", weight, points, axes)
        )
    is_plain = is_eager() and not has_tangent(residual)
    coefficients = (_BandSpectrum.apply if is_plain else _transform_band)(
        residual, window, band_slice
    )

    xi = validate_xi(xi)
    if isinstance(xi, Tensor) and xi.ndim > 0 and xi.shape[-1] != 1:
        if xi.shape[-1] != len(starts) - 1:
            message = f"xi= has {xi.shape[-1]} values, but edges= has {len(starts) - 1} bands"
            raise InputError(message, parameters=("xi", "edges"))
        xi = arguments.convert_to_real("xi", xi, residual).index_select(-1, band_index)
    operands = coefficients, None, variance, {"xi": xi}
    loss = compute_point_loss(HYPERBOLIC, *operands, weight, dim, full, reduction)
    return arguments.cast_to_input_dtype(loss, input, target)


def _transform_band(residual: Tensor, window: Tensor, band_slice: slice) -> Tensor:
    centered = residual - residual.mean(-1, keepdim=True)
    return torch.fft.rfft(centered.mul_(window))[..., band_slice]


class _BandSpectrum(torch.autograd.Function):
    """``_transform_band`` with a real inverse FFT as its adjoint; autograd's is a complex one."""

    @staticmethod
    def forward(ctx: Any, residual: Tensor, window: Tensor, band_slice: slice) -> Tensor:
        ctx.window, ctx.first_index = window, band_slice.start
        return _transform_band(residual, window, band_slice)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        length = len(ctx.window)
        padding = ctx.first_index, length // 2 + 1 - ctx.first_index - grad.shape[-1]
        # Without DC and Nyquist, the inverse counts each coefficient twice.
        series = torch.fft.irfft(torch.nn.functional.pad(grad, padding), length, norm="forward")
        series = series.mul_(ctx.window / 2)
        return series.sub_(series.mean(-1, keepdim=True)), None, None


def _mask_series(residual: Tensor, weight: Tensor) -> Tensor:
    """Zero the non-finite samples of unused series: a batched FFT may mix rows in rounding."""
    is_used = (weight != 0).any(-1, keepdim=True) if weight.ndim else weight != 0
    return residual.where(is_used | residual.isfinite(), 0)


def _find_band_starts(
    edges: Sequence[float] | None, sample_count: int, sample_rate: float
) -> tuple[int, ...]:
    """Return each band's first frequency index, then the last band's stop index."""
    bounds = [0.0, sample_rate] if edges is None else [float(edge) for edge in edges]
    if len(bounds) < 2 or any(not low < high for low, high in itertools.pairwise(bounds)):
        raise build_parameter_error("edges", bounds, "two or more increasing frequencies")
    # The tolerance includes a frequency that equals an edge up to rounding.
    positions = [min(edge / sample_rate, 1.0) * sample_count - 1e-6 for edge in bounds]
    starts = [min(max(math.ceil(position), 1), (sample_count + 1) // 2) for position in positions]
    if starts[0] == starts[-1]:
        message = (
            f"edges={edges} contains no frequency of {sample_count} samples at {sample_rate} Hz"
        )
        raise InputError(message, parameters=("edges",))
    return tuple(starts)


def _build_constants(
    sample_count: int,
    sample_rate: float,
    taper: float,
    starts: tuple[int, ...],
    estimate: PsdLike,
    device: torch.device,
) -> tuple[Tensor, Tensor, Any]:
    """Return the window, each frequency's band, and the expected periodogram of an ``estimate``.

    The Tukey window gives each coefficient's real and imaginary parts the variance S.
    """
    if not 0 <= taper <= 1:
        raise build_parameter_error("taper", taper, "in [0, 1]")
    window = build_tukey_window(sample_count, taper, device)
    window = window * (4 / sample_rate / window.square().sum()).sqrt()
    band_index = torch.bucketize(
        torch.arange(starts[0], starts[-1], device=device),
        torch.tensor(starts[1:], device=device),
        right=True,
    )
    expected_power = None if estimate is None else evaluate_estimate(estimate, sample_rate, window)
    return window, band_index, expected_power


@functools.lru_cache(maxsize=8)
def _get_constants(*settings: Any) -> tuple[Tensor, Tensor, Any]:
    # Inference tensors cannot be saved for a later backward pass.
    with torch.inference_mode(False):
        return _build_constants(*settings)
