import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchhyp.spectra.intervals import SampleIntervals


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20))), st.sampled_from([1, 128, 256]))
def test_mask_is_union_of_overlapping_intervals(starts_and_lengths, repeat_count):
    start, length = torch.tensor(starts_and_lengths * repeat_count).long().view(-1, 2).T
    intervals = SampleIntervals(torch.zeros_like(start), start, start + length, 1, 40)
    expected = np.zeros(40, bool)
    for first, count in starts_and_lengths:
        expected[first : first + count] = True
    np.testing.assert_array_equal(intervals.to_mask()[0].cpu(), expected)
