"""``torchhyp search``."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from . import options
from .inputs import read_exclusions, read_series
from .options import DEFAULT_OUTPUT_DIRECTORY, build_option

_MODEL = "Model"
_OUTPUT_NAMES = ("search.json", "parameters.csv", "posterior.nc", "corner.png", "components.png")


class BackgroundKind(enum.StrEnum):
    POWER_LAW = "power-law"
    PHASE_TRANSITION = "phase-transition"


def run_search(
    file: options.File,
    background: Annotated[
        BackgroundKind, build_option(_MODEL, "power-law or phase-transition.", "KIND")
    ] = BackgroundKind.POWER_LAW,
    foreground: Annotated[
        str, build_option(_MODEL, "The Galaxy: flexible, confusion or none.", "KIND")
    ] = "flexible",
    generation: Annotated[
        int | None, build_option(_MODEL, "Of TDI, 1 or 2. By default, from the spectrum.", "G")
    ] = None,
    likelihood: Annotated[
        str, build_option(_MODEL, "hyperbolic, whittle or student-t.", "L")
    ] = "hyperbolic",
    bands: Annotated[int, build_option(_MODEL, "Bands of xi, even in ln f.", "N")] = 1,
    draws: Annotated[int, build_option(_MODEL, "Posterior draws in each chain.", "N")] = 1000,
    seed: Annotated[int | None, build_option(_MODEL, "Fixes the posterior draws.", "N")] = None,
    dt: options.Dt = None,
    sample_rate: options.SampleRate = None,
    channel: options.Channel = None,
    start: options.Start = None,
    end: options.End = None,
    band: options.Band = None,
    exclude: options.Exclude = None,
    keep_transients: options.KeepTransients = False,
    segment: options.Segment = None,
    device: options.Device = "cpu",
    out: Annotated[
        Path | None,
        typer.Option(
            help="The output directory.", show_default=f"{DEFAULT_OUTPUT_DIRECTORY}/<FILE>-<KIND>"
        ),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Search LISA data for a stochastic background, and compare it with noise alone."""
    from ..io.archive import reserve_directory
    from ..io.escaping import escape_control_characters

    out = out or DEFAULT_OUTPUT_DIRECTORY / f"{file.stem}-{background}"
    with reserve_directory(out, _OUTPUT_NAMES, overwrite, inputs=[file], replaces_result=False):
        series = read_series(
            file, dt=dt, sample_rate=sample_rate, channel=channel, start=start, end=end
        )
        exclusions = read_exclusions(exclude)

        from ..analysis.background_report import format_search, write_search
        from ..analysis.background_search import search_background

        search = search_background(
            series,
            background.value,
            foreground=foreground,
            generation=generation,
            band=band,
            exclude=exclusions,
            segment_duration=segment,
            transients="keep" if keep_transients else "cut",
            likelihood=likelihood,
            bands=bands,
            draws=draws,
            seed=seed,
            device=device,
        )
        write_search(search, out)
    print(format_search(search))
    print(f"Wrote {', '.join(_OUTPUT_NAMES)} to {escape_control_characters(str(out))}")
