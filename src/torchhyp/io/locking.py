"""One writer at a time in a directory."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from ..errors import InputError

LOCK_FILE = ".torchhyp.lock"


def find_existing_directory(directory: Path) -> Path:
    """Return ``directory`` or its nearest existing ancestor, which must not be a file."""
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"cannot write to {directory}: {existing} is a file, not a directory")
    return existing


@contextlib.contextmanager
def lock_directory(directory: Path, *, label: Path | None = None) -> Iterator[None]:
    """Create ``directory`` and hold an exclusive lock on it. The lock is not reentrant.

    The operating system releases the lock of a killed process. On exit, the lock file is deleted,
    and so is each directory that this call created and that is still empty.

    Raises:
        InputError: If the lock is held. The message names ``label``, by default ``directory``.
    """
    ancestors = [directory, *directory.parents]
    created_directories = ancestors[: ancestors.index(find_existing_directory(directory))]
    lock = filelock.FileLock(directory / LOCK_FILE, blocking=False)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"another run is writing to {label or directory}: "
            "wait until it has finished, or choose another output path"
        ) from None
    try:
        yield
    finally:
        # Deleting it while held cannot race: filelock rejects a lock on an unlinked file.
        with contextlib.suppress(OSError):
            (directory / LOCK_FILE).unlink()
        lock.release()
        with contextlib.suppress(OSError):
            for path in created_directories:
                path.rmdir()
