"""Catalogues of galactic binaries, and their conversion from tables and files."""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..io.channel_selection import read_column_values
from ..io.formats import read_columns
from ..io.formats.files import PathName, add_path_to_errors
from ..io.names import split_label_and_unit
from ..tensors import Device, allocate_buffer, as_float64, validate_device
from .binaries import PARAMETER_NAMES, stack_parameters

# Lower-case column names of the LISA Data Challenges and the common waveform codes.
_COLUMN_ALIASES = {
    "amplitude": ("amplitude", "amp", "ampl"),
    "f0": ("f0", "frequency", "freq", "f"),
    "fdot": ("fdot", "frequencyderivative"),
    "phi0": ("phi0", "initialphase", "phase"),
    "cos_iota": ("cosiota", "cosinclination", "cosi", "inclination", "iota", "incl", "inc"),
    "psi": ("psi", "polarization", "polarisation"),
    "longitude": ("longitude", "eclipticlongitude", "lambda", "lam", "lon"),
    "latitude": ("latitude", "eclipticlatitude", "beta", "lat"),
}
_FULL_ANGLE = 2 * math.pi * (1 + 1e-3)  # with a tolerance for rounding
_RANGES = {
    "amplitude": (0, 1e-10, "a strain, not its logarithm"),
    "f0": (1e-7, 1, "between 1e-7 and 1 Hz"),
    "fdot": (-1e-6, 1e-6, "in Hz/s, not its logarithm"),
    "cos_iota": (-1, 1, "between -1 and 1"),
    "latitude": (-_FULL_ANGLE / 4, _FULL_ANGLE / 4, "in radians, between -π/2 and π/2"),
}
_ANGLE_RANGE = (-2 * _FULL_ANGLE, 2 * _FULL_ANGLE, "in radians")
_UNIT_SCALES = {"mhz": 1e-3} | dict.fromkeys(["deg", "degree", "degrees"], math.pi / 180)
_SI_UNITS = ("", "1", "hz", "hz/s", "hz^2", "hz2", "1/s^2", "rad", "radian", "radians", "strain")


class Catalog:
    """Binaries, by the eight parameters that `galactic_binary` takes, in its order.

    Iteration yields the parameters, and indexing selects sources.

    Attributes:
        parameters: ``[8, source]``.

    Example:
        >>> catalog = Catalog(1e-22, [1e-3, 2e-3, 3e-3], 0, 0, 0.5, 0, 1.0, 0.2)
        >>> catalog[catalog["f0"] > 1.5e-3]
        Catalog(2 binaries)
    """

    parameters: Tensor

    def __init__(
        self,
        amplitude: Any,
        f0: Any,
        fdot: Any,
        phi0: Any,
        cos_iota: Any,
        psi: Any,
        longitude: Any,
        latitude: Any,
    ) -> None:
        parameters = stack_parameters(amplitude, f0, fdot, phi0, cos_iota, psi, longitude, latitude)
        self.parameters = parameters.detach().reshape(len(PARAMETER_NAMES), parameters[0].numel())
        for name, values in zip(PARAMETER_NAMES, self.parameters, strict=True):
            _validate_range(name, values)

    @classmethod
    def from_parameters(cls, parameters: Tensor) -> "Catalog":
        """Wrap float64 ``parameters[8, source]`` without copying or validation."""
        catalog = cls.__new__(cls)
        catalog.parameters = parameters
        return catalog

    @classmethod
    def from_columns(cls, table: Any, *, device: Device = None) -> "Catalog":
        """Convert a DataFrame, a mapping of arrays, or an array or HDF5 dataset of records.

        Column names are the parameters' or the LISA Data Challenges', in any case. Values are
        in Hz and radians, unless a name ends in a unit, as ``f0 (mHz)`` or ``latitude [deg]``.
        """
        headers = getattr(getattr(table, "dtype", None), "names", None)
        if headers is None and not hasattr(table, "keys"):
            raise InputError(f"a catalogue needs named columns: {', '.join(PARAMETER_NAMES)}")
        headers = list(headers or table.keys())
        return _build_catalog(headers, lambda index: table[headers[index]], device)

    def __len__(self) -> int:
        return self.parameters.shape[1]

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.parameters)

    def __getitem__(self, key: Any) -> Any:
        """Return the parameter ``[source]`` named ``key``, or a catalogue of the indexed rows."""
        if isinstance(key, str):
            if key not in PARAMETER_NAMES:
                raise KeyError(f"a catalogue has {', '.join(PARAMETER_NAMES)}, and no {key}")
            return self.parameters[PARAMETER_NAMES.index(key)]
        return Catalog.from_parameters(self.parameters[:, key].view(len(PARAMETER_NAMES), -1))

    def __repr__(self) -> str:
        return f"Catalog({len(self):,} binaries)"


def as_catalog(table: Any) -> Catalog:
    return table if isinstance(table, Catalog) else Catalog.from_columns(table)


def read_catalog(path: PathName, *, device: Device = None) -> Catalog:
    """Read binaries from a text, .npy, .npz or HDF5 file that holds one table of them.

    Its columns are named as for `Catalog.from_columns`. Any others are ignored.
    """
    path, device = Path(path).expanduser(), validate_device(device)
    with add_path_to_errors(path):
        columns = [column for column in read_columns(path) if column.label]
        headers = [
            column.label + (f" ({column.unit})" if column.unit else "") for column in columns
        ]
        return _build_catalog(headers, lambda index: read_column_values(columns[index]), device)


def _build_catalog(
    headers: list[str], read_column: Callable[[int], Any], device: Device
) -> Catalog:
    """Read and validate the required columns one at a time, to bound memory."""
    column_indices = {name: _find_column(name, headers) for name in PARAMETER_NAMES}
    parameters = torch.empty(0, dtype=torch.float64, device="cpu")
    for row, (name, index) in enumerate(column_indices.items()):
        header = headers[index]
        values = _convert_column(name, header, as_float64(read_column(index), header).flatten())
        _validate_range(name, values)
        if row == 0:
            parameters = allocate_buffer(len(PARAMETER_NAMES), len(values), like=values[:0])
        if len(values) != parameters.shape[1]:
            raise InputError(f"{header} has {len(values)} rows, not {parameters.shape[1]}")
        parameters[row] = values
    return Catalog.from_parameters(parameters.to(validate_device(device)))


def _parse_header(header: str) -> tuple[str, str]:
    name, unit = split_label_and_unit(str(header).lower())
    return re.sub(r"[^a-z0-9]", "", name), unit or ""


def _find_column(name: str, headers: list[str]) -> int:
    labels = [_parse_header(header)[0] for header in headers]
    for alias in _COLUMN_ALIASES[name]:
        matches = [index for index, label in enumerate(labels) if label == alias]
        if len(matches) > 1:
            first, second = (headers[index] for index in matches[:2])
            raise InputError(f"{name} could be column {first!r} or column {second!r}")
        if matches:
            return matches[0]
    available = ", ".join(map(str, headers[:12])) or "none with a name"
    raise InputError(f"the catalogue has no column {name}; its columns are: {available}")


def _convert_column(name: str, header: str, values: Tensor) -> Tensor:
    alias, unit = _parse_header(header)
    if unit not in _SI_UNITS:
        if unit not in _UNIT_SCALES:
            raise InputError(f"column {header!r} must be in Hz, mHz, Hz/s, rad or deg")
        values = values * _UNIT_SCALES[unit]
    if name == "cos_iota" and not alias.startswith("cos"):
        _validate_range("inclination", values)
        return values.cos()
    return values


def _validate_range(name: str, values: Tensor) -> None:
    low, high, requirement = _RANGES.get(name, _ANGLE_RANGE)
    if len(values) and not all(low <= extreme <= high for extreme in values.aminmax()):
        row = int(torch.nonzero(~((values >= low) & (values <= high)))[0])
        value = float(values[row])
        cause = "is missing" if math.isnan(value) else f"is {value:g}, and must be {requirement}"
        raise InputError(f"{name} of binary {row + 1} {cause}")
