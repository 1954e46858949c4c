"""``torchhyp study``."""

import os
from pathlib import Path
from typing import Annotated

import typer

from .options import DEFAULT_OUTPUT_DIRECTORY, resolve_rank_device


def run_study(
    name: Annotated[
        str,
        typer.Argument(
            help="white, lines, scatter, prior, background, phase-transition, lisa or weekly."
        ),
    ],
    realizations: Annotated[int, typer.Option(help="How many to simulate.")] = 1000,
    seed: Annotated[int, typer.Option(help="Fixes the whole study.")] = 0,
    method: Annotated[str, typer.Option(help="auto, quadrature, hmc or svi.")] = "auto",
    likelihood: Annotated[
        str, typer.Option(help="hyperbolic, whittle or student-t.")
    ] = "hyperbolic",
    years: Annotated[float | None, typer.Option(help="Shorten or lengthen a LISA mission.")] = None,
    unknown_psd: Annotated[
        bool, typer.Option("--unknown-psd", help="For lisa: take the baseline from the data.")
    ] = False,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    out: Annotated[
        Path | None,
        typer.Option(
            help="The output directory, also to resume from.",
            show_default=f"{DEFAULT_OUTPUT_DIRECTORY}/<NAME>",
        ),
    ] = None,
) -> None:
    """Check intervals, false alarms and power on simulations. Run it again to resume."""
    from ..studies.builtin import run_builtin_study

    out = out or DEFAULT_OUTPUT_DIRECTORY / name
    result = run_builtin_study(
        name,
        likelihood=likelihood,
        years=years,
        unknown_psd=unknown_psd,
        realizations=realizations,
        seed=seed,
        method=method,
        device=resolve_rank_device(device),
        out=out,
    )
    if os.environ.get("RANK", "0") == "0":
        print(f"{result}\n\nWrote realizations.csv, summary.csv and the figures to {out}")
