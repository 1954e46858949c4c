"""Lookup of a stored posterior's `Parameters` class, with the built-in classes registered."""

from . import binned  # noqa: F401
from .parameters import PARAMETER_CLASSES, Parameters
from .parametric import parameters as parametric_parameters  # noqa: F401
from .signal import parameters as signal_parameters  # noqa: F401
from .spline import parameters  # noqa: F401


def find_parameters_class(storage_key: str | None) -> type[Parameters] | None:
    """Return None if no imported module defines a class with `storage_key`."""
    return PARAMETER_CLASSES.get(storage_key) if storage_key else None
