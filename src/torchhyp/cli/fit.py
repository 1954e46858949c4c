"""``torchhyp fit``."""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError, validate_count
from . import options
from .analysis import AnalysisOptions
from .batch import InputOptions, fit_batch
from .error_translation import get_command_options
from .inputs import read_exclusions, read_series
from .option_parsing import parse_knots
from .options import DEFAULT_OUTPUT_DIRECTORY, Overwrite, build_flag, build_option
from .printing import write_and_print_report

MAX_DRAWS, MAX_BINS = 1_000_000, 100_000
_SEGMENTS, _MODEL = "Segments and channels", "Model"


def run_fit(
    files: Annotated[
        list[Path], typer.Argument(help="Time series, or directories of them.", metavar="FILE...")
    ],
    dt: options.Dt = None,
    sample_rate: options.SampleRate = None,
    channel: options.Channel = None,
    start: options.Start = None,
    end: options.End = None,
    join: Annotated[
        bool, build_flag(options.INPUT_PANEL, "Join a channel's consecutive files.", "--join")
    ] = False,
    band: options.Band = None,
    bins: Annotated[
        int, build_option(options.ANALYSIS_PANEL, "Bins, even in ln f. Small ones merge.", "N")
    ] = 20,
    psd: options.Psd = None,
    asd: options.Asd = None,
    psd_channel: options.PsdChannel = None,
    exclude: options.Exclude = None,
    keep_transients: options.KeepTransients = False,
    transient_snr: options.TransientSnr = None,
    segment: options.Segment = None,
    segments: Annotated[str, build_option(_SEGMENTS, "pooled, joint or apart.", "HOW")] = "pooled",
    segment_baseline: Annotated[
        str | None, build_option(_SEGMENTS, "own or common.", "WHICH")
    ] = None,
    channels: Annotated[str, build_option(_SEGMENTS, "apart or joint.", "HOW")] = "apart",
    likelihood: Annotated[
        str, build_option(_MODEL, "hyperbolic, whittle or student-t.", "L")
    ] = "hyperbolic",
    knots: Annotated[
        str | None, build_option(_MODEL, "Fit a spline: auto, a count, or F1,F2,...", "K")
    ] = None,
    xi_knots: Annotated[str, build_option(_MODEL, "Knots of the spline in xi.", "K")] = "1",
    method: Annotated[str, build_option(_MODEL, "auto, quadrature, hmc or svi.", "M")] = "auto",
    draws: Annotated[int, build_option(_MODEL, "Posterior draws in each chain.", "N")] = 1000,
    seed: Annotated[int | None, build_option(_MODEL, "Fixes the posterior draws.", "N")] = None,
    device: options.Device = "cpu",
    out: Annotated[
        Path | None,
        typer.Option(
            help="The output directory.", show_default=f"{DEFAULT_OUTPUT_DIRECTORY}/<FILE>"
        ),
    ] = None,
    overwrite: Overwrite = False,
    diagnostics: Annotated[
        bool, typer.Option("--diagnostics", help="Add corner.png and traces.png.")
    ] = False,
) -> None:
    """Estimate each series' spectrum and test each frequency bin for Gaussianity.

    Several files, or a pattern in --channel, give one summary, worst first. Run the command again
    to resume it.
    """
    from ..io import archive

    # Validate the inputs before the slow import of torch.
    validate_count(draws, "draws", maximum=MAX_DRAWS)
    validate_count(bins, "bins", maximum=MAX_BINS)
    arguments = {
        "band": band,
        "exclude": read_exclusions(exclude),
        "bins": bins,
        "segment_duration": segment,
        "segments": segments,
        "segment_baseline": segment_baseline,
        "channels": channels,
        "transients": "keep" if keep_transients else "cut",
        "transient_snr": transient_snr,
        "likelihood": likelihood,
        "knots": parse_knots(knots) if knots else None,
        "xi_knots": parse_knots(xi_knots),
        "method": method,
        "draws": draws,
        "seed": seed,
    }
    analysis = AnalysisOptions(arguments, psd, asd, psd_channel or [], device)
    other_inputs = [Path(name) for name in (psd, asd, *(exclude or ())) if name]
    inputs = InputOptions(
        files, dt, sample_rate, channel or [], start, end, join, analysis.is_joint
    )
    if inputs.is_batch():
        if diagnostics:
            raise InputError("--diagnostics is for one file, with no pattern in --channel")
        out = out or DEFAULT_OUTPUT_DIRECTORY / f"{files[0].resolve().stem}-batch"
        fit_batch(inputs, analysis, out, overwrite, other_inputs, get_command_options(run_fit))
        return

    (file,) = files
    out = (out or DEFAULT_OUTPUT_DIRECTORY / file.stem).expanduser()
    output_files = archive.list_report_files(diagnostics)
    with archive.reserve_directory(out, output_files, overwrite, inputs=[file, *other_inputs]):
        series = read_series(
            file, dt=dt, sample_rate=sample_rate, channel=channel, start=start, end=end
        )
        report = analysis.characterize_series(series, series.channels)
        report.settings["input"]["file"] = file.name
        write_and_print_report(report, out, diagnostics)
