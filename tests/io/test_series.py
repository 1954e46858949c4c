"""Selecting a time range of a Series."""

import numpy as np
import pytest

import torchhyp as th

GPS = 1187008867
VALUES = np.arange(100.0)


@pytest.mark.parametrize(
    ("start", "end"),
    [(5.1, 7), (5.01, "6.99"), (GPS + 5.1, GPS + 7), ("2007-08-13T12:41:12.1Z", GPS + 7)],
)
def test_between_takes_offsets_or_absolute_times(start, end):
    part = th.Series(VALUES, 10.0, GPS).between(start, end)
    assert (part.values[0], part.values[-1], part.start_time) == (51, 69, GPS + 5.1)


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        (None, 11, "end=11 extends outside.*0 to 10, or times from 1187008867 to 1187008877"),
        (-1, None, "start=-1 extends outside"),
        (np.nan, None, "extends outside"),
        (5, 4, "start=5 end=4 selects no samples"),
        ("noon", None, "seconds or an ISO date"),
    ],
)
def test_invalid_time_range_raises_input_error(start, end, message):
    with pytest.raises(th.InputError, match=message):
        th.Series(VALUES, 10.0, GPS).between(start, end)
