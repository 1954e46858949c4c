"""Channels of GWF frame files, read by LALFrame.

A frame file may hold thousands of channels, so only their names are read until one is selected.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...units import parse_frequency_unit
from ..columns import Column, build_column, build_placeholder
from ..extras import import_extra
from ..lazy import validate_value_count
from ..names import is_flag_label
from .files import report_damage
from .gwosc import get_quality_channel, mask_missing_data

lal, lalframe = (import_extra(name, "gwf") for name in ("lal", "lalframe"))

_TYPE_NAMES = {
    getattr(lal, f"{code}_TYPE_CODE"): name
    for code, name in {
        "D": "REAL8",
        "S": "REAL4",
        **{f"I{size}": f"INT{size}" for size in (2, 4, 8)},
        **{f"U{size}": f"UINT{size}" for size in (2, 4, 8)},
    }.items()
}


def read_channels(path: Path) -> list[Column]:
    path = path.absolute()
    names = _list_channel_names(path)
    return [
        replace(
            build_placeholder(name, np.float64),
            is_explicit_only=is_flag_label(name),
            load=partial(_load_channel, path, name, names),
        )
        for name in names
    ]


def read_columns(path: Path) -> list[Column]:
    raise InputError("a GWF file is read only as a time series")


@contextmanager
def _report_lal_errors() -> Iterator[None]:
    """Raise LAL's errors without the call stack that it prints."""
    debug_level = lal.GetDebugLevel()
    lal.ClobberDebugLevel(0)
    try:
        with report_damage(RuntimeError):
            yield
    finally:
        lal.ClobberDebugLevel(debug_level)


def _list_channel_names(path: Path) -> list[str]:
    with _report_lal_errors():
        file = lalframe.FrameUFrFileOpen(str(path), "r")
        contents = lalframe.FrameUFrTOCRead(file)
        if contents is None:
            raise OSError("it has no table of contents")
        return [
            getattr(lalframe, f"FrameUFrTOCQuery{kind}Name")(contents, index)
            for kind in ("Proc", "Adc", "Sim")
            for index in range(getattr(lalframe, f"FrameUFrTOCQuery{kind}N")(contents))
        ]


def _load_channel(path: Path, name: str, channel_names: list[str]) -> Column:
    with _report_lal_errors():
        unit, file = _read_unit(path, name), lalframe.FrFileOpenURL(str(path))
        type_name = _TYPE_NAMES.get(lalframe.FrFileQueryChanType(file, name, 0))
        if type_name is None:
            raise InputError(f"{name!r} does not hold real numbers")
        read_frame = getattr(lalframe, f"FrFileRead{type_name}TimeSeries")
        frames = [read_frame(file, name, i) for i in range(lalframe.FrFileQueryNFrame(file))]
    column = _join_frames(sorted(frames, key=lambda frame: frame.epoch), name, unit)
    if (mask_name := get_quality_channel(name)) not in channel_names:
        return column
    mask = _load_channel(path, mask_name, [])
    has_data = np.nan_to_num(mask.read(slice(None))) % 2 == 1  # bit 0 is the DATA flag
    return mask_missing_data(replace(column, unit="strain"), has_data, column.length / mask.length)


def _read_unit(path: Path, name: str) -> str | None:
    """Read the unit as text, because LAL's series drop any unit that LAL cannot parse."""
    file = lalframe.FrameUFrFileOpen(str(path), "r")
    channel = lalframe.FrameUFrChanRead(file, name, 0)
    if parse_frequency_unit(lalframe.FrameUFrChanVectorQueryUnitX(channel, 0)):
        raise InputError(f"{name!r} is a frequency series; expected a time series")
    unit = lalframe.FrameUFrChanVectorQueryUnitY(channel)
    return None if (unit or "").casefold() in ("", "none", "undef") else unit


def _join_frames(frames: list[Any], name: str, unit: str | None) -> Column:
    """Return one column for LAL series in time order, with NaN where a frame is missing."""
    start, step = frames[0].epoch, frames[0].deltaT
    if not step > 0 or any(frame.deltaT != step for frame in frames):
        raise InputError(f"{name!r} does not have one sample rate in all frames")
    first_samples = [round(float(frame.epoch - start) / step) for frame in frames]
    length = first_samples[-1] + frames[-1].data.length
    validate_value_count(length, repr(name))
    values = np.full(length, np.nan)
    for first, frame in zip(first_samples, frames, strict=True):
        values[first : first + frame.data.length] = frame.data.data
    return build_column(values, name, unit=unit, sample_rate=1 / step, start_time=float(start))
