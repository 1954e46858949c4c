"""``torchhyp fit`` with several files, or a pattern of channels."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from .analysis import AnalysisOptions
from .error_translation import translate_error
from .options import resolve_rank_device
from .printing import print_summary

if TYPE_CHECKING:
    from ..analysis.report import Report
    from ..io.series import Series


@dataclass(frozen=True, eq=False)
class InputOptions:
    """The input options of ``torchhyp fit``."""

    paths: Sequence[Path]
    dt: float | None
    sample_rate: float | None
    channel: Sequence[str]
    start: str | None
    end: str | None
    join: bool
    is_joint: bool

    def is_batch(self) -> bool:
        """Return whether the input is more than one file, or a pattern of separate channels."""
        from ..io.patterns import is_pattern
        from ..io.reading import is_channel_name

        file, patterns = self.paths[0], list(filter(is_pattern, self.channel))
        if len(self.paths) > 1 or file.expanduser().is_dir():
            return True
        if self.is_joint or not patterns:
            return False
        # A name such as "Voltage [V]" has the syntax of a pattern. Counting avoids a second parse.
        is_expanded = len(self.read_file(file.expanduser())) > len(self.channel)
        return is_expanded or not all(is_channel_name(file, text) for text in patterns)

    @functools.cached_property
    def read_file(self) -> Callable[[Path], dict[str, "Series | InputError"]]:
        """A function that returns each series of a file. It remembers the latest file."""
        from ..io.reading import read, read_separately

        rate: dict[str, Any] = {"dt": self.dt, "sample_rate": self.sample_rate}

        @functools.lru_cache(maxsize=1)
        def read_file(file: Path) -> dict[str, "Series | InputError"]:
            if not self.is_joint:
                return read_separately(file, **rate, channel=self.channel or None)
            series = read(file, **rate, channel=self.channel or None)
            return {"+".join(series.channels): series}

        return read_file


def fit_batch(
    inputs: InputOptions,
    analysis: AnalysisOptions,
    out: Path,
    overwrite: bool,
    other_inputs: Sequence[Path],
    options: Mapping[str, str],
) -> None:
    """Run the batch and print its summary. Raise afterwards if any input had an error.

    ``options`` maps parameters to the options that replace them in the errors of the summary.
    """
    from ..batch.inputs import expand_directories
    from ..batch.planning import InputSelection
    from ..batch.runner import run_batch
    from ..io import archive

    out, channels = out.expanduser(), inputs.channel
    analysis = replace(analysis, device=resolve_rank_device(analysis.device))
    analysis.load_reference(channels)  # an invalid reference fails now, not in every row
    outputs = [out / name for name in archive.list_result_entries(out)]
    files = expand_directories(inputs.paths, outputs)
    reading = {
        name: getattr(inputs, name) for name in ("dt", "sample_rate", "start", "end", "join")
    }
    outcome = run_batch(
        InputSelection(files, inputs.read_file, channels, inputs.join, inputs.start, inputs.end),
        functools.partial(_characterize_stack, analysis, channels),
        out,
        settings=analysis.describe_settings() | reading,
        overwrite=overwrite,
        other_inputs=other_inputs,
        format_error=lambda error: str(translate_error(error, options)),
    )
    if outcome is None:
        return
    summary, analysed_count = outcome
    failed_files = summary["file"][summary["verdict"] == "error"]
    reused_count = len(summary) - len(failed_files) - analysed_count
    print_summary(summary, out)
    print(
        f"Analysed {analysed_count:,} series"
        + (f", and kept {reused_count:,} from an earlier run" if reused_count else "")
        + f". Wrote {archive.SUMMARY_FILE} and {archive.OVERVIEW_FILE} to {out}"
    )
    if len(failed_files):
        names = ", ".join(failed_files.unique()[:5]) + ", ..." * (failed_files.nunique() > 5)
        raise InputError(
            f"there is no result for {len(failed_files)} of {len(summary)} inputs: {names}"
        )


def _characterize_stack(
    analysis: AnalysisOptions,
    requested_channels: Sequence[str],
    stack: "Series",
    channels: Sequence[str],
) -> "Report":
    """Give each series of ``stack`` the ``--psd-channel`` of its own ``--channel``."""
    if len(analysis.psd_channels) > 1 and not analysis.is_joint:
        columns = dict(zip(requested_channels, analysis.psd_channels, strict=True))
        if unknown := [name for name in channels if name not in columns]:
            raise InputError(
                f"with several --psd-channel, give each --channel by its full name: {unknown[0]!r}"
            )
        analysis = replace(analysis, psd_channels=[columns[name] for name in channels])
    return analysis.characterize_series(stack, channels)
