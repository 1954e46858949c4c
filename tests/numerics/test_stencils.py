import numpy as np
import pytest
import scipy.ndimage
import torch

from torchhyp.numerics.stencils import dilate_mask, get_neighbors, pad_by_reflection


@pytest.mark.parametrize("radius", [1, 3, 5, 6, 23])
def test_padding_and_neighbors_match_numpy(radius, device):
    values = torch.arange(10, device=device).view(2, 5)
    expected = np.pad(values.cpu(), [(0, 0), (radius, radius)], "symmetric")
    np.testing.assert_array_equal(pad_by_reflection(values, radius).cpu(), expected)
    below, above = get_neighbors(values, radius)
    np.testing.assert_array_equal(below.cpu(), expected[:, :5])
    np.testing.assert_array_equal(above.cpu(), expected[:, -5:])


@pytest.mark.parametrize("radius", [1, 4, 50])
def test_dilate_mask_matches_scipy(radius, device):
    mask = np.random.default_rng(0).random((6, 40)) < 0.05
    expected = scipy.ndimage.maximum_filter1d(mask, 2 * radius + 1, mode="constant")
    actual = dilate_mask(torch.tensor(mask, device=device), radius)
    np.testing.assert_array_equal(actual.cpu(), expected)
