"""Detect the format of a file from its signature. A new format is one module and one row here."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

from ...errors import InputError
from ..columns import Column
from .files import CONVERSION_HINT


class FormatReader(Protocol):
    """The functions that the module of a format defines."""

    def read_columns(self, path: Path) -> list[Column]:
        """Return every column of the file, without interpreting any."""

    def read_channels(self, path: Path) -> list[Column]:
        """Return the columns of a time series, each with its times or its sample rate."""


@dataclass(frozen=True)
class FileFormat:
    module: str  # imported on first use, because h5py and pandas are slow to import
    is_lazy: bool = False  # whether values stay on disk until they are indexed

    def import_reader(self) -> FormatReader:
        return cast(FormatReader, importlib.import_module(f".{self.module}", __package__))


TEXT = FileFormat("text.table")  # has no signature, so it is the default
_HDF5_SIGNATURE = b"\x89HDF"
BINARY_FORMATS = {
    _HDF5_SIGNATURE: FileFormat("hdf5", is_lazy=True),
    b"\x93NUMPY": FileFormat("npy", is_lazy=True),
    b"PK\x03\x04": FileFormat("npz"),
    b"PK\x05\x06": FileFormat("npz"),
    b"IGWD\0": FileFormat("gwf"),
    b"CDF\x01": FileFormat("netcdf3"),
    b"CDF\x02": FileFormat("netcdf3"),
    b"PAR1\x15": FileFormat("parquet"),  # the first field of a page header or of the metadata
    b"MATLAB 5": FileFormat("matlab"),
    **dict.fromkeys([b"RIFF", b"RIFX", b"RF64"], FileFormat("wav")),
}
_UNSUPPORTED_FORMATS = {
    b"\x80": "a pickle, which is never loaded, since that can run code",
    b"CDF\x05": "a netCDF file in the CDF-5 format, which is not supported",
}


def read_columns(path: Path) -> list[Column]:
    """Return every column of a file in any format, without interpreting any."""
    return detect_format(path).import_reader().read_columns(path)


def detect_format(path: Path) -> FileFormat:
    if path.is_dir():
        raise InputError("this is a directory: name a file in it")
    if path.exists() and not path.is_file():
        raise InputError("this is a pipe or a device: save the data to a file first")
    if not (header := read_header(path)):
        raise InputError("the file is empty")
    if description := match_signature(header, _UNSUPPORTED_FORMATS):
        raise InputError(f"the file is {description}: {CONVERSION_HINT}")
    if file_format := match_signature(header, BINARY_FORMATS):
        return file_format
    return BINARY_FORMATS[_HDF5_SIGNATURE] if _has_hdf5_user_block(path) else TEXT


def read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(16)


def match_signature[T](header: bytes, table: Mapping[bytes, T]) -> T | None:
    return next((value for signature, value in table.items() if header.startswith(signature)), None)


def _has_hdf5_user_block(path: Path) -> bool:
    """Whether the HDF5 signature is at a later offset, as it is after MATLAB's header."""
    with path.open("rb") as file:
        for power in range(9, path.stat().st_size.bit_length()):
            file.seek(2**power)
            if file.read(6) == _HDF5_SIGNATURE + b"\r\n":
                return True
    return False
