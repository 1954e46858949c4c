"""Write a time series to a file that `read` takes."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..errors import InputError
from .atomic import validate_output_file, write_atomically
from .streams import open_hdf5_stream

_SUFFIXES = (".h5", ".hdf5", ".hdf", ".npz", ".npy", ".csv", ".txt")


def validate_series_path(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    if path.is_dir():
        raise InputError(f"path={path} is a directory; expected a file name", parameters=("path",))
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"path={path} must end in one of {', '.join(_SUFFIXES)}", parameters=("path",)
        )
    validate_output_file(path, overwrite, inputs)


def write_series(
    path: Path, channels: Mapping[str, Any], dt: float, settings: Mapping[str, Any]
) -> None:
    """Write atomically, in the format of the suffix. Only HDF5 stores ``settings``."""
    suffix = path.suffix.lower()
    with write_atomically(path) as temporary_path:
        if suffix.startswith(".h"):
            _write_hdf5(temporary_path, channels, dt, settings)
            return
        with temporary_path.open("wb") as file:
            if suffix == ".npz":
                np.savez(file, dt=dt, **channels)
            else:
                _write_table(file, suffix, channels, dt)


def _write_hdf5(
    path: Path, channels: Mapping[str, Any], dt: float, settings: Mapping[str, Any]
) -> None:
    import h5py

    with open_hdf5_stream(path) as stream, h5py.File(stream, "w") as file:
        file.attrs["torchhyp"] = json.dumps(settings)
        for name, values in channels.items():
            file.create_dataset(name, data=values).attrs.update(x0=0.0, dx=dt, xunit="s")


def _write_table(stream: IO[bytes], suffix: str, channels: Mapping[str, Any], dt: float) -> None:
    import pandas as pd

    table = pd.DataFrame(channels)
    table.insert(0, "time", np.arange(len(table)) * dt)
    if suffix == ".npy":
        np.save(stream, table.to_records(index=False))
    else:
        table.to_csv(stream, index=False, sep="," if suffix == ".csv" else " ")
