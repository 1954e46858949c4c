"""The lines and transients that were detected, as tables."""

import numpy as np
import pandas as pd
import torch

from ..spectra.lines import SpectralLines
from ..spectra.whitened_power import WhitenedPower
from ..tensors import as_numpy
from .bin_statistics import BinStatistics


def build_line_table(
    lines: SpectralLines, frequency_step: float, **columns: torch.Tensor
) -> pd.DataFrame:
    """Return a row for each line, by series and then strongest first. ``columns`` add to it."""
    columns = {
        "series": lines.row,
        "frequency": lines.position * frequency_step,
        "width": lines.width * frequency_step,
        **columns,
    }
    arrays = {name: as_numpy(column) for name, column in columns.items()}
    order = np.lexsort((-arrays["strength"], arrays["series"]))
    order = order[np.isfinite(arrays["strength"][order])]  # NaN marks a line that is not listed
    return pd.DataFrame({name: array[order] for name, array in arrays.items()})


def build_report_lines(statistics: BinStatistics) -> pd.DataFrame:
    """List the lines inside the bins. One that several joint channels share is listed once."""
    pipeline, bins = statistics.pipeline, statistics.bins
    spectrum, grid, lines = pipeline.spectrum, pipeline.grid, pipeline.spectrum.lines
    assert lines is not None
    index = lines.index - grid.indices.start
    power = statistics.power.channel_power or statistics.power
    floor = power.baseline if spectrum.floor is None else spectrum.floor
    periodogram, floor = (
        tensor.reshape(spectrum.baseline.shape)[lines.row, index]
        for tensor in (power.periodogram, floor)
    )
    bin_index = torch.searchsorted(bins.offsets, index, right=True) - 1
    is_listed = grid.is_included[index] & (bin_index >= 0) & (bin_index < len(bins))
    table = build_line_table(
        lines,
        pipeline.layout.batch.sample_rate / grid.fft_length,
        series=lines.row // pipeline.layout.channel_count,
        bin=bin_index,
        strength=(periodogram / floor).where(is_listed, torch.nan),
    )
    table = table[["series", "bin", "frequency", "width", "strength"]]
    if pipeline.layout.channel_count > 1:
        by_frequency = table.sort_values(["series", "frequency"])
        steps = by_frequency[["series", "frequency"]].diff()
        is_repeat = (steps["series"] == 0) & (steps["frequency"] < by_frequency["width"])
        table = table[~(~is_repeat).cumsum().sort_index().duplicated()].reset_index(drop=True)
    return table


def build_transient_table(power: WhitenedPower) -> pd.DataFrame:
    """Return a row for each event, in order of time. Detections that touch are one event."""
    columns = power.transients._asdict()
    series = columns.pop("row")
    columns = {"series": series, **columns, "cut": power.is_cut.flatten()[series]}
    table = pd.DataFrame({name: as_numpy(column) for name, column in columns.items()})
    if not table.empty:
        table = table[~table["series"].isin(power.invalid_series)]
    if table.empty:
        return table.reset_index(drop=True)
    table = table.assign(start=table["start"].clip(lower=0)).sort_values(["series", "start"])
    # The slow tail of an event is detected just beyond the part that was cut first.
    margin = table["end"] - table["start"]
    covered_until = (table["end"] + margin).groupby(table["series"]).cummax()
    is_continuation = table["start"] - margin <= covered_until.groupby(table["series"]).shift()
    events = table.groupby((~is_continuation).cumsum())
    extents = events.agg({"start": "min", "end": "max", "f_low": "min", "f_high": "max"})
    loudest = table.loc[events["snr"].idxmax()].reset_index(drop=True)
    return loudest.assign(**extents.reset_index(drop=True))
