"""Indexing a LazyArray."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchhyp as th
from torchhyp.io.lazy import LazyArray

GRID = np.arange(60.0).reshape(3, 20)
LAZY = LazyArray(GRID.shape, lambda first, stop: GRID[:, first:stop])


@given(st.sampled_from([..., 1, slice(1, None)]), st.slices(20) | st.integers(-20, 19))
def test_indexing_matches_numpy(channels, times):
    np.testing.assert_array_equal(LAZY[channels, times], GRID[channels, times], strict=True)


def test_operators_match_numpy():
    np.testing.assert_array_equal(1e21 * LAZY - LAZY / 2, 1e21 * GRID - GRID / 2, strict=True)
    np.testing.assert_array_equal(LAZY == 7, GRID == 7, strict=True)
    np.testing.assert_array_equal(LAZY[LAZY > 50], GRID[GRID > 50], strict=True)


def test_time_range_of_lazy_series_stays_lazy():
    part = th.Series(LAZY, 2.0).between(1, 6).between(1)
    assert isinstance(part.values, LazyArray)
    assert part.start_time == 2
    np.testing.assert_array_equal(part.values, GRID[:, 4:12])


def test_in_place_operator_raises_type_error():
    with pytest.raises(TypeError, match="read-only"):
        np.add(LAZY, 1, out=LAZY)


def test_torch_tensor_reads_once():
    reads = []

    def read_samples(first, stop):
        reads.append((first, stop))
        return GRID[:, first:stop]

    np.testing.assert_array_equal(torch.tensor(LazyArray(GRID.shape, read_samples)), GRID)
    assert reads == [(0, 20)]
