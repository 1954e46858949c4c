"""Spectra of stochastic signals: a power law, a phase transition, and the Galaxy's confusion."""

import math
from typing import Any

import torch
from torch import Tensor

from ..errors import validate_choice, validate_positive
from ..numerics.interpolate import locate_intervals
from ..tensors import as_float64
from .constants import YEAR
from .evaluation import chunk_frequencies
from .noise import InstrumentTerms

# Amplitude, α, f₂ in Hz, and (slope, intercept) of log₁₀ f₁ and log₁₀ f_knee in log₁₀ years.
_CONFUSION_FITS = {
    "median": (1.15e-44, 1.56, 0.67e-3, (-0.15, -2.72), (-0.37, -2.49)),
    "mean": (1.14e-44, 1.80, 0.31e-3, (-0.25, -2.70), (-0.27, -2.47)),
}
# Frequencies in Hz, and the prior sd of ln(confusion / fit) there.
CORRECTION_KNOTS = (
    *((1.2e-4, 2.0), (2.8e-4, 0.5), (5e-4, 0.3), (9e-4, 0.3), (1.4e-3, 0.3)),
    *((1.9e-3, 0.3), (2.4e-3, 0.4), (3.1e-3, 0.6), (4.2e-3, 1.0), (7e-3, 1.5)),
)
_TAIL_FRACTION = 0.03  # of the power, which falls as f⁻⁶ beyond the knee instead of exponentially
_MAX_EXPONENT = 250.0
_HUBBLE_RATE = 1.65e-5  # Hz, at a transition temperature of 100 GeV


def convert_omega_to_psd(
    frequencies: Any, omega: Any, channel: str = "A", *, generation: int = 1
) -> Tensor:
    """Convert the energy density h²Ω of an isotropic background to a TDI channel's PSD.

    In A and E, its ratio to `noise_psd` is that of h²Ω to `omega_sensitivity`. X, Y and Z have 2/3
    of that PSD. T has none, which holds for wavelengths well above the arm length.

    Args:
        frequencies: In Hz.
        omega: h²Ω, which broadcasts with ``frequencies`` and keeps its gradient.
        channel: One of A, E, T, X, Y and Z.
        generation: The TDI generation, 1 or 2.

    Example:
        >>> f"{convert_omega_to_psd(1e-3, 2.0475e-11):.2e}"
        '8.84e-43'
    """
    f = as_float64(frequencies, "frequencies")
    response = InstrumentTerms(f, generation).compute_omega_response(channel)
    return as_float64(omega, "omega", f.device, keep_gradient=True) * response


def power_law(
    f: Any, *, amplitude: float | Tensor, slope: float | Tensor, pivot: float = 3e-3
) -> Tensor:
    """The energy density h²Ω = amplitude·(f/pivot)^slope. Tensors keep their gradients.

    Example:
        >>> f"{power_law(24e-3, amplitude=1e-12, slope=2 / 3):.1e}"
        '4.0e-12'
    """
    return amplitude * _raise_to_power(as_float64(f, "f") / pivot, slope)


@chunk_frequencies
def phase_transition(
    f: Any,
    *,
    sound: float | Tensor = 1e-10,
    f_sound: float | Tensor = 3e-3,
    turbulence: float | Tensor = 1e-7,
    f_turbulence: float | Tensor = 4.3e-3,
    h_star: float | Tensor = _HUBBLE_RATE,
) -> Tensor:
    """The energy density h²Ω from sound waves and turbulence (arXiv:2410.14354, eq. 4.1).

    The parameters may be tensors, which broadcast with ``f`` and keep their gradients.

    Args:
        f: Frequencies in Hz.
        sound, f_sound: h²Ω of the sound waves at their peak, and its frequency.
        turbulence, f_turbulence: The amplitude of the turbulence, before its suppression by
            1 + 8πf/h_star, and its turnover frequency.
        h_star: The Hubble rate at the transition, redshifted to today, in Hz.

    Example:
        >>> f"{phase_transition(3e-3):.4e}"
        '1.0107e-10'
    """
    sound_term = sound * compute_sound_wave_shape(f, f_sound)
    return sound_term + turbulence * compute_turbulence_shape(f, f_turbulence, h_star)


def compute_sound_wave_shape(f: Tensor, peak: float | Tensor) -> Tensor:
    s = f / peak
    inverse = 7 / (4 + 3 * s * s)
    return (s * inverse) ** 3 * inverse.sqrt()


def compute_turbulence_shape(
    f: Tensor, turnover: float | Tensor, h_star: float | Tensor = _HUBBLE_RATE
) -> Tensor:
    t = f / turnover
    return t**3 * _raise_to_power(1 + t, -11 / 3) / (1 + 8 * math.pi * f / h_star)


@chunk_frequencies
def confusion_psd(
    f: Any,
    channel: str | None = "A",
    *,
    duration: float = 4 * YEAR,
    generation: int = 1,
    smoothing: str = "median",
) -> Tensor:
    """The fit of arXiv:2103.14598 to the binaries that stay below SNR 7, averaged over a year.

    Args:
        f: Frequencies in Hz.
        channel: A TDI channel, as for `noise_psd`, or None for the strain. The fit holds for
            long wavelengths, where the response of T is zero.
        duration: The observation time in seconds. More binaries are resolved as it grows.
        generation: The TDI generation, 1 or 2.
        smoothing: ``"median"`` or ``"mean"``: the running average from which the fit was made.

    Example:
        >>> f"{confusion_psd(1e-3, None):.4e}"
        '6.5359e-38'
    """
    validate_positive(duration, "duration")
    validate_choice(smoothing, "smoothing", _CONFUSION_FITS)
    amplitude, alpha, width, *coefficients = _CONFUSION_FITS[smoothing]
    cutoff, knee = (10**intercept * (duration / YEAR) ** slope for slope, intercept in coefficients)
    strain = amplitude * compute_confusion_shape(f, alpha, cutoff, knee, width)
    if channel is None:
        return strain
    return InstrumentTerms(f, generation).compute_strain_response(channel) * strain


def compute_confusion_shape(
    f: Tensor,
    alpha: float | Tensor,
    cutoff: float | Tensor,
    knee: float | Tensor,
    width: float | Tensor,
) -> Tensor:
    """Return f^(−7/3)·exp(−(f/cutoff)^alpha)·(1 + tanh((knee − f)/width))/2."""
    log_f, log_cutoff = f.log(), as_float64(cutoff, "cutoff", f.device, keep_gradient=True).log()
    # The limits avoid subnormal numbers, which are slow. The sigmoid has no cancellation.
    exponent = (alpha * (log_f - log_cutoff)).exp().clamp(max=_MAX_EXPONENT)
    rolloff = torch.sigmoid(((knee - f) * (2 / width)).clamp(min=-_MAX_EXPONENT))
    return (-7 / 3 * log_f - exponent).exp() * rolloff


def compute_flexible_confusion_shape(f: Tensor, knee: Tensor, correction: Tensor) -> Tensor:
    """Return the median fit's shape for the duration that has this ``knee``, with a correction.

    A tail stands for the faint binaries above the knee, which the fit lacks. The factor
    ``correction[..., knot]`` is in standard deviations, and is interpolated linearly in ln f.
    """
    _, alpha, width, (cutoff_slope, cutoff_intercept), (knee_slope, knee_intercept) = (
        _CONFUSION_FITS["median"]
    )
    cutoff = 10**cutoff_intercept * (knee / 10**knee_intercept) ** (cutoff_slope / knee_slope)
    knots, widths = f.new_tensor(CORRECTION_KNOTS).T.contiguous()
    x = f.clamp(CORRECTION_KNOTS[0][0], CORRECTION_KNOTS[-1][0]).log()
    index, log_knots, values = locate_intervals(knots.log(), x), knots.log(), correction * widths
    slopes = values.diff() / log_knots.diff()
    log_factor = values[..., index] + slopes[..., index] * (x - log_knots[index])
    tail = _TAIL_FRACTION * _raise_to_power(f, -7 / 3) / (1 + ((f / knee) ** 2) ** 3)
    return (compute_confusion_shape(f, alpha, cutoff, knee, width) + tail) * log_factor.exp()


def _raise_to_power(base: Tensor, exponent: float | Tensor) -> Tensor:
    return (exponent * base.log()).exp()  # several times as fast as torch.pow
