"""``torchhyp compare``."""

from pathlib import Path
from typing import Annotated

import typer

from .options import DEFAULT_OUTPUT_DIRECTORY, Overwrite
from .printing import print_styled

_DEFAULT_OUT = DEFAULT_OUTPUT_DIRECTORY / "comparison"


def run_compare(
    first: Annotated[Path, typer.Argument(help="The earlier report or batch.", metavar="DIR1")],
    second: Annotated[Path, typer.Argument(help="The later one.", metavar="DIR2")],
    out: Annotated[
        Path | None, typer.Option(help="The output directory.", show_default=str(_DEFAULT_OUT))
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Say where the floor moved, which lines came and went, and which verdicts changed."""
    from ..analysis.comparison import FIGURE_FILE, compare_reports

    comparison = compare_reports(first, second)
    # The default directory only holds the latest comparison, so it is always overwritten.
    directory = comparison.save(out or _DEFAULT_OUT, overwrite=overwrite or out is None)
    print_styled(str(comparison))
    print(f"Wrote {FIGURE_FILE} and its tables to {directory}")
