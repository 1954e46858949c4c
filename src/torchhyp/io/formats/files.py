"""Error handling that all format readers share."""

import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from zipfile import BadZipFile

from ...errors import InputError

PathName = str | PathLike[str]

CONVERSION_HINT = "save it as text, .npy, .npz or HDF5"


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Convert file errors to InputError, and prefix each message with the file name."""
    try:
        yield
    except InputError as error:
        prefix = f"{path.name or path}: "
        message = prefix + str(error).removeprefix(prefix)
        raise InputError(message, parameters=error.parameters) from error.__cause__
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file") from None
    except (OSError, EOFError, BadZipFile, zlib.error, lzma.LZMAError) as error:
        cause = " ".join(str(error).split())
        state = "cannot be opened" if getattr(error, "errno", None) else "is damaged or truncated"
        if "plugin" in cause:
            state, cause = "uses a compression that h5py lacks", "save it with gzip or none"
        raise InputError(f"{path.name}: the file {state} ({cause})") from error


@contextmanager
def report_damage(*library_errors: type[Exception]) -> Iterator[None]:
    """Convert the errors of a library's parser to OSError, which stands for a damaged file."""
    parser_errors: tuple[type[Exception], ...] = (
        ValueError,
        TypeError,
        LookupError,
        *library_errors,
    )
    try:
        yield
    except InputError:
        raise
    except parser_errors as error:
        raise OSError(str(error)) from error
