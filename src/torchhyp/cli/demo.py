"""``torchhyp demo``."""

import math
from pathlib import Path
from typing import Annotated

import typer

from .options import DEFAULT_OUTPUT_DIRECTORY, Overwrite
from .printing import write_and_print_report

_SAMPLE_COUNT, _SAMPLE_RATE = 2**19, 1 / 15
_BAND, _SOURCE_COUNT = (2e-3, 3e-3), 400


def run_demo(
    out: Annotated[
        Path | None,
        typer.Option(help="Where to write.", show_default=str(DEFAULT_OUTPUT_DIRECTORY / "demo")),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Analyse three months of simulated LISA noise, with 400 faint binaries at 2-3 mHz."""
    import torch

    from ..analysis.characterization import characterize
    from ..io import archive
    from ..lisa import noise_psd
    from ..simulation import colored_noise

    generator = torch.Generator().manual_seed(0)
    x = colored_noise(noise_psd, _SAMPLE_COUNT, _SAMPLE_RATE, generator=generator)

    # Each source is a sinusoid with, on average, five times the power of the noise at its index.
    frequency_step = _SAMPLE_RATE / _SAMPLE_COUNT
    low, high = (math.ceil(f / frequency_step) for f in _BAND)
    indices = torch.randint(low, high, [_SOURCE_COUNT], generator=generator)
    amplitude = (5 * noise_psd(indices * frequency_step) * _SAMPLE_COUNT * _SAMPLE_RATE / 2).sqrt()
    sources = torch.zeros(_SAMPLE_COUNT // 2 + 1, dtype=torch.complex128)
    sources[indices] = amplitude * torch.randn(
        _SOURCE_COUNT, dtype=sources.dtype, generator=generator
    )

    # The default directory only holds the demo's output, so it is always overwritten.
    directory = out or DEFAULT_OUTPUT_DIRECTORY / "demo"
    with archive.reserve_directory(directory, archive.REPORT_FILES, overwrite or out is None):
        x = x + torch.fft.irfft(sources)
        write_and_print_report(
            characterize(x, _SAMPLE_RATE, band=(1e-4, 1 / 30), seed=0), directory
        )
