"""A variance and a shape for each frequency bin."""

import copy
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ..errors import InputError
from ..spectra.bins import EDGE_TOLERANCE, BinsLike
from ..spectra.power import Power
from ..spectra.summary import Summary
from .noise.families import create_family
from .noise.kernel_sum import BinLikelihood
from .noise.model import NoiseModel
from .noise.priors import NoisePriors, Priors
from .noise.reparameterization import NoiseReparameterization, PairReparameterization
from .parameters import NoiseParameters, concatenate_broadcast
from .priors import FLAT_WIDTH, FlatPrior
from .reparameterization import Reparameterization


@dataclass(frozen=True)
class BinnedParameters(NoiseParameters):
    """z is (a, y) in each bin, or a alone if the likelihood has no shape."""

    edges: Tensor
    element_dims = ("bin",)
    storage_key = "binned"

    def compute_value(self, name: str, z: Tensor) -> Tensor:
        return self.family.compute_value(name, z[..., 0], z[..., -1])

    def curve(self, name: str, z: Tensor, frequencies: Tensor) -> Tensor:
        """Constant within a bin, and NaN outside them all."""
        lower_edges, upper_edge = (
            self.edges[:-1] * (1 - EDGE_TOLERANCE),
            self.edges[-1] * (1 + EDGE_TOLERANCE),
        )
        bin_index = torch.searchsorted(lower_edges, frequencies, right=True) - 1
        is_inside = (bin_index >= 0) & (frequencies <= upper_edge)
        return self.compute_value(name, z)[..., bin_index].where(is_inside, math.nan)

    def build_frequency_grid(self) -> Tensor:
        low, high = self.edges[:-1], self.edges[1:]
        return torch.stack([low.where(low > 0, high / 10), high * (1 - 1e-9)], -1).flatten()

    def get_knots(self, name: str) -> Tensor:
        return self.edges[:0]


class Binned(NoiseModel):
    """Independent noise parameters in each bin of each series.

    The batch shape is ``[*batch, bin]``. The coordinates z are (ln variance, ln zeta) for the
    hyperbolic likelihood, (ln level, ln nu) for Student's t, and ln variance for Whittle's.

    Args:
        power: Whitened power, or a `Summary` of it, which brings its own bins.
        bins: A count of bins uniform in ln f, or their edges in Hz.
        likelihood: ``"hyperbolic"``, ``"whittle"`` or ``"student-t"``.
        priors: Torch distributions by name: one on variance or level and one on zeta, nu or xi,
            or two of level, alpha and delta. A name may start with ``log_`` or ``log10_``. The
            defaults are flat in ln variance, and in log10 zeta from −2 to 10.

    Example:
        >>> power = Power(torch.ones(5, 1000), torch.linspace(1, 2, 1000))
        >>> model = Binned(power, bins=3, priors={"xi": torch.distributions.Beta(1, 3)})
        >>> model.batch_shape, list(model.priors)
        (torch.Size([5, 3]), ['log_variance', 'xi'])
    """

    parameters: BinnedParameters
    elements_per_evaluation = 1

    def __init__(
        self,
        power: Power | Summary,
        bins: BinsLike = 20,
        *,
        likelihood: str = "hyperbolic",
        priors: Priors | None = None,
    ) -> None:
        if not isinstance(power, Power | Summary):
            raise InputError(f"power must be a Power or a Summary, not {type(power).__name__}")
        self.family = create_family(likelihood, power.dof)
        self.summary = power if isinstance(power, Summary) else Summary.of(power, bins)
        self.whittle_log_variance = self.summary.log_mean.sub_(math.log(power.dof))
        self.noise_priors = NoisePriors(self.family, priors, FlatPrior(self.whittle_log_variance))
        count = self.summary.count
        super().__init__(self.noise_priors.distributions, count.shape, count.device)
        self.parameters = BinnedParameters(self.family, self.summary.edges)
        self.has_shape = self.family.shape_name is not None

    def get_default_method(self) -> str:
        return "quadrature"

    def get_shape_bounds(self) -> tuple[Tensor, Tensor]:
        return self.noise_priors.get_shape_bounds()

    def get_scale_bounds(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.noise_priors.get_scale_bounds(y)

    def estimate_log_scale(self) -> Tensor:
        return self.whittle_log_variance

    def log_likelihood(self, z: Tensor) -> Tensor:
        columns = z.unbind(-1)
        return self.likelihood(columns[0], columns[-1])

    def log_prior(self, z: Tensor) -> Tensor:
        return self._log_prior(z[..., 0], z[..., -1])

    def compute_log_density(self, a: Tensor, y: Tensor) -> Tensor:
        """Return `log_prob` with separate coordinates, which broadcast over a grid."""
        return self.likelihood(a, y) + self._log_prior(a, y)

    def _log_prior(self, a: Tensor, y: Tensor) -> Tensor:
        priors = self.noise_priors
        scale_log_prior = (
            self._flat_density if priors.is_flat_in_scale else priors.compute_scale_log_prior(a, y)
        )
        return scale_log_prior + priors.compute_shape_log_prior(y)

    def join_sites(self, sites: Mapping[str, Tensor]) -> Tensor:
        y = self.noise_priors.compute_shape_from_sites(sites)
        a = self.noise_priors.compute_scale_from_sites(sites, y)
        return (
            concatenate_broadcast([a[..., None], y[..., None]])
            if self.family.shape_name
            else a[..., None]
        )

    def guess(self) -> Tensor:
        """Return the maximum on a coarse grid; a line can move it far from the Whittle estimate."""
        axes = [1] * len(self.batch_shape)
        fraction = torch.linspace(0.02, 0.98, 16, device=self.device).double().view(-1, *axes)
        low, high = self.noise_priors.get_shape_bounds()
        y = low + (high - low) * fraction
        low, high = self.noise_priors.get_scale_bounds(y)
        offsets = y.new_tensor([0, 0.3, 1, 3, 9, 18, 27, 54]).view(-1, 1, *axes)
        margin = 0.01 * (high - low).clamp(max=1)
        a = (self.whittle_log_variance - offsets).clamp(low + margin, high - margin)
        best_index = (
            self.compute_log_density(a, y)
            .nan_to_num(-math.inf)
            .flatten(0, 1)
            .argmax(0, keepdim=True)
        )
        z = torch.stack([x.expand_as(a).flatten(0, 1).gather(0, best_index)[0] for x in (a, y)], -1)
        z = z.where(self.whittle_log_variance.isfinite()[..., None], math.nan)
        return z if self.family.shape_name else z[..., :1]

    def build_reparameterization(self, center: Tensor) -> Reparameterization:
        priors, count = self.noise_priors, self.summary.count
        if len(priors.scales) == 2:
            return PairReparameterization(priors, count, center[..., 0])
        count = count[..., None]
        return NoiseReparameterization(priors, count, count[..., : center.shape[-1] - 1])

    def build_whittle_model(self) -> "Binned | None":
        priors = self.noise_priors.get_whittle_priors()
        return None if priors is None else Binned(self.summary, likelihood="whittle", priors=priors)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"likelihood": self.family.name, "dof": self.family.dof}

    @functools.cached_property
    def whittle_maximum(self) -> Tensor:
        """The maximum of the Whittle log likelihood."""
        return (-math.log(2 * math.pi) - 1 - self.whittle_log_variance) * self.half_dimensions

    def compute_whittle_log_evidence(self) -> Tensor | None:
        """Integrate the Whittle likelihood over the prior on the variance, if that is flat."""
        if not self.noise_priors.is_flat_in_scale:
            return None
        a = self.half_dimensions
        width = a.lgamma().add_(a).sub_(a.xlogy(a))
        return width.add_(self.whittle_maximum).sub_(math.log(FLAT_WIDTH))

    def select_elements(self, elements: slice | Tensor) -> Self:
        """The model of some bins, with the batch and bin axes flattened into one."""
        subset = copy.copy(self)
        subset.summary = self.summary.select_elements(elements)
        subset.batch_shape = subset.summary.count.shape
        subset.whittle_log_variance = self.whittle_log_variance.flatten()[elements]
        subset.noise_priors = self.noise_priors.select_elements(self.batch_shape, elements)
        for cached in (
            "likelihood",
            "usable",
            "half_dimensions",
            "whittle_maximum",
            "_flat_density",
        ):
            vars(subset).pop(cached, None)
        return subset

    @functools.cached_property
    def half_dimensions(self) -> Tensor:
        """n·d/2, which sets the precision of ln variance."""
        return self.summary.count * (self.family.dof / 2)

    @functools.cached_property
    def likelihood(self) -> BinLikelihood:
        return BinLikelihood(self.family, self.summary)

    @functools.cached_property
    def _flat_density(self) -> Tensor:
        return self.noise_priors.compute_scale_log_prior(
            self.whittle_log_variance, self.whittle_log_variance
        )
