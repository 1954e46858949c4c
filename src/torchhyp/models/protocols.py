"""Optional capabilities of a model. Inference and plots test for these, never for a class.

HMC and SVI need only `Model`. Throughout, a is the logarithm of a scale and y that of a shape.
"""

from typing import Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from ..spectra.summary import Summary
from .base import Model
from .noise.families import LikelihoodFamily
from .noise.priors import NoisePriors


@runtime_checkable
class SupportsQuadrature(Protocol):
    """A model whose coordinates z are (a, y) for each element, or a alone without `has_shape`."""

    batch_shape: torch.Size
    device: torch.device
    has_shape: bool

    def compute_log_density(self, a: Tensor, y: Tensor) -> Tensor:
        """Return `Model.log_prob` with a and y broadcast against each other."""

    def get_shape_bounds(self) -> tuple[Tensor, Tensor]:
        """Return the finite range of y."""

    def get_scale_bounds(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return the range of a at each y, which may be infinite."""

    def estimate_log_scale(self) -> Tensor:
        """Return a rough a, ``[*batch]``, around which quadrature searches."""

    def select_elements(self, elements: slice) -> Self:
        """Return the model of a slice of the flattened batch."""


@runtime_checkable
class SupportsProfileLikelihood(SupportsQuadrature, Protocol):
    """A noise model with one element for each bin of `summary`, which saves quadrature a search.

    Its `select_elements` also accepts a tensor of indices.
    """

    summary: Summary
    family: LikelihoodFamily
    noise_priors: NoisePriors

    @property
    def whittle_maximum(self) -> Tensor:
        """The maximum of the Whittle log likelihood, ``[*batch]``."""


@runtime_checkable
class SupportsElementSelection(Protocol):
    """A model whose failed elements can be fitted again without the others."""

    def select_elements(self, elements: Tensor) -> Model:
        """Return the model of some indices of the flattened batch, with one batch axis."""


@runtime_checkable
class SupportsBayesFactor(Protocol):
    """A model that `fit` compares with its counterpart under the Whittle likelihood."""

    is_whittle: bool

    def compute_whittle_log_evidence(self) -> Tensor | None:
        """Return the log evidence of the counterpart, or None if it has no closed form."""

    def build_whittle_model(self) -> Model | None:
        """Return the counterpart, or None if the priors define none."""


@runtime_checkable
class SupportsBinSummary(Protocol):
    """A model with one batch element for each bin of `summary`."""

    summary: Summary


@runtime_checkable
class SupportsCurve(Protocol):
    """`Parameters` that `band_plot` can draw as functions of frequency."""

    family: LikelihoodFamily

    def build_frequency_grid(self) -> Tensor:
        """Return frequencies, in Hz, that resolve the curves."""

    def get_knots(self, name: str) -> Tensor:
        """Return the frequencies, in Hz, of the knots of the quantity `name`; empty if none."""
