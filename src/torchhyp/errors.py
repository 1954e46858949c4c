"""The exception that the package raises for invalid input, and checks that several layers share."""

import math
import numbers
from collections.abc import Collection, Sequence
from typing import Any


class InputError(ValueError):
    """Data or settings that cannot be analysed. The message names the cause.

    Attributes:
        parameters: The Python parameters that the message mentions, each as ``name=value`` or
            ``name=``. The command line shows its own options in their place.
    """

    def __init__(self, message: str, *, parameters: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.parameters = tuple(parameters)


def build_parameter_error(name: str, value: Any, requirement: str) -> InputError:
    """Return the error for the parameter ``name``, whose ``value`` is not ``requirement``."""
    shown = repr(value) if isinstance(value, str) else str(value)
    return InputError(f"{name}={shown} must be {requirement}", parameters=(name,))


def validate_positive(value: float, name: str) -> None:
    if not (isinstance(value, numbers.Real) or hasattr(value, "ndim")) or not 0 < value < math.inf:
        raise build_parameter_error(name, value, "a positive, finite number")


def validate_count(value: Any, name: str, minimum: int = 1, maximum: float = math.inf) -> None:
    if not isinstance(value, numbers.Integral) or not minimum <= int(value) <= maximum:
        limits = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum:,}"
        raise build_parameter_error(name, value, f"an integer, {limits}")


def validate_choice(value: Any, name: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise build_parameter_error(name, value, f"one of {', '.join(choices)}")
