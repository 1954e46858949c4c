import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchhyp as th

BIN_EDGES = [0, 10, 400, 1000]


def sum_over_lattice(summary, function):
    nodes = summary.log_scale.exp()[..., None] * summary.nodes
    return (summary.weights * function(nodes)).sum(-1).cpu().numpy()


@given(st.integers(0, 2**32), st.floats(-100, 100), st.floats(0, 12))
def test_lattice_sums_equal_pointwise_sums(seed, log_scale, log_spread):
    rng = np.random.default_rng(seed)
    r = rng.exponential(size=1000) * 10 ** (log_scale + log_spread * rng.random(1000) ** 20)
    r[rng.integers(1000, size=5)] = 0
    summary = th.Summary.of(th.Power(r, np.arange(1000)), BIN_EDGES)
    bin_values = np.split(r, BIN_EDGES[1:-1])
    assert summary.count.tolist() == [len(values) for values in bin_values]
    for exponent, tolerance in ((1, 1e-12), (2, 1e-11), (0.5, 2e-7)):
        expected = [np.sum(values**exponent) for values in bin_values]
        assert sum_over_lattice(summary, lambda x, p=exponent: x**p) == pytest.approx(
            expected, rel=tolerance, abs=0
        )


@given(st.integers(0, 2**32), st.integers(1, 999), st.floats(-20, 20))
def test_chunk_summaries_add_to_full_summary(seed, split_index, log_step):
    r, f = np.random.default_rng(seed).exponential(size=(2, 1000)), np.arange(1000)
    r[0, split_index:] *= 10**log_step
    first, second, whole = (
        th.Summary.of(th.Power(r[:, chunk], f[chunk]), BIN_EDGES)
        for chunk in (slice(split_index), slice(split_index, None), slice(None))
    )
    assert torch.equal((first + second).count, whole.count)
    assert sum_over_lattice(first + second, torch.sqrt) == pytest.approx(
        sum_over_lattice(whole, torch.sqrt), rel=1e-12, abs=0
    )


def test_masked_points_are_ignored_in_any_frequency_order(device):
    r = torch.tensor([1.0, torch.nan, 3.0, 5.0], device=device)
    summary = th.Summary.of(th.Power(r, [4, 3, 2, 1], mask=r < 10), [0, 2.5, 5])
    assert summary.count.tolist() == [2, 1]
    assert summary.mean.tolist() == pytest.approx([4, 1])


def test_bin_count_merges_small_bins_and_explicit_edges_do_not():
    power = th.Power(np.ones(2000), np.arange(1, 2001))
    merged = th.Summary.of(power, 40)
    assert merged.count.min() >= 32
    assert merged.count.sum() == 2000
    assert np.isin(merged.edges.numpy().round(6), np.geomspace(1, 2000, 41).round(6)).all()
    assert th.Summary.of(power, [1, 3, 2000]).count.tolist() == [2, 1998]


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: th.Power([1, -1], [1, 2]), "negative"),
        (lambda: th.Power([1, 1], [1, 2, 3]), "frequenc"),
        (lambda: th.Power([1j, 1], [1, 2]), "real"),
        (lambda: th.Power([1, 1], [1, 2], dof=0), "dof"),
        (lambda: th.Summary.of(th.Power([1, 1], [1, 2]), [3, 2]), "increasing"),
        (lambda: th.Summary.of(th.Power([1, 1], [1, 2]), [3, 4]), "outside"),
        (lambda: th.Summary.of(th.Power([1, 1], [1, 2]), 0), "bins.*must be"),
    ],
)
def test_invalid_arguments_raise_input_error(construct, message):
    with pytest.raises(th.InputError, match=message):
        construct()
