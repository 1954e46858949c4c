"""Import the libraries of the package's optional extras."""

import importlib
from typing import Any

from ..errors import InputError


def import_extra(module_name: str, extra: str) -> Any:
    """Import a module that ``torchhyp[extra]`` installs, or raise an error that names the extra."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"this needs the {extra} extra ({error}): run pip install 'torchhyp[{extra}]'"
        ) from error
