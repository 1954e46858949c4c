"""A signal's parameters, jointly with those of the noise that it lies in."""

import math
import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from ...errors import InputError, build_parameter_error
from ...spectra.bins import BinsLike
from ...tensors import Device, as_float64
from ..base import Model
from ..binned import Binned
from ..parameters import concatenate_broadcast
from ..priors import get_support_bounds
from ..reparameterization import Reparameterization
from .angles import AngleSymmetries
from .inputs import parse_fourier_data
from .likelihood import SERIES_BASIS, SERIES_LIKELIHOOD, SignalLikelihood, validate_options
from .noise import build_noise_model, build_noise_sites, validate_batch_shape
from .parameters import SignalParameters
from .reparameterization import SignalReparameterization
from .search import ModeSearch, ModeSearchResult
from .series_input import SeriesSelection
from .series_points import PreparedSeries
from .series_psd import as_reference, fit_series_psd, has_off_source_data
from .series_search import JointPsdSearch, parse_series_waveform
from .support import WaveformSupport
from .waveform import Waveform

_SEARCH_ELEMENT_BUDGET, _MIN_SEARCH_DRAWS, _MAX_SEARCH_DRAWS = 2**25, 2**10, 2**15


class ModeWarning(UserWarning):
    """A posterior has distinct modes of similar density, and a fit will describe one of them."""


class SignalInNoise(Model):
    """A waveform's parameters, fitted jointly with the level and tails of the noise.

    The constructor searches the priors for the highest mode, from which `fit` starts. Shifts of
    `Periodic` angles that leave the waveform invariant give exact copies of that mode. A fit
    reports one copy, the nearest to ``start`` or else to the midpoint of the priors; see
    `nearest_copy` and `every_copy`.

    Args:
        data: dt·rfft of the time series, ``[*batch, channel, frequency]``. It has no channel axis
            if the waveform has none.
        frequencies, psd, likelihood, bands, channels, duration, window, basis, device: As for
            `SignalLikelihood`.
        waveform: A torch function of the parameters by name, and of ``frequencies`` if it has such
            an argument. It turns tensors ``[row]`` into ``[row, channel, frequency]``, or scalars
            into ``[channel, frequency]``.
        priors: For each of its parameters a torch distribution, `Periodic`, a uniform
            (low, high), or a number to fix it. Priors on the noise are as for `Binned`.
        start: Approximate values of some or all of its parameters, ``[*batch]``.
        search: The number of prior draws to search, by default up to 32768. With 0, only
            ``start`` is optimized.

    Attributes:
        likelihood: The `SignalLikelihood`.
        best: The waveform's parameters at the mode, ``[*batch]``.
        multimodal: Whether the search found a secondary mode of similar density, ``[*batch]``.

    Example:
        >>> def pulse(frequencies, amplitude, time):
        ...     return amplitude * torch.exp(-2j * torch.pi * frequencies * time)
        >>> f = torch.arange(1.0, 200).double()
        >>> generator = torch.Generator().manual_seed(0)
        >>> noise = torch.randn(199, dtype=torch.cdouble, generator=generator)
        >>> priors = {"amplitude": (0, 10), "time": (0, 1)}
        >>> model = SignalInNoise(pulse(f, 3, 0.25) + noise, f, None, pulse, priors, search=2000)
        >>> round(model.best["time"].item(), 3)
        0.25
    """

    parameters: SignalParameters

    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(
        self,
        data: Any,
        frequencies: Any,
        psd: Any,
        waveform: Callable[..., Tensor],
        priors: Mapping[str, Any],
        *,
        likelihood: str = "hyperbolic",
        bands: BinsLike = 1,
        channels: str = "joint",
        start: Mapping[str, Any] | None = None,
        search: int | None = None,
        duration: float | None = None,
        window: Any = None,
        basis: str = "frequency",
        device: Device = None,
    ) -> None:
        data, frequencies = parse_fourier_data(data, frequencies, device)
        parsed = Waveform(waveform, priors, frequencies)
        if data.shape[-len(parsed.shape) :] != parsed.shape:
            raise InputError(
                f"data= has shape {tuple(data.shape)}, which must end with that of the waveform, "
                f"{tuple(parsed.shape)}",
                parameters=("data",),
            )
        build_likelihood = partial(
            SignalLikelihood, frequencies=frequencies, psd=psd, likelihood=likelihood, bands=bands,
            channels=channels if parsed.has_channels else None, duration=duration, window=window,
            basis=basis,
        )  # fmt: skip
        signal_likelihood = build_likelihood(data)
        result = self._prepare_search(parsed, signal_likelihood, start, search)(signal_likelihood)
        if window is None:  # a loud signal hides the window, which its residual shows
            template = parsed(result.z).nan_to_num(0, 0, 0)
            refined = build_likelihood(data - template.view(data.shape))
            if refined.weights is not None or signal_likelihood.weights is not None:
                refined.add_signal(template)
                signal_likelihood, result = refined, self._polish_mode(refined, result)
        self._adopt_mode(signal_likelihood, result)

    @classmethod
    @torch.inference_mode(False)
    @torch.no_grad()
    def from_series(
        cls,
        x: Any,
        sample_rate: float | None,
        waveform: Callable[..., Tensor],
        priors: Mapping[str, Any],
        *,
        psd: Any = None,
        band: tuple[float, float] | None = None,
        interval: tuple[float, float] | None = None,
        gates: Sequence[tuple[float, float]] = (),
        basis: str = SERIES_BASIS,
        likelihood: str = SERIES_LIKELIHOOD,
        bands: BinsLike = 1,
        channels: str = "pooled",
        start: Mapping[str, Any] | None = None,
        search: int | None = None,
        device: Device = None,
    ) -> Self:
        """Return the model of a time series. It tapers, whitens and inpaints as needed.

        Args:
            x: Samples ``[*batch, channel, time]``, with NaN in gaps. It has no channel axis if the
                waveform has none.
            waveform: As for the constructor: dt·rfft of the signal, with time zero at the start of
                ``interval``. With no argument ``frequencies``, it returns the whole rfft.
            psd: A one-sided reference. By default it is estimated from ``x`` less the best
                template.
            sample_rate, band, interval, gates: As for `SignalLikelihood.from_series`.
            priors, basis, likelihood, bands, channels, start, search, device: As for the
                constructor.
        """
        validate_options(likelihood, channels, basis)
        selection = SeriesSelection.from_input(
            x, sample_rate, psd=psd, band=band, interval=interval, gates=gates, device=device
        )
        parsed = parse_series_waveform(waveform, priors, selection)
        series = PreparedSeries(selection, bands, has_channels=parsed.has_channels)
        build_likelihood = partial(
            SignalLikelihood.from_prepared_series,
            series,
            likelihood=likelihood,
            channels=channels if parsed.has_channels else None,
            basis=basis,
        )
        self = cls.__new__(cls)
        if selection.psd is not None:
            signal_likelihood = build_likelihood(selection.psd)
            search_mode = self._prepare_search(parsed, signal_likelihood, start, search)
            self._adopt_mode(signal_likelihood, search_mode(signal_likelihood))
            return self
        first_psd = fit_series_psd(selection, off_source=has_off_source_data(selection))
        first_likelihood = build_likelihood(as_reference(first_psd))
        search_mode = self._prepare_search(parsed, first_likelihood, start, search)
        joint_search = JointPsdSearch(series.selection, parsed, build_likelihood, search_mode)
        signal_likelihood, result = joint_search.find_mode(first_psd, first_likelihood)
        self._adopt_mode(signal_likelihood, self._polish_mode(signal_likelihood, result))
        return self

    def _prepare_search(
        self,
        waveform: Waveform,
        likelihood: SignalLikelihood,
        start: Mapping[str, Any] | None,
        search: int | None,
    ) -> Callable[[SignalLikelihood], ModeSearchResult]:
        """Validate the priors and the search's settings, and return the search of a likelihood."""
        for name, prior in waveform.priors.items():  # `Model` would take a mismatch for a vector
            validate_batch_shape(f"the prior on {name}", prior.batch_shape, likelihood.batch_shape)
        super().__init__(waveform.priors, likelihood.batch_shape, likelihood.data.device)
        self._waveform, self._angles = waveform, AngleSymmetries(waveform)
        self.elements_per_evaluation = waveform.shape.numel() // 2 + 1
        build_noise_model(likelihood, waveform.noise_priors, likelihood.data)
        start_vector = self._parse_start(start) if start else None
        draw_count = self._resolve_draw_count(search, start)
        return lambda likelihood: ModeSearch(likelihood, waveform, self._angles).find_mode(
            start_vector, draw_count
        )

    def _polish_mode(
        self, likelihood: SignalLikelihood, result: ModeSearchResult
    ) -> ModeSearchResult:
        search = ModeSearch(likelihood, self._waveform, self._angles)
        return result._replace(z=search.polish_mode(result.z))

    def _adopt_mode(self, likelihood: SignalLikelihood, result: ModeSearchResult) -> None:
        self.likelihood, (self._mode, self.multimodal) = likelihood, result
        self.best = self._layout.split(self._mode)
        if count := int(self.multimodal.sum()):
            warnings.warn(
                f"{count} of {self.multimodal.numel()} posteriors have distinct modes of similar "
                "density and a fit will describe one: narrow the priors, or make angles Periodic",
                ModeWarning,
                stacklevel=5,
            )

        self._noise = noise = self._build_noise_at_mode()
        axes = dict(zip(self.likelihood.noise_dims, self.likelihood.noise_shape, strict=True))
        self.parameters = SignalParameters(self._layout, noise.parameters if noise else None, axes)
        for name, prior in build_noise_sites(self.likelihood, noise).items() if noise else ():
            if name in self.priors:
                raise InputError(f"{name} is a parameter of the noise: rename the waveform's")
            self.priors[name] = prior

    def log_likelihood(self, z: Tensor) -> Tensor:
        signal, noise = self.parameters.split_coordinates(z)
        return self.likelihood.log_prob(self._waveform(signal), *self._split_noise(noise))

    def log_prior(self, z: Tensor) -> Tensor:
        signal, noise = self.parameters.split_coordinates(z)
        noise_log_prior = self._noise.log_prior(noise).sum((-2, -1)) if self._noise else 0
        return self._waveform.log_prior(signal) + noise_log_prior

    def sites(self, z: Tensor) -> dict[str, Tensor]:
        return {name: self.parameters.compute_value(name, z) for name in self.priors}

    def join_sites(self, sites: Mapping[str, Tensor]) -> Tensor:
        if self._noise is None:
            return self._layout.join(sites)
        noise = {name: self.likelihood.to_noise_grid(sites[name]) for name in self._noise.priors}
        return concatenate_broadcast(
            [self._layout.join(sites), self._noise.join_sites(noise).flatten(-3)]
        )

    def guess(self) -> Tensor:
        if self._noise is None:
            return self._mode
        return concatenate_broadcast([self._mode, self._noise.guess().flatten(-3)])

    def build_reparameterization(self, center: Tensor) -> Reparameterization:
        signal, noise = self.parameters.split_coordinates(center.expand(*self.batch_shape, -1))
        log_scale, log_shape = self._split_noise(noise)
        build_support = partial(WaveformSupport, self._waveform, self._angles, signal)
        point_log_prob = partial(
            self.likelihood.compute_point_log_prob, log_scale=log_scale, log_shape=log_shape
        )
        support = build_support()
        objective = ModeSearch(self.likelihood, self._waveform, self._angles).objective
        objective = replace(objective, point_log_prob=point_log_prob, support=support)
        curvature = objective.approximate_quadratic(support.unconstrain(signal)[None]).curvature[0]
        variance = torch.linalg.inv_ex(curvature).inverse.diagonal(0, -2, -1)
        fold_counts = self._angles.count_folds(variance.sqrt() * objective.prior_scale)
        objective = replace(objective, support=build_support(fold_counts))
        noise_transform = self._noise.build_reparameterization(noise) if self._noise else None
        return SignalReparameterization(
            objective, self._angles, signal, noise_transform, noise.shape[-3:]
        )

    def describe(self) -> dict[str, Any]:
        fixed = {name: value.item() for name, value in self._waveform.fixed.items()}
        likelihood = self.likelihood
        settings = {
            "likelihood": likelihood.name,
            "channels": likelihood.channels,
            "basis": likelihood.basis,
        }
        return super().describe() | settings | self.parameters.to_json() | {"fixed": fixed}

    def nearest_copy(self, draws: Mapping[str, Any], to: Mapping[str, Any]) -> dict[str, Tensor]:
        """Return the waveform's parameters in ``draws``, with angles shifted to lie near ``to``.

        They are not wrapped, so widths and intervals are correct across the end of a period.
        """
        self._validate_names(to, "to")
        reference = self._join_parameters(dict(self.best) | dict(to))
        z = self._angles.find_nearest_copy(self._join_parameters(draws), reference)
        return self._layout.split(z)

    def every_copy(self, draws: Mapping[str, Any]) -> dict[str, Tensor]:
        """Return the waveform's parameters in ``draws``, with each copy as additional chains."""
        z = self._join_parameters(draws)
        shifts = self._angles.shifts.view(-1, *[1] * (z.ndim - 1), z.shape[-1])
        z = z + shifts * self._angles.period
        return self._layout.split(self._angles.wrap_angles(z).flatten(0, 1))

    def _join_parameters(self, values: Mapping[str, Any]) -> Tensor:
        tensors = {name: as_float64(values[name], name, self.device) for name in self._layout.names}
        return self._layout.join(tensors)

    def _split_noise(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        noise = noise if self._noise else noise.new_zeros(1, 1, 1)
        return noise[..., 0], noise[..., -1]

    def _build_noise_at_mode(self) -> Binned | None:
        likelihood = self.likelihood
        residual = likelihood.compute_residual(self._waveform(self._mode))
        noise = build_noise_model(likelihood, self._waveform.noise_priors, residual)
        residual_power = likelihood.sum_points(likelihood.compute_power(residual))
        data_power = likelihood.sum_points(likelihood.compute_power(likelihood.data))
        is_noiseless = residual_power <= 1e-12 * data_power
        if noise and noise.noise_priors.is_flat_in_scale and is_noiseless.all():
            message = "data= contains no noise to fit: use likelihood='gaussian'"
            raise InputError(message, parameters=("data", "likelihood"))
        return noise

    def _validate_names(self, values: Mapping[str, Any], argument: str) -> None:
        if unknown := set(values) - set(self.priors) - set(self._waveform.fixed):
            message = f"{argument}= has unknown parameters: {', '.join(sorted(unknown))}"
            raise InputError(message, parameters=(argument,))

    def _parse_start(self, start: Mapping[str, Any]) -> Tensor:
        """Return ``start`` as a vector, with NaN for unspecified parameters."""
        self._validate_names(start, "start")
        values = {}
        for name, prior in self.priors.items():
            value = as_float64(start.get(name, math.nan), f"the start of {name}", self.device)
            values[name] = value = value * value.new_ones(prior.event_shape)
            batch_shape = value.shape[: value.ndim - len(prior.event_shape)]
            validate_batch_shape(f"the start of {name}", batch_shape, self.batch_shape)
        z = self._angles.wrap_angles(self._layout.join(values))
        for name, value in self._layout.split(z).items():
            low, high = get_support_bounds(self.priors[name], self.device)
            if name in start and not ((value >= low) & (value <= high)).all():
                message = f"start= has a value of {name} outside its prior"
                raise InputError(message, parameters=("start",))
        return z

    def _resolve_draw_count(self, search: int | None, start: Mapping[str, Any] | None) -> int:
        if search is None:
            draw_count = _SEARCH_ELEMENT_BUDGET // self._waveform.shape.numel()
            return min(max(draw_count, _MIN_SEARCH_DRAWS), _MAX_SEARCH_DRAWS)
        if not isinstance(search, numbers.Integral) or search < (0 if start else 1):
            raise build_parameter_error("search", search, "a number of draws, or 0 with a start")
        return int(search)
