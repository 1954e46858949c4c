"""Spectra and Gaussianity tests from the hyperbolic likelihood.

Public names load on first use, so that ``torchhyp --help`` need not import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
