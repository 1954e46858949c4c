"""Columns of WAV files, read by SciPy. Integer samples keep their scale."""

import struct
import warnings
from pathlib import Path

import scipy.io.wavfile

from ...errors import InputError
from ..columns import Column, build_column
from ..lazy import validate_value_count
from .files import report_damage


def read_columns(path: Path) -> list[Column]:
    validate_value_count(path.stat().st_size // 8, "the file")
    with warnings.catch_warnings(), report_damage(struct.error, UnboundLocalError):
        warnings.filterwarnings("ignore", "Chunk .non-data. not understood")  # metadata
        try:
            sample_rate, samples = scipy.io.wavfile.read(path)
        except ValueError as error:
            raise InputError(f"this is not a whole WAV file of PCM or floats ({error})") from None
    channels = samples.T if samples.ndim == 2 else [samples]
    return [
        build_column(values, number=number, sample_rate=float(sample_rate))
        for number, values in enumerate(channels)
    ]


read_channels = read_columns
