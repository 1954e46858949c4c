"""Atomic writes: a failure leaves the destination unchanged.

Files are written in a locked staging directory beside their destination. Its name depends only on
the destination, so the next write deletes whatever a killed process left there.
"""

import contextlib
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import InputError
from .locking import find_existing_directory, lock_directory

STAGING_PREFIX = ".torchhyp-"
_PENDING, _COMPLETE, _REPLACED = "pending", "complete", "replaced"


@contextlib.contextmanager
def report_write_errors(destination: Path) -> Iterator[None]:
    """Name ``destination`` in an error of the operating system, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        # A nested call named a temporary path, so its message is replaced.
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        raise OSError(f"cannot write {destination}: {cause.strerror or cause}") from cause


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and move it to ``path`` if no exception is raised."""
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write to {path}: it is a directory, a pipe or a device")
    with _stage_files(path.parent, path) as temporary_directory:
        yield temporary_directory / path.name


@contextlib.contextmanager
def write_together(directory: Path, obsolete_names: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a temporary directory, and move all that it holds into ``directory`` on success.

    The entries of ``directory`` in ``obsolete_names`` are deleted in the same step.
    """
    with _stage_files(directory, directory, obsolete_names) as temporary_directory:
        yield temporary_directory


def recover_directory(directory: Path) -> None:
    """Complete or discard a `write_together` that was killed."""
    if _get_staging_directory(directory, directory).exists():
        with write_together(directory):
            pass


def validate_inputs_preserved(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise if replacing one of ``outputs``, a file or a directory, would destroy an input."""
    existing_outputs = [path for path in outputs if path.exists()]
    for path in inputs if existing_outputs else ():
        resolved = path.expanduser().resolve()
        locations = (resolved, *resolved.parents) if resolved.exists() else ()
        for output in existing_outputs:
            if any(output.samefile(location) for location in locations):
                raise InputError(
                    f"writing {output} would destroy the input {path}: choose another out=",
                    parameters=("out",),
                )


def validate_output_file(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Raise unless ``path`` can be written without destroying ``inputs`` or an earlier result."""
    find_existing_directory(path.parent)
    validate_inputs_preserved([path], inputs)
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} exists: choose another name, or replace it with overwrite=True",
            parameters=("overwrite",),
        )


def _get_staging_directory(directory: Path, destination: Path) -> Path:
    name = "" if destination == directory else destination.name
    return directory / f"{STAGING_PREFIX}{zlib.crc32(os.fsencode(name)):08x}"


@contextlib.contextmanager
def _stage_files(
    directory: Path, destination: Path, obsolete_names: Iterable[str] = ()
) -> Iterator[Path]:
    find_existing_directory(directory)
    staging = _get_staging_directory(directory, destination)
    try:
        with report_write_errors(destination), lock_directory(staging, label=destination):
            _finish_staging(staging)
            try:
                (staging / _PENDING).mkdir()
                yield staging / _PENDING
                _flush_files(staging / _PENDING)
                names = {path.name for path in (staging / _PENDING).iterdir()}
                for name in set(obsolete_names) - names:
                    _move_to_replaced(directory / name, staging)
                (staging / _PENDING).rename(staging / _COMPLETE)  # the commit point
            finally:
                _finish_staging(staging)
    finally:
        with contextlib.suppress(OSError):
            staging.rmdir()


def _finish_staging(staging: Path) -> None:
    """Move committed entries to their destination, and delete uncommitted ones."""
    for path in sorted((staging / _COMPLETE).glob("*")):
        if path.is_dir():
            _move_to_replaced(staging.parent / path.name, staging)
        path.replace(staging.parent / path.name)
    for name in (_PENDING, _COMPLETE, _REPLACED):
        shutil.rmtree(staging / name, ignore_errors=True)


def _move_to_replaced(path: Path, staging: Path) -> None:
    if path.exists():
        (staging / _REPLACED).mkdir(exist_ok=True)
        path.rename(staging / _REPLACED / path.name)


def _flush_files(directory: Path) -> None:
    """Force the files to disk. Network file systems report a full disk only then."""
    for path in directory.iterdir():
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file)
