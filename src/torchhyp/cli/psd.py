"""``torchhyp psd``."""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError
from . import options
from .inputs import read_series
from .options import DEFAULT_OUTPUT_DIRECTORY
from .printing import print_styled


def run_psd(
    file: options.File,
    dt: options.Dt = None,
    sample_rate: options.SampleRate = None,
    channel: options.Channel = None,
    start: options.Start = None,
    end: options.End = None,
    band: options.Band = None,
    segment: options.Segment = None,
    keep_transients: options.KeepTransients = False,
    transient_snr: options.TransientSnr = None,
    device: options.Device = "cpu",
    out: Annotated[
        Path | None,
        typer.Option(
            help="The text file. The figure has the same name, with .png.",
            metavar="FILE",
            show_default=f"{DEFAULT_OUTPUT_DIRECTORY}/<FILE>-psd.txt",
        ),
    ] = None,
    asd_output: Annotated[
        bool, typer.Option("--asd-output", help="Write the ASD instead of the PSD.")
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Estimate a PSD with its lines, and write it in two columns, as bilby and PyCBC read them."""
    from ..io.atomic import validate_output_file, write_atomically

    kind = "asd" if asd_output else "psd"
    out = (out or DEFAULT_OUTPUT_DIRECTORY / f"{file.stem}-{kind}.txt").expanduser()
    if out.is_dir() or out.suffix.lower() == ".png":
        raise InputError(f"--out {out} must name a text file, such as {kind}.txt")
    figure_file = out.with_suffix(".png")
    # Both destinations stay locked during the estimate, so that a second run fails at once.
    with write_atomically(out) as text_path, write_atomically(figure_file) as figure_path:
        for path in (out, figure_file):
            validate_output_file(path, overwrite, [file])
        series = read_series(
            file, dt=dt, sample_rate=sample_rate, channel=channel, start=start, end=end
        )
        if len(series.channels) > 1:
            raise InputError(
                f"--channel selects {len(series.channels)} channels, and a PSD file holds one"
            )

        from ..analysis.psd_estimation import estimate_psd

        estimate = estimate_psd(
            series,
            band=band,
            segment_duration=segment,
            transients="keep" if keep_transients else "cut",
            transient_snr=transient_snr,
            device=device,
        )
        estimate.write_text(text_path, amplitude=asd_output)
        estimate.plot().savefig(figure_path)
    print_styled(str(estimate))
    print(f"Wrote the {kind.upper()} to {out}, and its figure to {figure_file}")
