"""Dates and times of day in text."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ....errors import InputError
from .cells import TIME_OF_DAY_PATTERN, normalize_cells

_ONE_DAY = np.timedelta64(1, "D")


def parse_datetimes(cells: pd.Series) -> np.ndarray:
    """Return datetimes in UTC, or timedeltas if the cells do not determine the date."""
    if re.match(r"\d{4}", str(cells.iloc[0])):
        iso = _parse_with_format(cells, "ISO8601")
        if not _find_parse_failures(cells, iso).any():
            return iso
    cells = normalize_cells(cells)
    first = cells.dropna().iloc[0]
    if TIME_OF_DAY_PATTERN.fullmatch(first):
        return _parse_times_of_day(cells)

    orders = [False] if first[:4].isdigit() else [True] if "." in first[:3] else [False, True]
    candidates = [_parse_with_day_order(cells, first, day_first) for day_first in orders]
    complete = [dates for dates in candidates if not _find_parse_failures(cells, dates).any()]
    if not complete:
        row = int(max(_find_parse_failures(cells, dates).argmax() for dates in candidates))
        raise InputError(
            f"the time column holds {cells.iloc[row][:40]!r} in row {row + 1}, which is not a "
            "date like the others: write dates as 2024-01-31 12:00:00"
        )
    # Swapping day and month creates large jumps, so the order with the smaller steps is correct.
    best, *others = sorted(complete, key=_compute_max_step)
    if (
        others
        and _compute_max_step(others[0]) == _compute_max_step(best)
        and others[0][0] != best[0]
    ):
        return best - best[0]  # within one day, 01/02 has an ambiguous date but known steps
    return best


def _parse_with_day_order(cells: pd.Series, first: str, day_first: bool) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that the date only fits the other order
        date_format = guess_datetime_format(first, dayfirst=day_first)
        dates = _parse_with_format(cells, date_format) if date_format else None
        if dates is None or _find_parse_failures(cells, dates)[:1000].any():
            return _parse_with_format(cells, "mixed", day_first)  # slow, but accepts any format
    return dates


def _parse_with_format(cells: pd.Series, date_format: str, day_first: bool = False) -> np.ndarray:
    dates = pd.to_datetime(
        cells, format=date_format, dayfirst=day_first, utc=True, errors="coerce", cache=False
    )
    return dates.dt.tz_localize(None).to_numpy()


def _find_parse_failures(cells: pd.Series, dates: np.ndarray) -> np.ndarray:
    failures = np.isnat(dates)
    failures[failures] = cells[failures].notna()
    return failures


def _compute_max_step(dates: np.ndarray) -> np.timedelta64:
    return np.max(np.r_[np.timedelta64(0, "s"), np.abs(np.diff(dates[~np.isnat(dates)]))])


def _parse_times_of_day(cells: pd.Series) -> np.ndarray:
    times = pd.to_timedelta(cells.str.replace(",", "."), errors="coerce").to_numpy(copy=True)
    if _find_parse_failures(cells, times).any():  # 9:30, or 09:30:00 PM
        times = parse_datetimes("1970-01-01 " + cells) - np.datetime64("1970-01-01")
    is_present = ~np.isnat(times)
    days = np.diff(times[is_present], prepend=times[is_present][0]) / _ONE_DAY
    direction = 1 if (days > 0).sum() >= (days < 0).sum() else -1
    midnights = (days * direction < -0.5).cumsum() * direction
    times[is_present] += (midnights * _ONE_DAY).astype(times.dtype)
    return times
