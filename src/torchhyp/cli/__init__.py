"""The command line. Its modules import torch only inside a command, so that --help is fast."""

import atexit
import gc
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from ..errors import InputError
from ..io.escaping import escape_control_characters
from ..version import __version__
from .compare import run_compare
from .demo import run_demo
from .error_translation import get_command_options, translate_errors, translate_message
from .fit import run_fit
from .option_parsing import join_band_arguments
from .psd import run_psd
from .search import run_search
from .show import run_show
from .simulate import run_simulate
from .study import run_study

app = typer.Typer(
    help="Estimate a noise spectrum, and find the frequencies at which it is not Gaussian.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "fit": run_fit,
    "psd": run_psd,
    "search": run_search,
    "show": run_show,
    "compare": run_compare,
    "demo": run_demo,
    "simulate": run_simulate,
    "study": run_study,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"torchhyp {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None: ...


def main() -> None:
    # Garbage collection of the imported objects, on load and at exit, is 25% of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    arguments = join_band_arguments(sys.argv[1:])
    options = get_command_options(_COMMANDS.get(arguments[0]) if arguments else None)
    warnings.formatwarning = lambda message, *_: (
        f"warning: {escape_control_characters(translate_message(str(message), options))}\n"
    )
    # Unwinding the stack deletes temporary files, which the default action of SIGTERM does not.
    previous_handler = signal.signal(signal.SIGTERM, _exit_on_signal)
    try:
        with translate_errors(options):
            app(arguments, prog_name="torchhyp")
    except (InputError, OSError) as error:
        sys.exit(f"error: {escape_control_characters(str(error))}")
    except MemoryError as error:
        sys.exit(f"error: there is not enough memory{f': {error}' if str(error) else ''}")
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _exit_on_signal(number: int, _frame: object) -> None:
    print(f"error: stopped by {signal.Signals(number).name}", file=sys.stderr)
    sys.exit(128 + number)
