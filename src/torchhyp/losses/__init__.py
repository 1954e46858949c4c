"""The hyperbolic likelihood as a training loss: quadratic for small residuals, linear for large."""

from .modules import AdaptiveHyperbolicLoss, HyperbolicNLLLoss, HyperbolicSpectralLoss
from .nll import generalized_hyperbolic_nll_loss, hyperbolic_nll_loss
from .spectral import hyperbolic_spectral_loss

__all__ = [
    "AdaptiveHyperbolicLoss",
    "HyperbolicNLLLoss",
    "HyperbolicSpectralLoss",
    "generalized_hyperbolic_nll_loss",
    "hyperbolic_nll_loss",
    "hyperbolic_spectral_loss",
]
