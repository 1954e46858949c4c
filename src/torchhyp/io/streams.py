"""A file for the HDF5 library to write to. That library crashes the process if a write fails."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class _DeferredErrorFile(io.FileIO):
    """Records the first `OSError` of a write, and discards that write and all later ones."""

    error: OSError | None = None

    def write(self, buffer: Any, /) -> int:
        remaining = data = memoryview(buffer).cast("B")
        with self._record_error():
            while remaining and not self.error:
                remaining = remaining[super().write(remaining) :]
        return len(data)

    def truncate(self, size: int | None = None, /) -> int:
        with self._record_error():
            return super().truncate(size)
        return size or 0

    @contextlib.contextmanager
    def _record_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error


@contextlib.contextmanager
def open_hdf5_stream(path: Path) -> Iterator[io.FileIO]:
    """Yield a new binary file. A failed write, as on a full disk, is raised only on exit."""
    with _DeferredErrorFile(path, "w+") as stream:
        try:
            yield stream
        finally:
            if stream.error:
                raise stream.error
