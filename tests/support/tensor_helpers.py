"""Tensor construction and comparison for the tests of the torch library."""

import numpy as np
import pytest
import torch


def as_double(value, device="cpu"):
    return torch.tensor(value, dtype=torch.float64, device=device)


def sample_normal(*shape, dtype=torch.float64, device="cpu"):
    return torch.randn(shape, dtype=dtype, device=device)


def assert_allclose(actual, expected, rtol=1e-9, atol=0.0):
    np.testing.assert_allclose(actual.numpy(force=True), expected, rtol=rtol, atol=atol)


@pytest.fixture(autouse=True)
def seed_global_generator():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield
