"""The generalised hyperbolic family, as torch and Pyro distributions."""

from . import kl_divergence  # noqa: F401 (registers the divergences with torch)
from .generalized import BoundaryWarning, FittedGeneralizedHyperbolic, GeneralizedHyperbolic
from .inverse_gaussian import GeneralizedInverseGaussian
from .multivariate import MultivariateGeneralizedHyperbolic
from .symmetric import Hyperbolic

__all__ = [
    "BoundaryWarning",
    "FittedGeneralizedHyperbolic",
    "GeneralizedHyperbolic",
    "GeneralizedInverseGaussian",
    "Hyperbolic",
    "MultivariateGeneralizedHyperbolic",
]
