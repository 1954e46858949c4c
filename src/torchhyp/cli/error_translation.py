"""Rewrite the Python parameters in library messages as the running command's options."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from ..errors import InputError

# Python parameters whose command parameter has another name.
_RENAMED_PARAMETERS = {
    "segment_duration": "segment",
    "transients": "keep_transients",
    "path": "out",
}
# Arguments that an option without a value stands for.
_FLAGS_BY_ARGUMENT = {
    ("transients", "keep"): "--keep-transients",
    ("transients", "cut"): "the default of cutting transients",
    ("amplitude", "True"): "--asd",
    ("amplitude", "False"): "--psd",
}
_ARGUMENT_PATTERN = re.compile(
    r"""(?<![\w/.'"-])(?P<name>[a-z_]+)=
    (?![^\s:]*\.[a-z]\w*:?(?:\s|$)(?<=:\s))  # not in a file name that prefixes the message
    (?P<value>\([^()]*\)|\[[^\]]*\]|'[^']*'|"[^"]*"|[^\s,;:)]*[^\s,;:).])?""",
    re.VERBOSE,
)


def get_command_options(command: Callable[..., None] | None) -> dict[str, str]:
    """Return the option of ``command`` for each Python parameter that it has one for."""
    names = inspect.signature(command).parameters if command else {}
    options = {name: f"--{name.replace('_', '-')}" for name in names}
    renamed = {name: options[own] for name, own in _RENAMED_PARAMETERS.items() if own in options}
    return options | renamed


def translate_message(message: str, options: Mapping[str, str]) -> str:
    """Replace each ``name=value`` whose name is in ``options``.

    >>> translate_message("band=(3, 4) needs dt=", {"band": "--band", "dt": "--dt"})
    '--band 3 4 needs --dt'
    """

    def format_option(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"] or ""
        if name not in options:
            return match[0]
        if flag := _FLAGS_BY_ARGUMENT.get((name, value.strip("'\""))):
            return flag
        if value in ("", "True"):
            return options[name]
        if value == "False":
            return f"--no-{options[name].removeprefix('--')}"
        if value[0] in "([":
            value = value[1:-1].replace(", ", " " if name in ("band", "exclude") else ",") or value
        elif re.fullmatch(r"""(['"])[\w.-]+\1""", value):
            value = value[1:-1]
        return f"{options[name]} {value}"

    return _ARGUMENT_PATTERN.sub(format_option, message)


def translate_error(error: InputError, options: Mapping[str, str]) -> InputError:
    """Translate the parameters of ``error``. Those not in ``options`` stay in the result."""
    mentioned = {name: options[name] for name in error.parameters if name in options}
    remaining = [name for name in error.parameters if name not in options]
    return InputError(translate_message(str(error), mentioned), parameters=remaining)


@contextmanager
def translate_errors(options: Mapping[str, str]) -> Iterator[None]:
    """Apply `translate_error` to any InputError."""
    try:
        yield
    except InputError as error:
        raise translate_error(error, options) from error
