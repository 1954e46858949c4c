"""`Parametric`: a PSD with physical parameters, under a Gaussian or heavy-tailed likelihood."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Uniform

from ...errors import InputError
from ...spectra.bins import BinsLike
from ...spectra.power import Power
from ...tensors import as_float64
from ..base import Model
from ..binned import BinnedParameters
from ..noise.families import LikelihoodFamily, StudentTFamily, create_family
from ..noise.priors import NoisePriors
from ..noise.reparameterization import NoiseReparameterization
from ..parameters import concatenate_broadcast
from ..priors import FlatPrior
from ..reparameterization import Reparameterization
from .cells import MAX_CELL_COUNT
from .data import PointGrid
from .function import SpectrumFunction, split_priors
from .parameters import ParametricParameters
from .preparation import CellBuilder
from .search import PriorCoordinates

_MIN_STUDENT_NU = 2.1  # of the default prior; the PSD is infinite at 2
_MAX_SILENT_ERROR = 0.2  # in ln L
_MAX_IMPORTANCE_DIMENSION = 24
_TEST_POINT_COUNT = 13


class Parametric(Model):
    """The parameters of a PSD, and a shape ξ in each band.

    The coordinates z are the PSD's free parameters, then ln zeta or ln nu in each band.

    The data are divided by the best-fitting PSD and summarized in cells of frequency and time, so
    an evaluation costs the same for any length of series. The cells are halved until the RMS error
    of ln L, one posterior standard deviation from the mode, is below 0.02.

    Args:
        power: From `whiten`, whose baseline is multiplied back in; or a bare `Power`.
        psd_function: ``(frequencies, **parameters)`` to the whole one-sided PSD, or for a bare
            `Power` the variance. Write it in torch, elementwise in ``frequencies`` and for scalar
            parameters. It may return ``[channel, frequency]``. If it has a ``times`` argument, that
            holds the seconds from the first sample to the segment of each of ``frequencies``.
        priors: For each parameter, a torch distribution, a ``(low, high)`` pair, or a fixed value.
            One on zeta, nu or xi, or on their ``log_`` or ``log10_``, applies to each band.
        likelihood: ``"hyperbolic"``, ``"whittle"`` or ``"student-t"``. Under each, the function
            gives the variance, so Student's nu is above 2.
        bands: A count of bands with equally many frequencies, or their edges in Hz.
        shared_axes: How many of the last batch axes of ``power`` belong to one fit. By default,
            joint channels, the channels that the function returns, and with ``times`` the segments.

    Attributes:
        cell_count: The number of cells in each channel.
        cell_error: The estimated RMS error of ln L, ``[*batch]``.

    Example:
        >>> from torchhyp import LogUniform, fit
        >>> f = torch.linspace(1, 100, 20_000, dtype=torch.float64)
        >>> r = torch.randn(2, 20_000, generator=torch.Generator().manual_seed(0)).square().sum(0)
        >>> def compute_psd(f, amplitude, slope):
        ...     return amplitude * f**slope
        >>> priors = {"amplitude": LogUniform(1e-50, 1e-30), "slope": (-8, 8)}
        >>> model = Parametric(Power(1e-42 * f**-4 * r, f), compute_psd, priors)
        >>> round(fit(model, seed=0).quantile("slope", 0.5).item(), 1)
        -4.0
    """

    parameters: ParametricParameters

    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(
        self,
        power: Power,
        psd_function: Callable[..., Tensor],
        priors: Mapping[str, Any],
        *,
        likelihood: str = "hyperbolic",
        bands: BinsLike = 1,
        shared_axes: int | None = None,
    ) -> None:
        if not isinstance(power, Power):
            message = f"power= must be a Power, as from whiten, not {type(power).__name__}"
            raise InputError(message, parameters=("power",))
        device = power.values.device
        free_priors, fixed_values, shape_priors = split_priors(psd_function, priors, device)
        probe = PriorCoordinates(free_priors, 0, device)
        self._function = SpectrumFunction(psd_function, probe.layout, fixed_values)
        grid = _arrange_points(power, self._function, probe, bands, shared_axes)
        _validate_prior_shapes(free_priors, grid.batch_shape)
        self._coordinates = PriorCoordinates(free_priors, len(grid.batch_shape), device)
        self.family = create_family(likelihood, grid.dof)
        self._noise_priors = _build_shape_priors(self.family, shape_priors, grid)
        shape = self._noise_priors.shape
        if shape and shape.name in free_priors:
            message = f"psd_function= cannot have a parameter {shape.name}: the likelihood has one"
            raise InputError(message, parameters=("psd_function",))
        all_priors = free_priors | ({shape.name: shape.distribution} if shape else {})
        super().__init__(all_priors, grid.batch_shape, device)
        band_parameters = BinnedParameters(self.family, grid.bands.edges)
        self.parameters = ParametricParameters(
            probe.layout, band_parameters, self._function, grid.times
        )

        bounds = self._noise_priors.get_shape_bounds()
        builder = CellBuilder(grid, self._function, self._coordinates, self.family, bounds)
        self._likelihood, self._mode, self.cell_error = builder.build_likelihood()
        self.cell_count = self._likelihood.cells.cell_count
        self.elements_per_evaluation = max(1, self.cell_count * grid.channel_shape.numel() // 4)
        points_per_frequency = grid.count_points().sum(-1, keepdim=True) / len(grid.frequencies)
        self._band_counts = points_per_frequency * grid.bands.sizes
        if (error := float(self.cell_error.max())) > _MAX_SILENT_ERROR:
            warnings.warn(
                f"psd_function varies too fast for {MAX_CELL_COUNT} cells, so ln L has an error "
                f"of about {error:.2g}: fit a narrower band, or longer segments",
                stacklevel=4,
            )

    def log_likelihood(self, z: Tensor) -> Tensor:
        (theta, y), cells = self.parameters.split_coordinates(z), self._likelihood
        log_psd = self._function.compute_log_psd(theta, cells.frequencies, cells.times)
        return cells.compute_terms(log_psd, y).sum((-2, -1)) + cells.constant

    def log_prior(self, z: Tensor) -> Tensor:
        theta, y = self.parameters.split_coordinates(z)
        shape_log_prior = self._noise_priors.compute_shape_log_prior(y)
        return self._coordinates.compute_log_prior(theta) + shape_log_prior

    def compute_psd(self, posterior: Any, frequencies: Any, times: Any = None) -> Tensor:
        """Return draws of the PSD, ``[chain, draw, *batch, *channel, ...]``.

        ``frequencies`` and ``times`` broadcast against each other. Without ``times`` this is
        ``posterior.curve("psd", frequencies)``, also for a posterior that was loaded from a file.
        """
        z = posterior.coordinates.to(self.device)
        frequencies = as_float64(frequencies, "frequencies", self.device)
        if times is None:
            return self.parameters.curve("psd", z, frequencies)
        frequencies, times = torch.broadcast_tensors(
            frequencies, as_float64(times, "times", self.device)
        )
        theta = self.parameters.split_coordinates(z)[0]
        psd = self._function(theta, frequencies.flatten(), times.flatten())
        return psd.reshape(psd.shape[:-1] + frequencies.shape)

    def sites(self, z: Tensor) -> dict[str, Tensor]:
        theta, y = self.parameters.split_coordinates(z)
        sites = self.parameters.spectrum.split(theta)
        if shape := self._noise_priors.shape:
            sites[shape.name] = self.family.compute_value(shape.name, y, y)
        return sites

    def join_sites(self, sites: Mapping[str, Tensor]) -> Tensor:
        theta = self.parameters.spectrum.join(sites)
        if not self.family.shape_name:
            return theta
        return concatenate_broadcast([theta, self._noise_priors.compute_shape_from_sites(sites)])

    def guess(self) -> Tensor:
        return self._mode

    def build_reparameterization(self, center: Tensor) -> Reparameterization:
        theta = self.parameters.split_coordinates(center)[0]
        spectrum = PriorCoordinates(
            self._coordinates.priors, len(self.batch_shape), self.device, theta
        )
        if not self.family.shape_name:
            return spectrum
        counts = self._band_counts
        shape = NoiseReparameterization(
            self._noise_priors, counts[..., :0], counts, lambda y: y[..., :0]
        )
        return _JointReparameterization(spectrum, shape, counts.shape[-1])

    def get_default_method(self) -> str:
        return "importance" if self._mode.shape[-1] <= _MAX_IMPORTANCE_DIMENSION else "hmc"

    def describe(self) -> dict[str, Any]:
        settings = {"likelihood": self.family.name, "cell_count": self.cell_count}
        return super().describe() | settings | {"bands": self.parameters.bands.edges.tolist()}


class _JointReparameterization:
    """One reparameterization for the PSD, and another for the last ``band_count`` coordinates."""

    def __init__(
        self, first: PriorCoordinates, second: Reparameterization, band_count: int
    ) -> None:
        self._first, self._second, self._split = first, second, -band_count
        self.flat_tail_indices = range(len(first.flat_tail_indices) + band_count)

    def constrain(self, u: Tensor) -> tuple[Tensor, Tensor]:
        theta, first_log_jacobian = self._first.constrain(u[..., : self._split])
        y, second_log_jacobian = self._second.constrain(u[..., self._split :])
        return torch.cat([theta, y], -1), first_log_jacobian + second_log_jacobian

    def unconstrain(self, z: Tensor) -> Tensor:
        theta, y = z.tensor_split([self._split], -1)
        return torch.cat([self._first.unconstrain(theta), self._second.unconstrain(y)], -1)


def _arrange_points(
    power: Power,
    function: SpectrumFunction,
    coordinates: PriorCoordinates,
    bands: BinsLike,
    shared_axes: int | None,
) -> PointGrid:
    """Validate ``function`` against ``power``, and set its ``channel_shape``."""
    theta = coordinates.constrain(coordinates.draws[:2])[0]
    theta = theta.reshape(2, -1, theta.shape[-1])[:, 0]
    last = len(power.frequencies) - 1
    indices = (
        torch.arange(1, _TEST_POINT_COUNT + 1, device=theta.device) * last // _TEST_POINT_COUNT
    )
    frequencies = power.frequencies[indices]
    shape = function.find_channel_shape(theta, frequencies, torch.zeros_like(frequencies))
    spectrum_axes = len(shape) if shape.numel() > 1 else 0
    grid = PointGrid.from_power(power, bands, shared_axes, spectrum_axes, function.has_times)
    if any(
        size not in (1, n) for size, n in zip(shape[::-1], grid.channel_shape[::-1], strict=False)
    ):
        raise InputError(
            f"psd_function= returns channels of shape {tuple(shape)}, but those of power= have "
            f"shape {tuple(grid.channel_shape)}",
            parameters=("psd_function", "power"),
        )
    function.channel_shape = grid.channel_shape
    return grid


def _validate_prior_shapes(priors: Mapping[str, Distribution], batch_shape: torch.Size) -> None:
    for name, prior in priors.items():
        sizes = zip(prior.batch_shape[::-1], batch_shape[::-1], strict=False)
        if len(prior.batch_shape) > len(batch_shape) or any(a not in (1, b) for a, b in sizes):
            raise InputError(
                f"the prior on {name} has the batch shape {tuple(prior.batch_shape)}, which does "
                f"not fit {tuple(batch_shape)}; for a vector, use torch.distributions.Independent"
            )


def _build_shape_priors(
    family: LikelihoodFamily, priors: dict[str, Distribution], grid: PointGrid
) -> NoisePriors:
    origin, is_student_t = grid.inflation[..., 0] * 0, isinstance(family, StudentTFamily)
    if is_student_t and not priors:
        limits = origin.new_tensor([math.log10(_MIN_STUDENT_NU), family.log10_shape_range[1]])
        priors = {"log10_nu": Uniform(*limits)}
    noise_priors = NoisePriors(family, priors, FlatPrior(origin), len(grid.bands))
    if is_student_t and (noise_priors.get_shape_bounds()[0] < math.log(2) - 1e-6).any():
        raise InputError(
            "priors= must keep nu above 2, which is xi below 0.707, or the PSD is infinite",
            parameters=("priors",),
        )
    return noise_priors
