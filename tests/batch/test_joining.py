from pathlib import Path

import numpy as np
import pytest

import torchhyp as th
from torchhyp.batch.inputs import BatchInput
from torchhyp.batch.joining import join_consecutive_inputs

NAN = np.nan


def build_input(index, start_time, sample_rate=2.0, channel="a"):
    series = th.Series(np.full(2, float(index)), sample_rate, start_time, (channel,))
    return BatchInput((Path(str(index)),), channel, series)


@pytest.mark.parametrize(
    ("start_times", "expected"),
    [
        ([11, 10, 12], [[1, 1, 0, 0, 2, 2]]),
        ([0, 2], [[0, 0, NAN, NAN, 1, 1]]),
        ([None, None], [[0, 0, 1, 1]]),
        ([0, 0], [[0, 0, 1, 1]]),
        ([10, 12.5], [[0, 0], [1, 1]]),  # the gap is longer than a file
        ([10, 10.5], [[0, 0], [1, 1]]),  # overlap
        ([10, 10], [[0, 0], [1, 1]]),
        ([10, 11.2], [[0, 0], [1, 1]]),  # another grid
    ],
)
def test_files_are_joined_by_start_time(start_times, expected):
    joined = join_consecutive_inputs(build_input(*each) for each in enumerate(start_times))
    np.testing.assert_array_equal([np.asarray(each.series.values) for each in joined], expected)
    np.testing.assert_array_equal(joined[0].series.values[1:3], expected[0][1:3])


def test_other_channels_rates_and_errors_stay_separate():
    failure = BatchInput((Path("bad"),), "", th.InputError("damaged"))
    inputs = [build_input(0, 0), build_input(1, 1, channel="b"), build_input(2, 1, 4.0), failure]
    assert [each.files for each in join_consecutive_inputs(inputs)] == [
        each.files for each in inputs
    ]
