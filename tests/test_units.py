"""Arguments that carry a unit."""

from datetime import timedelta

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.table import Column

from torchhyp.errors import InputError
from torchhyp.units import strip_unit


@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [
        (1 * u.kHz, "Hz", 1000.0),
        (2 / u.ms, "Hz", 2000.0),
        ([500, 4000] * u.mHz, "Hz", np.array([0.5, 4])),
        (Column([1, 2], unit="kHz"), "Hz", np.array([1e3, 2e3])),
        ([[1, 2] * u.mHz, (3 * u.kHz, 4e3)], "Hz", [np.array([1e-3, 2e-3]), (3e3, 4e3)]),
        (10 * u.min, "s", 600.0),
        (timedelta(minutes=10), "s", 600.0),
        (pd.Timedelta("10min"), "s", 600.0),
        (np.timedelta64(10, "m"), "s", 600.0),
    ],
)
def test_quantity_is_converted(value, unit, expected):
    actual = strip_unit(value, unit, "x")
    assert type(actual) is type(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-15)


@pytest.mark.parametrize("value", [None, 3, "auto", np.ones(2)])
def test_value_without_unit_is_unchanged(value):
    assert strip_unit(value, "Hz", "x") is value


@pytest.mark.parametrize("value", [1 * u.s, [1 * u.rad / u.s], 1 * u.one, timedelta(1)])
def test_other_dimension_raises_input_error(value):
    with pytest.raises(InputError, match=r"band= .* must be a frequency") as error:
        strip_unit(value, "Hz", "band")
    assert error.value.parameters == ("band",)
