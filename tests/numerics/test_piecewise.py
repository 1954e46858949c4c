"""Piecewise-polynomial tables against numpy.polynomial."""

import numpy as np
import pytest
import torch
from numpy.polynomial import Polynomial, chebyshev
from numpy.testing import assert_allclose

from torchhyp.numerics import piecewise

CELL_COUNT = 5


def build_table(term_count):
    """Return the table of sin(x) on unit cells, and NumPy's interpolant of each cell."""
    nodes = piecewise.compute_lobatto_nodes(term_count, "cpu")
    values = (torch.arange(CELL_COUNT)[:, None] + nodes).sin()
    references = [Polynomial.fit(nodes.numpy(), row, term_count - 1) for row in values.numpy()]
    return piecewise.fit_polynomials(nodes, values), references


def test_lobatto_nodes_match_numpy():
    expected = (chebyshev.chebpts2(8) + 1) / 2
    assert_allclose(piecewise.compute_lobatto_nodes(8, "cpu"), expected, atol=1e-15)


@pytest.mark.parametrize("term_count", [3, 6, 8])
def test_coefficients_match_numpy_and_constant_term_is_exact(term_count):
    table, references = build_table(term_count)
    assert_allclose(table, [fit.convert().coef[::-1] for fit in references], atol=1e-10)
    assert torch.equal(table[:, -1], torch.arange(CELL_COUNT).double().sin())


@pytest.mark.parametrize("max_order", [0, 1, 3])
def test_derivatives_match_numpy_and_nan_affects_one_element(max_order):
    table, references = build_table(8)
    cell_index = torch.tensor([[0, 4, 2], [2, 1, 3]])
    offset = torch.tensor([[0, 0.3, torch.nan], [1, 0.5, 0.9]], dtype=torch.float64)
    coefficients = piecewise.gather_coefficients(table, cell_index)
    actual = piecewise.evaluate_derivatives(coefficients, offset, max_order, cell_width=2)
    points = list(zip(cell_index.flatten().tolist(), offset.flatten().tolist(), strict=True))
    assert len(actual) == max_order + 1
    for order, derivative in enumerate(actual):
        expected = [references[index].deriv(order)(x) / 2**order for index, x in points]
        assert_allclose(derivative.flatten(), expected, atol=1e-10)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_table_with_several_outputs_matches_numpy(shape, inplace):
    table, references = build_table(6)
    stacked = torch.stack([table.T, -table.T], 1)
    coefficients = piecewise.gather_coefficients(stacked, torch.full(shape, 3))
    offset = torch.full(shape, 0.25, dtype=torch.float64)
    actual = piecewise.evaluate_polynomials(coefficients, offset, inplace=inplace)
    expected = np.full(shape, references[3](0.25))
    assert_allclose(actual, np.stack([expected, -expected]), atol=1e-13)
    assert torch.equal(stacked[:, 0], table.T)


def test_nan_value_affects_one_cell():
    nodes = piecewise.compute_lobatto_nodes(3, "cpu")
    values = torch.stack([nodes**2, nodes * torch.nan])
    output = torch.empty_like(values)
    piecewise.fit_polynomials(nodes, values, out=output)
    assert_allclose(output, [[1, 0, 0], [np.nan] * 3], atol=1e-14)
