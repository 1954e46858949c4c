"""Convert arguments that carry a unit, such as astropy quantities, to plain numbers."""

from datetime import timedelta
from typing import Any, Literal

import numpy as np

from ..errors import InputError

_DIMENSION_NAMES = {"Hz": "frequency", "s": "time"}


def strip_unit(value: Any, unit: Literal["Hz", "s"], name: str) -> Any:
    """Return ``value`` with each quantity or timedelta in it as a float or an array in ``unit``.

    Lists and tuples are converted element by element. Any other value is returned unchanged.

    >>> strip_unit([timedelta(minutes=2), 3], "s", "segment_duration")
    [120.0, 3]

    Raises:
        InputError: If a quantity has another dimension. The message names the parameter ``name``.
    """
    if isinstance(value, list | tuple):
        items = [strip_unit(item, unit, name) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, timedelta | np.timedelta64):
        if unit != "s":
            raise _build_dimension_error(name, "is a timedelta", unit)
        second: Any = (
            timedelta(seconds=1) if isinstance(value, timedelta) else np.timedelta64(1, "s")
        )
        return float(value / second)
    if getattr(value, "unit", None) is None or not hasattr(value, "to"):
        return value
    try:
        numbers = np.asarray(value.to(unit).value, np.float64)
    except ValueError:  # the base class of astropy's UnitConversionError
        raise _build_dimension_error(name, f"has the unit {str(value.unit)!r}", unit) from None
    return numbers if numbers.ndim else float(numbers)


def _build_dimension_error(name: str, problem: str, unit: str) -> InputError:
    return InputError(
        f"{name}= {problem}, but must be a {_DIMENSION_NAMES[unit]} that converts to {unit}",
        parameters=(name,),
    )


def get_unit_text(value: Any) -> str:
    """Return the unit of an astropy, gwpy or xarray object, or an empty string."""
    if isinstance(attributes := getattr(value, "attrs", None), dict):
        return str(attributes.get("units", attributes.get("unit", "")))
    unit = getattr(value, "unit", None)
    return "" if unit is None else str(unit)
