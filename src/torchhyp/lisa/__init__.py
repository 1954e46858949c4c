"""Models of LISA's data: its noise, stochastic backgrounds, single binaries and the Galaxy."""

from .backgrounds import confusion_psd, convert_omega_to_psd, phase_transition, power_law
from .binaries import galactic_binary
from .catalog import Catalog, read_catalog
from .constants import YEAR
from .noise import noise_csd, noise_psd, omega_sensitivity, sensitivity
from .population import draw_galaxy
from .spectrum_model import SpectrumModel
from .streams import gaussian_control, in_channels, instrument_noise, phase_transition_signal
from .subtraction import Subtraction, subtract_resolvable
from .synthesis import synthesize

__all__ = [
    "YEAR",
    "Catalog",
    "SpectrumModel",
    "Subtraction",
    "confusion_psd",
    "convert_omega_to_psd",
    "draw_galaxy",
    "galactic_binary",
    "gaussian_control",
    "in_channels",
    "instrument_noise",
    "noise_csd",
    "noise_psd",
    "omega_sensitivity",
    "phase_transition",
    "phase_transition_signal",
    "power_law",
    "read_catalog",
    "sensitivity",
    "subtract_resolvable",
    "synthesize",
]
