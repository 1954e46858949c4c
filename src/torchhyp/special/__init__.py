"""Special functions that torch does not provide."""

from .bessel import log_kve, log_kve_partials
from .gamma import log_gamma_ratio
from .half_integer import MAX_DEGREE, log_bessel_polynomial

__all__ = ["MAX_DEGREE", "log_bessel_polynomial", "log_gamma_ratio", "log_kve", "log_kve_partials"]
