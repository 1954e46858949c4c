"""Parse the text of options into the arguments of the library."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from .error_translation import translate_errors

_NUMBER_PATTERN = r"\s*(\d*\.?\d+(?:e[-+]?\d+)?)\s*"
_BAND_PATTERN = f"(?i){_NUMBER_PATTERN}[-:, ]{_NUMBER_PATTERN}"
# A capital as a word of its own; a lower-case letter only alone or after "tdi", since h_t is not T.
_TDI_NAME_PATTERN = re.compile(
    r"(?:(?i:tdi)[-_ ]?|^(?=\w_?\d?$)|(?<![A-Za-z\d])(?=[A-Z]))"
    r"([AETXYZaetxyz])_?([12]?)(?![A-Za-z\d])"
)


def join_band_arguments(arguments: Sequence[str]) -> list[str]:
    """Join the two values of ``--exclude 59 61`` into one argument, which the option expects."""
    joined: list[str] = []
    for argument in arguments:
        if joined[-2:-1] == ["--exclude"] and re.fullmatch(
            _BAND_PATTERN, band := f"{joined[-1]} {argument}"
        ):
            joined[-1] = band
        else:
            joined.append(argument)
    return joined


def parse_excluded_bands(text: str) -> list[tuple[float, float]]:
    """Parse one band, as ``59-61``, ``59:61`` or ``59,61``, or read a notch list file."""
    from ..io.notches import read_notches

    if band := re.fullmatch(_BAND_PATTERN, text):
        low, high = map(float, band.groups())
        if low > high:
            raise InputError(f"--exclude takes the low frequency first: {high:g} {low:g}")
        return [(low, high)]
    if not Path(text).exists():
        raise InputError(
            f"--exclude takes a band such as 59-61, or a file, and {text!r} is neither"
        )
    return read_notches(text)


def parse_knots(text: str) -> Any:
    """Parse ``auto``, a count, or comma-separated frequencies."""
    try:
        if "," in text:
            return [float(frequency) for frequency in text.split(",")]
        return text if text == "auto" else int(text)
    except ValueError:
        raise InputError(
            f"knots must be auto, a count, or frequencies such as 1,10,99, not {text!r}"
        ) from None


def load_reference_spectra(
    psd: str | None,
    asd: str | None,
    columns: Sequence[str],
    channels: Sequence[str],
    is_joint: bool,
) -> dict[str, Any]:
    """Return the ``psd`` or ``csd`` keyword argument of `characterize`."""
    if psd and asd:
        raise InputError("give --psd or --asd, not both")
    if psd and (match := re.fullmatch(r"lisa(2?)(?:-([aetxyz]))?", psd.lower())):
        tdi_channels = [_parse_tdi_channel(name, match[2], match[1]) for name in channels or [""]]
        return _build_lisa_reference(tdi_channels, is_joint)
    file = psd or asd
    if file and not Path(file).expanduser().exists():
        raise InputError(
            f"{file}: there is no such file; the built-in spectra are --psd lisa and --psd lisa2"
        )
    if columns and not file:
        raise InputError("--psd-channel names a column of the file of --psd or --asd")
    if len(columns) > 1 and len(columns) != len(channels):
        raise InputError("give --psd-channel once, or once for each --channel")
    return {"psd": _read_reference_file(file, bool(asd), columns)} if file else {}


@translate_errors({"channel": "--psd-channel", "amplitude": "--asd"})
def _read_reference_file(file: str, amplitude: bool, columns: Sequence[str]) -> tuple[Any, Any]:
    """Read one spectrum per column, on the frequencies that all columns share."""
    import pandas as pd

    from ..io.spectra import read_psd

    if len(columns) < 2:
        return read_psd(file, amplitude=amplitude, channel=next(iter(columns), None))
    spectra = [read_psd(file, amplitude=amplitude, channel=name) for name in columns]
    table = pd.concat([pd.Series(values, f) for f, values in spectra], axis=1, join="inner")
    return table.index.to_numpy(), table.to_numpy().T


def _parse_tdi_channel(name: str, letter: str | None, generation: str) -> tuple[str, int]:
    """Return the TDI letter and generation: those given, or else those in ``name``, or else A1."""
    basename = name.rpartition("/")[2]
    if not letter and re.fullmatch(r"eta_\d\d", basename):
        raise InputError(f"--psd lisa describes TDI channels, and {name!r} is a single link")
    match = _TDI_NAME_PATTERN.search(basename)
    named_letter, named_generation = match.groups() if match else ("A", "")
    return (letter or named_letter).upper(), int(generation or named_generation or 1)


def _build_lisa_reference(channels: list[tuple[str, int]], is_joint: bool) -> dict[str, Any]:
    """Return LISA's noise for each channel, given as its TDI letter and generation."""
    import torch

    from ..lisa import noise_csd, noise_psd

    letters, generations = "".join(c[0] for c in channels), {c[1] for c in channels}
    if is_joint and set(letters) <= set("XYZ") and len(set(letters)) == len(letters):
        if len(generations) > 1:
            raise InputError("a joint fit needs TDI channels of one generation")
        return {"csd": lambda f: noise_csd(f, letters, generation=min(generations))}

    def compute_psd(f: torch.Tensor) -> torch.Tensor:
        spectra = [noise_psd(f, letter, generation=generation) for letter, generation in channels]
        return torch.stack(spectra).squeeze(0)

    return {"psd": compute_psd}
