"""Chunked evaluation of spectra, which keeps their temporaries in the CPU cache."""

import functools
from collections.abc import Callable
from typing import Any, cast

from torch import Tensor

from ..tensors import allocate_buffer, as_float64, iter_chunks

_MAX_UNCHUNKED_LENGTH = 2**16


def chunk_frequencies[Spectrum: Callable[..., Tensor]](spectrum: Spectrum) -> Spectrum:
    """Decorate ``spectrum`` to receive ``f`` as a float64 tensor, in chunks if it is long."""

    @functools.wraps(spectrum)
    def evaluate_spectrum(f: Any, *args: Any, **kwargs: Any) -> Tensor:
        f = as_float64(f, "f")
        # A parameter that is an array may have to broadcast with all of the frequencies.
        has_array_parameter = any(hasattr(value, "shape") for value in kwargs.values())
        if f.ndim != 1 or len(f) <= _MAX_UNCHUNKED_LENGTH or has_array_parameter:
            return spectrum(f, *args, **kwargs)
        first_value = spectrum(f[:1], *args, **kwargs)
        values = allocate_buffer(len(f), *first_value.shape[1:], like=first_value)
        for rows in iter_chunks(len(f), 8, f.device, retain_heap=True):
            values[rows] = spectrum(f[rows], *args, **kwargs)
        return values

    return cast(Spectrum, evaluate_spectrum)
