"""Read time series from a file."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, SupportsIndex

from ..errors import InputError
from .assembly import assemble_series
from .channel_selection import ChannelRequest, build_channel_names, select_channels
from .columns import Column
from .formats.files import PathName, add_path_to_errors
from .formats.registry import detect_format
from .patterns import ALL_CHANNELS
from .series import Series
from .tables import may_be_spectrum
from .times.grid import DeclaredSampleRate, declare_sample_rate

type ChannelArgument = ChannelRequest | Sequence[str | int]


def read(
    path: PathName,
    *,
    sample_rate: float | None = None,
    dt: float | None = None,
    channel: ChannelArgument = None,
) -> Series:
    """Read an HDF5, GWF, netCDF, NumPy, MATLAB, WAV, Parquet or text file. Gaps become NaN.

    Args:
        path: The file. The format is detected from its content, not its extension.
        sample_rate: In Hz. Needed only where the file has no times; checked where it has.
        dt: The same, as seconds between samples.
        channel: A column's name or number (from 0), a dataset's path, or a TDI channel. Needed
            only where the file has several. A list, ``"all"`` or a pattern such as ``"H1:*"``
            gives values of shape ``[channel, time]``.

    Raises:
        InputError: With the cause, and the parameter that resolves it if there is one.
    """
    declared_rate, requests = _declare_rate(sample_rate, dt), _list_requests(channel)
    file = _ChannelFile.from_path(path)
    selections = [file.select_columns(request) for request in requests]
    is_stacked = not _is_single_request(channel) or selections[0][1]
    columns = [column for matches, _ in selections for column in matches]
    return file.read_series(columns, declared_rate, is_stacked)


def read_separately(
    path: PathName,
    *,
    sample_rate: float | None = None,
    dt: float | None = None,
    channel: ChannelArgument = None,
) -> dict[str, Series | InputError]:
    """Parse the file once, and return each selected channel's own Series or error, by name.

    The arguments are those of `read`. An error of the whole file, or of ``channel=None``, is
    raised. The error of a request that matches no channel has that request as its key.
    """
    declared_rate, requests = _declare_rate(sample_rate, dt), _list_requests(channel)
    file = _ChannelFile.from_path(path)
    names = build_channel_names(file.columns)
    results: dict[str, Series | InputError] = {}
    for request in requests:
        try:
            columns, _ = file.select_columns(request)
        except InputError as error:
            if request is None:
                raise
            columns, results[str(request)] = [], error
        for column in columns:
            name = names[column]
            try:
                results[name] = replace(file.read_series([column], declared_rate), channels=(name,))
            except InputError as error:
                results[name] = error
    return results


def list_channels(path: PathName, pattern: str = ALL_CHANNELS) -> list[str]:
    """Return the names of the file's data channels: all but times, flags and masks."""
    file = _ChannelFile.from_path(path)
    names = build_channel_names(file.columns)
    return [names[column] for column in file.select_columns(pattern)[0]]


def is_channel_name(path: PathName, text: str) -> bool:
    """Return whether ``text`` names one of the file's channels, rather than being a pattern."""
    return not _ChannelFile.from_path(path).select_columns(text)[1]


@dataclass(frozen=True)
class _ChannelFile:
    """The parsed columns of one file. Its errors name the file."""

    path: Path
    columns: list[Column]
    is_lazy: bool

    @classmethod
    def from_path(cls, path: PathName) -> Self:
        path = Path(path).expanduser()
        with add_path_to_errors(path):
            file_format = detect_format(path)
            return cls(path, file_format.import_reader().read_channels(path), file_format.is_lazy)

    def select_columns(self, request: ChannelRequest) -> tuple[list[Column], bool]:
        with add_path_to_errors(self.path):
            return select_channels(self.columns, request)

    def read_series(
        self,
        columns: list[Column],
        declared_rate: DeclaredSampleRate | None,
        is_stacked: bool = False,
    ) -> Series:
        with add_path_to_errors(self.path):
            series = assemble_series(
                [column.load() if column.load else column for column in columns],
                declared_rate,
                rate_parameters=("dt", "sample_rate"),
                lazy=self.is_lazy,
                is_stacked=is_stacked,
            )
        if not declared_rate and may_be_spectrum(columns[0]):
            warnings.warn(
                f"{self.path.name} is read as a time series, but has no header, and positive "
                "values of very different sizes, as a spectrum has. Pass a spectrum as psd=, or "
                f"confirm a time series with dt={1 / series.sample_rate:.6g}",
                stacklevel=3,
            )
        return series


def _declare_rate(sample_rate: float | None, dt: float | None) -> DeclaredSampleRate | None:
    rate, step = declare_sample_rate(sample_rate, "sample_rate"), declare_sample_rate(dt, "dt")
    if rate and step:
        step.validate_step(1 / rate.rate, 0, rate.source, parameters=rate.parameters)
    return rate or step


def _is_single_request(channel: ChannelArgument) -> bool:
    is_index = isinstance(channel, SupportsIndex) and not getattr(channel, "ndim", 0)
    return channel is None or isinstance(channel, str) or is_index


def _list_requests(channel: Any) -> list[ChannelRequest]:
    requests = [channel] if _is_single_request(channel) else list(channel)
    if not requests:
        raise InputError(f"{channel=} selects no channel", parameters=("channel",))
    return requests
