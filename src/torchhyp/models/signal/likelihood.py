"""The likelihood of Fourier data or of a time series, given a template for the signal."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ... import likelihoods
from ...errors import InputError, validate_choice
from ...psd import ParsedPsd
from ...spectra.bins import BinsLike
from ...tensors import Device, as_numpy, iter_chunks
from ..noise.families import FAMILIES, HyperbolicFamily, LikelihoodFamily, StudentTFamily
from .fourier_points import build_fourier_points
from .inputs import (
    as_complex,
    parse_fourier_data,
    resolve_duration,
)
from .noise_arguments import parse_noise_arguments, validate_noise_names
from .numpy_likelihood import NumpyLikelihood
from .points import BASES, SignalPoints, apply_stages
from .series_input import SeriesSelection
from .series_points import PreparedSeries
from .series_psd import estimate_psd_without_waveform

LIKELIHOODS = ("gaussian", *FAMILIES)
CHANNELS = ("joint", "pooled", "apart")
SERIES_BASIS, SERIES_LIKELIHOOD = "time-frequency", "student-t"  # the least biased by glitches
_MAX_UNCHUNKED_SIZE = 2**17  # complex numbers; larger batches of templates are chunked


class SignalLikelihood:
    """ln L of templates, on NumPy arrays or tensors, for any sampler and any waveform.

    A point's whitened power is r = (4/T)·Σ|data − template|²/psd. The result is the normalised
    density of the data, so it can be compared between likelihoods and between reference PSDs.

    Args:
        data: dt·rfft of the time series, ``[*batch, channel, frequency]`` or ``[frequency]``.
        frequencies: In Hz, increasing. Zero frequency is excluded.
        psd: A one-sided reference: its values at ``frequencies``, a function of frequency, a
            (frequencies, values) pair or a constant. With None, the variance is the PSD itself.
        likelihood: ``"gaussian"`` uses the reference as given, and ``"whittle"`` fits its level.
            ``"student-t"`` and ``"hyperbolic"`` add a shape.
        bands: A number of equal bands, or edges in Hz. Each has its own variance and shape.
        channels: ``"joint"`` makes the channels one point, with a shared mixing variance.
            ``"pooled"`` makes them separate points with one variance and shape, and ``"apart"``
            gives each its own. None means that the data have no channel axis.
        duration: T, in seconds. By default, one over the spacing of the frequencies.
        window: The samples of the window that the series was multiplied by, or its name in SciPy.
            Templates and ``psd`` stay those of the unwindowed series. By default a window is
            recognized from the data; ``"boxcar"`` states that there was none.
        basis: Where the tails are heavy: ``"frequency"`` for lines, and ``"time"`` or
            ``"time-frequency"`` for glitches.
        device: The device of the computation. By default, that of ``data``.

    Attributes:
        frequencies: Those within the bands.
        psd: The reference at them, with the leakage of any window.
        noise_shape: The axes of a noise parameter: the channel if apart, then the band if several.

    Example:
        >>> log_likelihood = SignalLikelihood(np.array([1j, 2, 0]), [1.0, 2.0, 3.0], 4.0)
        >>> log_likelihood(np.zeros((2, 3)), variance=1.0, xi=np.array([0.0, 0.8])).round(3)
        array([-8.014, -7.735])
    """

    def __init__(
        self,
        data: Any,
        frequencies: Any,
        psd: Any,
        *,
        likelihood: str = "hyperbolic",
        bands: BinsLike = 1,
        channels: str | None = "joint",
        duration: float | None = None,
        window: Any = None,
        basis: str = "frequency",
        device: Device = None,
    ) -> None:
        validate_options(likelihood, channels, basis)
        if psd is None and likelihood == "gaussian":
            message = "likelihood='gaussian' requires psd=; use 'whittle' to fit the noise level"
            raise InputError(message, parameters=("likelihood", "psd"))
        data, frequencies = parse_fourier_data(data, frequencies, device)
        channels = channels if data.ndim > 1 else None
        points, span = build_fourier_points(
            data,
            frequencies,
            psd,
            has_channels=channels is not None,
            duration=resolve_duration(duration, frequencies),
            bands=bands,
            window=window,
            basis=basis,
            fits_level=likelihood != "gaussian",
        )
        self._initialize(points, likelihood, channels, {len(frequencies): span})

    @classmethod
    @torch.no_grad()
    def from_series(
        cls,
        x: Any,
        sample_rate: float | None = None,
        *,
        psd: Any = None,
        band: tuple[float, float] | None = None,
        interval: tuple[float, float] | None = None,
        gates: Sequence[tuple[float, float]] = (),
        basis: str = SERIES_BASIS,
        likelihood: str = SERIES_LIKELIHOOD,
        bands: BinsLike = 1,
        channels: str | None = "pooled",
        device: Device = None,
    ) -> Self:
        """Return the likelihood of a time series. It tapers, whitens and inpaints as needed.

        A template is dt·rfft of the signal, with time zero at the start of ``interval``. It is
        given at the result's ``frequencies``, or at all those of the interval's rfft.

        Args:
            x: Samples ``[*batch, channel, time]`` or ``[time]``, with NaN in gaps.
            sample_rate: In Hz. A `Series`, or a gwpy, PyCBC or pandas one, has its own.
            psd: A one-sided reference, without any window's correction. By default it is estimated
                outside ``interval``, or else from all of ``x`` less its excess power.
            band: The lowest and highest frequency in Hz. By default, from 8 cycles to Nyquist.
            interval: The samples to use, as (start, end) in seconds from the first sample.
            gates: Intervals to ignore in every channel, in the same seconds.
            basis, likelihood, bands, channels, device: As for the constructor.
        """
        validate_options(likelihood, channels, basis)
        selection = SeriesSelection.from_input(
            x, sample_rate, psd=psd, band=band, interval=interval, gates=gates, device=device
        )
        channels = channels if selection.samples.ndim > 1 else None
        series = PreparedSeries(selection, bands, has_channels=channels is not None)
        reference = selection.psd or estimate_psd_without_waveform(series)
        return cls.from_prepared_series(series, reference, likelihood, channels, basis)

    @classmethod
    def from_prepared_series(
        cls,
        series: PreparedSeries,
        psd: ParsedPsd,
        likelihood: str,
        channels: str | None,
        basis: str,
    ) -> Self:
        """Return the likelihood without validation. ``channels`` is None if there is no axis."""
        self = cls.__new__(cls)
        self._initialize(
            series.build_points(psd, basis), likelihood, channels, series.template_spans
        )
        return self

    def _initialize(
        self, points: SignalPoints, likelihood: str, channels: str | None, spans: dict[int, slice]
    ) -> None:
        """``spans`` maps each length that a template may have to its range in the bands."""
        self.name, self.channels, self._spans, self._stages = (
            likelihood,
            channels,
            spans,
            points.stages,
        )
        self._points = points
        self.basis, self.duration, self.bands = points.basis, points.duration, points.bands
        self.frequencies, self.point_frequencies = points.frequencies, points.point_frequencies
        self.psd = points.psd if channels else points.psd.squeeze(-2)
        self.data, self.weights = points.data, points.weights
        self.batch_shape, channel_count = self.data.shape[:-2], self.data.shape[-2]
        self._channel_shape = (channel_count,) if channels else ()
        self._band_indices = self.bands.get_bin_indices(self.bands.span)

        self.power_factors = points.whitening.square()
        log_jacobians = (4 / self.duration / points.psd).log().sum(-1)
        if self.weights is not None:
            log_jacobians = log_jacobians * self.weights.sum(-1) / len(self.frequencies)
            if channels == "joint":
                self.weights = self.weights.mean(-2, keepdim=True)
            self.power_factors = self.power_factors / self.weights
        self.log_jacobian = log_jacobians.sum(-1)

        self.dof = 2 * channel_count if self.channels == "joint" else 2
        self.family: LikelihoodFamily | None = None
        axes = {"channel": channel_count} if self.channels == "apart" else {}
        axes |= {"band": len(self.bands)} if len(self.bands) > 1 else {}
        if likelihood in FAMILIES:
            self.family = FAMILIES[likelihood](self.dof)
        self.noise_dims, self.noise_shape = tuple(axes), tuple(axes.values())
        self.grid_shape = (axes.get("channel", 1), len(self.bands))

        self._numpy_likelihood: NumpyLikelihood | None = None
        if self.data.is_cpu and not self.batch_shape:
            self._numpy_likelihood = NumpyLikelihood(
                points,
                self.power_factors,
                self.weights,
                likelihood=likelihood,
                dof=self.dof,
                noise_shape=self.noise_shape,
                grid_shape=self.grid_shape,
                log_jacobian=float(self.log_jacobian),
            )

    def __call__(self, template: Any, **noise: Any) -> Any:
        """Return ln L, ``[..., *batch]``: a tensor if any argument is one, and otherwise an array.

        Args:
            template: ``[..., *batch, channel, frequency]``, in the data's units.
            noise: Each ``[..., *batch, *noise_shape]``: variance or level, with zeta, xi or nu; or
                two of level, alpha and delta. A name may start with ``log_`` or ``log10_``. Where
                one is out of its range, ln L is −∞.
        """
        is_torch = any(isinstance(value, Tensor) for value in (template, *noise.values()))
        if not (isinstance(template, np.ndarray) and template.dtype.kind in "fc"):
            template = as_complex(template, "the template", self.data.device)
            template = template if is_torch else as_numpy(template)
        self._validate_call(template.shape, tuple(noise))
        if self._numpy_likelihood and not is_torch:
            selected = np.asarray(template)[..., self._spans[template.shape[-1]]]
            result = self._numpy_likelihood(
                selected if self.channels else selected[..., None, :], noise
            )
            if result is not None:
                return result
        template = as_complex(template, "the template", self.data.device)
        try:
            log_scale, log_shape, is_out_of_range = parse_noise_arguments(
                noise, self.family, self.to_noise_grid, self.data.device
            )
            value = self.log_prob(self._add_channel_axis(template), log_scale, log_shape).where(
                ~is_out_of_range, -math.inf
            )
        except RuntimeError as error:
            shapes = {name: tuple(np.shape(value)) for name, value in noise.items()}
            raise InputError(
                f"the template {tuple(template.shape)} and the noise {shapes} do not broadcast "
                f"to the batch shape {tuple(self.batch_shape)} with noise_shape={self.noise_shape}"
            ) from error
        return value if is_torch else as_numpy(value)[()]

    def log_prob(self, template: Tensor, log_scale: Tensor, log_shape: Tensor) -> Tensor:
        """Return ln L without validation. The noise arguments end with the axes `grid_shape`."""
        chunks = [template]
        if template.ndim > self.data.ndim and template.numel() > _MAX_UNCHUNKED_SIZE:
            item_size = 4 * self.data.numel()
            chunks = [
                template[rows] for rows in iter_chunks(len(template), item_size, template.device)
            ]
        powers = [self.compute_power(self.compute_residual(chunk)) for chunk in chunks]
        r = torch.cat(powers) if len(powers) > 1 else powers[0]
        log_probs = self.compute_point_log_prob(r, log_scale, log_shape)
        return self.sum_points(log_probs) + self.log_jacobian

    def add_signal(self, template: Tensor) -> None:
        """Add ``template[*batch, channel, frequency]`` to the data, and keep the whitening."""
        points = replace(self._points, data=self.data + self.transform_template(template))
        self._initialize(points, self.name, self.channels, self._spans)

    def compute_log_normalizer(self) -> Tensor:
        """Return the constant of the Gaussian ln L, which is then this less half the sum of r."""
        zero = self.compute_power(0 * self.data)
        return (
            self.sum_points(likelihoods.whittle_log_prob(zero, zero + 1, self.dof))
            + self.log_jacobian
        )

    def select_frequencies(self, template: Tensor) -> Tensor:
        """Return the values of ``template`` at the frequencies within the bands."""
        return template[..., self._spans[template.shape[-1]]]

    def transform_template(self, template: Tensor) -> Tensor:
        """Return ``template[..., channel, frequency]`` at the points, in the units of `data`."""
        return apply_stages(self._stages, self.select_frequencies(template))

    def sum_points(self, values: Tensor) -> Tensor:
        """Return the sum of ``values[..., channel, point]``, with the points' weights."""
        return (values if self.weights is None else values * self.weights).sum((-2, -1))

    def find_typical_points(self) -> Tensor | None:
        """Return a mask of the points that no window or hole has mostly removed."""
        return (
            None
            if self.weights is None
            else self.weights >= self.weights.mean(-1, keepdim=True) / 2
        )

    def compute_residual(self, template: Tensor) -> Tensor:
        return self.data - self.transform_template(template)

    def compute_power(self, residual: Tensor) -> Tensor:
        """Return r of each point, ``[..., channel, point]``; joint channels have size 1."""
        real, imaginary = torch.view_as_real(residual).unbind(-1)
        r = torch.addcmul(real * real, imaginary, imaginary) * self.power_factors
        return r.sum(-2, keepdim=True) if self.channels == "joint" else r

    def compute_point_log_prob(self, r: Tensor, log_scale: Tensor, log_shape: Tensor) -> Tensor:
        """Return the log density of each whitened point."""
        scale = self.expand_bands(log_scale.exp())
        if isinstance(self.family, HyperbolicFamily):
            return likelihoods.hyperbolic_log_prob(
                r, scale, self.expand_bands(log_shape.exp()), self.dof
            )
        if isinstance(self.family, StudentTFamily):
            return likelihoods.student_t_log_prob(
                r, scale, self.expand_bands(log_shape.exp()), self.dof
            )
        return likelihoods.whittle_log_prob(r, scale, self.dof)

    def expand_bands(self, by_band: Tensor) -> Tensor:
        return by_band if by_band.shape[-1] == 1 else by_band[..., self._band_indices]

    def to_noise_grid(self, value: Tensor) -> Tensor:
        """Reshape ``[..., *noise_shape]`` to ``[..., *grid_shape]``."""
        value = value * value.new_ones(self.noise_shape)
        return value.view(*value.shape[: value.ndim - len(self.noise_shape)], *self.grid_shape)

    def from_noise_grid(self, value: Tensor) -> Tensor:
        """Invert `to_noise_grid`."""
        value = value * value.new_ones(self.grid_shape)
        return value.view(value.shape[:-2] + self.noise_shape)

    def _add_channel_axis(self, values: Tensor) -> Tensor:
        return values if self.channels else values.unsqueeze(-2)

    def _validate_call(self, shape: tuple[int, ...], noise_names: tuple[str, ...]) -> None:
        channel_shape = shape[-1 - len(self._channel_shape) : -1]
        if not shape or shape[-1] not in self._spans or channel_shape != self._channel_shape:
            expected = " or ".join(str((*self._channel_shape, length)) for length in self._spans)
            raise InputError(
                f"a template's shape must end with the data's {expected}, "
                f"and {tuple(shape)} does not"
            )
        validate_noise_names(noise_names, self.family)


def validate_options(likelihood: str, channels: str | None, basis: str) -> None:
    validate_choice(likelihood, "likelihood", LIKELIHOODS)
    validate_choice(basis, "basis", BASES)
    if channels is not None:
        validate_choice(channels, "channels", CHANNELS)
