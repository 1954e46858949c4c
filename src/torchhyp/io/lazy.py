"""An array whose samples are read from the file only when it is indexed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError

MAX_VALUES_IN_MEMORY = 2**29  # values, which is 4 GiB of float64


def validate_value_count(count: int, description: str) -> None:
    if count > MAX_VALUES_IN_MEMORY:
        raise InputError(
            f"{description} has {count:,} values, "
            f"and at most {MAX_VALUES_IN_MEMORY:,} are read at once: "
            "a longer series is read in parts, from a .npy or HDF5 file"
        )


@dataclass(frozen=True, repr=False, eq=False)
class LazyArray(np.lib.mixins.NDArrayOperatorsMixin):
    """A float64 array, ``[time]`` or ``[channel, time]``, that reads only the times indexed.

    An arithmetic or comparison operator reads all of it, and returns a NumPy array.

    >>> squares = LazyArray((10**9,), lambda first, stop: np.arange(first, stop) ** 2.0)
    >>> squares[..., 2:5]
    array([ 4.,  9., 16.])
    """

    shape: tuple[int, ...]
    read: Callable[[int, int], np.ndarray]
    dtype = np.dtype(np.float64)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"LazyArray(shape={self.shape})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(output, LazyArray) for output in kwargs.get("out", ())):
            raise TypeError("a LazyArray is read-only: copy it with numpy.array first")
        arrays = (value[...] if isinstance(value, LazyArray) else value for value in inputs)
        return getattr(ufunc, method)(*arrays, **kwargs)

    def __dlpack__(self, **kwargs: Any) -> Any:
        """Let ``torch.tensor`` read all values at once, and not one at a time."""
        return np.array(self).__dlpack__(**kwargs)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __getitem__(self, index: Any) -> Any:
        *channels, times = self._expand_index(index)
        is_mask = any(np.ndim(part) > 1 for part in channels)
        if is_mask or not isinstance(times, slice | int | np.integer):
            return self[...][index]
        requested = range(self.shape[-1])[times]
        if isinstance(requested, int):
            return self.read(requested, requested + 1)[*channels, 0]
        first, last = sorted((requested[0], requested[-1])) if requested else (0, -1)
        validate_value_count((last + 1 - first) * int(np.prod(self.shape[:-1])), "the slice")
        return self.read(first, last + 1)[*channels, :: requested.step]

    def slice_samples(self, first: int, stop: int) -> "LazyArray":
        """Return the samples ``first:stop`` as another LazyArray, without reading them."""
        shape = (*self.shape[:-1], stop - first)
        return LazyArray(
            shape,
            lambda inner_start, inner_stop: self.read(first + inner_start, first + inner_stop),
        )

    def _expand_index(self, index: Any) -> list[Any]:
        parts = list(index) if isinstance(index, tuple) else [index]
        ellipsis_index = next((i for i, part in enumerate(parts) if part is ...), len(parts))
        before, after = parts[:ellipsis_index], parts[ellipsis_index + 1 :]
        return [*before, *[slice(None)] * (self.ndim - len(before) - len(after)), *after]
