"""Option declarations that several commands share.

A command uses each under the name of its type in snake case, such as ``sample_rate: SampleRate``.
"""

import os
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_OUTPUT_DIRECTORY = Path("torchhyp-out")
INPUT_PANEL, ANALYSIS_PANEL = "Input", "Analysis"


def build_option(panel: str, help_text: str, metavar: str) -> typer.models.OptionInfo:
    return typer.Option(help=help_text, metavar=metavar, rich_help_panel=panel)


def build_flag(panel: str, help_text: str, name: str) -> typer.models.OptionInfo:
    return typer.Option(name, help=help_text, rich_help_panel=panel)


def resolve_rank_device(device: str) -> str:
    """Under ``torchrun``, return this rank's GPU for ``cuda``."""
    rank = os.environ.get("LOCAL_RANK")
    return f"cuda:{rank}" if device == "cuda" and rank else device


Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result.")]

File = Annotated[Path, typer.Argument(help="A time series, in any format that torchhyp reads.")]
Dt = Annotated[float | None, build_option(INPUT_PANEL, "Seconds between samples.", "S")]
SampleRate = Annotated[float | None, build_option(INPUT_PANEL, "Samples per second.", "HZ")]
Channel = Annotated[
    list[str] | None,
    build_option(INPUT_PANEL, "A column or dataset, a pattern, or all. Repeatable.", "NAME"),
]
Start = Annotated[str | None, build_option(INPUT_PANEL, "In seconds, GPS time or as a date.", "T")]
End = Annotated[str | None, build_option(INPUT_PANEL, "In the same forms as --start.", "T")]

Band = Annotated[
    tuple[float, float] | None,
    build_option(ANALYSIS_PANEL, "The frequencies to use, in Hz.", "LO HI"),
]
Psd = Annotated[str | None, build_option(ANALYSIS_PANEL, "A reference PSD, lisa or lisa2.", "FILE")]
Asd = Annotated[str | None, build_option(ANALYSIS_PANEL, "A reference ASD.", "FILE")]
PsdChannel = Annotated[
    list[str] | None, build_option(ANALYSIS_PANEL, "Its column, or one for each --channel.", "NAME")
]
Exclude = Annotated[
    list[str] | None,
    build_option(ANALYSIS_PANEL, "A band, as 59 61, or a notch list. Repeatable.", "BAND"),
]
KeepTransients = Annotated[
    bool, build_flag(ANALYSIS_PANEL, "Do not cut transients.", "--keep-transients")
]
TransientSnr = Annotated[
    float | None, build_option(ANALYSIS_PANEL, "The SNR above which a burst is a transient.", "X")
]
Segment = Annotated[float | None, build_option(ANALYSIS_PANEL, "Seconds in a segment.", "S")]
Device = Annotated[str, build_option(ANALYSIS_PANEL, "cpu, cuda, cuda:1, ...", "D")]
