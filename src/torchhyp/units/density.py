"""Convert a spectrum in its stated units to a PSD per Hz, at frequencies in Hz."""

import math
import re
from dataclasses import dataclass
from typing import Any, Literal, Self

from ..errors import InputError
from .parsing import (
    has_ambiguous_factor,
    normalize_unit,
    parse_frequency_unit,
    split_factor,
    split_words,
)

_ANGULAR_PATTERN = re.compile(
    r"(?i)(?<![a-z])rad(?:ians?)?(?:\s*/\s*|[ _]per[ _]|_)s(?:ec(?:ond)?)?(?![a-z])"
    r"|\brad[ .*·]s\^?-1"
)
_ANGULAR_WORDS = {"omega", "ω", "angular"}
_LOGARITHM_WORDS = {"log", "log10", "lg", "ln", "log2", "dex"}
_BANDWIDTH = r"(?P<bandwidth>[a-zμ]?hz|hertz|cp[smhd]|rad\s*/\s*s(?:ec)?)"
_HALF = r"\s*(?:\^|\*\*)?\s*[({]?\s*-?\s*(?:1/2|0?\.5)"
# In order of precedence: "/Hz^0.5" also starts with the pattern of a PSD.
_DENSITY_PATTERNS: list[tuple[Literal["psd", "asd"], re.Pattern[str]]] = [
    ("asd", re.compile(rf"(?i)(?:sqrt|√|\brt|root)[\s_(){{-]*{_BANDWIDTH}")),
    ("asd", re.compile(rf"(?i)(?<![a-z]){_BANDWIDTH}[)}}]?{_HALF}")),
    ("asd", re.compile(rf"(?<![a-z])s{_HALF}")),
    ("psd", re.compile(rf"(?i)(?:/|per)[\s_({{]*{_BANDWIDTH}")),
    ("psd", re.compile(rf"(?i)(?<![a-z]){_BANDWIDTH}\s*(?:\^|\*\*)?[({{]?-1")),
]
# dBc/Hz is one sideband, dBm needs an impedance, and dBV without a bandwidth is no density.
_DECIBEL_PATTERN = re.compile(
    r"(?i)(?<![a-z])(?:decibels?|db(?P<reference>[cmw]|[uμ]?v|u|fs)?)\b(?!\)?\^2)"
)


@dataclass(frozen=True)
class DensityUnit:
    """What the unit of a spectrum states. The unit of the series itself, such as mV, is kept.

    Attributes:
        kind: None if the unit does not say whether it is of power or of amplitude.
        factor: Its numerical factor, as in ``1e-23/√Hz``.
        bandwidth: The hertz that the density refers to, or None if that is not stated.
    """

    kind: Literal["psd", "asd"] | None = None
    factor: float = 1.0
    bandwidth: float | None = None
    is_decibel: bool = False

    @classmethod
    def from_text(cls, unit: str | None, label: str = "") -> Self:
        """Parse a unit, which may also be a part of ``label``, as in ``noise_dB``.

        >>> DensityUnit.from_text("1e-3 V/√kHz")
        DensityUnit(kind='asd', factor=0.001, bandwidth=1000.0, is_decibel=False)
        """
        factor, unit = split_factor(normalize_unit(unit))
        text = f"{normalize_unit(label)} {unit}".strip().replace("_", " ")
        _validate_scale(unit, label, "the spectrum")
        text = re.sub(r"\bs\s*/\s*rad\b", "/(rad/s)", text)
        kind, bandwidth = None, None
        for candidate_kind, pattern in _DENSITY_PATTERNS:
            if match := pattern.search(text):
                kind = candidate_kind
                bandwidth = convert_to_hertz(1.0, match.groupdict().get("bandwidth", "Hz"))
                break
        decibel = _DECIBEL_PATTERN.search(text.replace("dB(", "dB").replace("dBmW", "dBm"))
        reference = (decibel["reference"] or "").lower() if decibel else ""
        if reference in ("c", "m", "w") or (reference and not kind):
            raise InputError(
                f"the spectrum is in {text!r}, a dB scale that is not the density of the series: "
                "convert it to the series' unit squared per Hz"
            )
        return cls(kind, factor, bandwidth, bool(decibel))

    def convert_to_psd(self, values: Any, *, is_amplitude: bool = False) -> Any:
        """Return the PSD per Hz, for an array or a tensor of values."""
        if self.factor != 1:
            values = values * self.factor
        if self.is_decibel:
            values = 10 ** (values / 10)  # 20·log10 of an ASD is 10·log10 of its PSD
        elif is_amplitude or self.kind == "asd":
            values = values**2
        return values if self.bandwidth in (None, 1) else values / self.bandwidth


def convert_to_hertz(
    frequencies: Any, unit: str | None, label: str = "", density: DensityUnit | None = None
) -> Any:
    """Return the frequencies in Hz, or raise an error for a unit that does not determine them.

    ``density`` is the unit of a spectrum on these frequencies. Unless they are in a multiple of
    Hz, it must state its bandwidth, since conventions differ.
    """
    text = normalize_unit(f"{label} ({unit})" if label and unit else unit or label)
    _validate_scale(unit, label, "the frequency")
    words = set(split_words(text))
    hertz = parse_frequency_unit(unit, label)
    is_angular = _ANGULAR_PATTERN.search(text) or (
        words & _ANGULAR_WORDS and not re.search("(?i)hz|hertz", text)
    )
    if is_angular:
        hertz = (hertz or split_factor(normalize_unit(unit))[0]) / (2 * math.pi)
    if hertz is None and (unit or words & {"mhz", "period"}):
        raise InputError(
            f"{text!r} is not a frequency in a known unit: name it as in 'f (Hz)', 'f (mHz)' or "
            "'f (MHz)'"
        )
    if hertz is None or hertz == 1:
        return frequencies
    if density and not density.bandwidth and not re.search("(?i)hz|hertz", text):
        name = "rad/s" if is_angular else unit or label
        raise InputError(
            f"the frequencies are in {name}, so the density may be per Hz or per {name}: "
            "state its unit, as in 'psd (V^2/Hz)' or 'psd (V^2/(rad/s))'"
        )
    return frequencies * hertz


def _validate_scale(unit: str | None, label: str, description: str) -> None:
    text = f"{label} {unit or ''}".strip()
    if _LOGARITHM_WORDS & set(split_words(text)):
        raise InputError(f"{description}, {text!r}, is a logarithm: give linear values")
    if has_ambiguous_factor(unit, label):
        raise InputError(
            f"{description}, {text!r}, may be multiplied or divided by its factor: "
            "write the factor before the unit, as in 'f (1e-3 Hz)'"
        )
