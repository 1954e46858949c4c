"""The files of a batch, and the series in them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..io.series import Series

type FileReader = Callable[[Path], dict[str, Series | InputError]]


@dataclass(frozen=True)
class BatchInput:
    """One series, or the reason why it cannot be read.

    Attributes:
        files: Its file or, if it was joined, its files in order of time.
        channel: Empty if the whole file is unreadable.
    """

    files: tuple[Path, ...]
    channel: str
    series: Series | InputError


def expand_directories(paths: Iterable[Path], excluded: Iterable[Path] = ()) -> list[Path]:
    """Replace each directory by its visible files, less ``excluded``, and drop repeated files."""
    excluded_files = {path.resolve() for path in excluded}
    files: dict[Path, Path] = {}
    for path in (path.expanduser() for path in paths):
        members = [path]
        if path.is_dir():
            visible = (each for each in sorted(path.glob("[!.]*")) if each.is_file())
            if not (members := [each for each in visible if each.resolve() not in excluded_files]):
                raise InputError(f"the directory {path} holds no files")
        for member in members:
            files.setdefault(member.resolve(), member)
    return list(files.values())


def read_inputs(file: Path, read_file: FileReader) -> list[BatchInput]:
    try:
        return [BatchInput((file,), name, series) for name, series in read_file(file).items()]
    except Exception as error:  # no file may stop the others, whatever its reader raises
        return [BatchInput((file,), "", convert_to_input_error(error))]


def convert_to_input_error(error: Exception) -> InputError:
    return (
        error if isinstance(error, InputError) else InputError(f"{type(error).__name__}: {error}")
    )


def fingerprint_files(files: Iterable[Path]) -> list[list[str | int]]:
    """Return the resolved path, the size and the modification time of each existing file."""
    statuses = ((file, file.stat()) for file in files if file.exists())
    return [[str(file.resolve()), status.st_size, status.st_mtime_ns] for file, status in statuses]
