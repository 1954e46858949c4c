"""The search for transients, which runs before they can reach a spectrum.

pyramid (whiten at every rate) → trigger (coarse tiles) → templates (a dense bank) → references (the
noise in the best template) → clustering
"""

from .events import Transients
from .search import find_transients

__all__ = ["Transients", "find_transients"]
