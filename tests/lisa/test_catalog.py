import math

import numpy as np
import pandas as pd
import pytest
from lisa_helpers import compute_direct_response

import torchhyp as th
from torchhyp import lisa
from torchhyp.lisa import YEAR

COLUMNS = {
    "Name": ["a", "b"],
    "Frequency (mHz)": [2.0, 3.0],
    "FrequencyDerivative": [0, 1e-17],
    "EclipticLatitude [deg]": [30, -90],
    "EclipticLongitude": [1, 2],
    "Amplitude": [1e-22, 2e-22],
    "Inclination": [0, math.pi / 3],
    "Polarization": [0.1, 0.2],
    "InitialPhase": [3, 4],
}


@pytest.mark.parametrize(
    "convert_table", [dict, pd.DataFrame, lambda c: pd.DataFrame(c).to_records()]
)
def test_from_columns_converts_names_and_units(convert_table):
    expected = [2e-22, 3e-3, 1e-17, 4, 0.5, 0.2, 2, -math.pi / 2]
    np.testing.assert_allclose(
        lisa.Catalog.from_columns(convert_table(COLUMNS)).parameters[:, 1], expected
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"Amplitude": [-22, -21]}, "amplitude of binary 1 is -22"),
        ({"Polarization": [0, math.nan]}, "psi of binary 2 is missing"),
        ({"Inclination": [0, 60]}, "radians"),
        ({"f0 (rpm)": [1, 2]}, "must be in Hz"),
        ({"amplitude": [0, 0]}, "could be"),
        ({"InitialPhase": [1, 2, 3]}, "3 rows"),
    ],
)
def test_invalid_column_raises_input_error(overrides, message):
    with pytest.raises(th.InputError, match=message):
        lisa.Catalog.from_columns(COLUMNS | overrides)


def test_read_catalog_validates_only_required_columns(tmp_path):
    path, table = tmp_path / "binaries.csv", pd.DataFrame(COLUMNS | {"Mass": [0.3, "heavy"]})
    table.to_csv(path, sep=";", index=False)
    expected = [2e-22, 3e-3, 1e-17, 4, 0.5, 0.2, 2, -math.pi / 2]
    np.testing.assert_allclose(lisa.read_catalog(path).parameters[:, 1], expected)
    table.assign(Polarization=[0.1, "none known"]).to_csv(path, index=False)
    with pytest.raises(th.InputError, match=r"binaries\.csv: 'Polarization' holds 'none known'"):
        lisa.read_catalog(path)


def test_dataframe_is_accepted_as_catalog():
    table = pd.DataFrame(COLUMNS | {"Amplitude": [1e-25, 2e-22]})
    assert lisa.subtract_resolvable(table, YEAR).resolved.tolist() == [False, True]
    expected = compute_direct_response(lisa.Catalog.from_columns(table), 15.0 * np.arange(300))[0]
    np.testing.assert_allclose(lisa.synthesize(table, 300)[0], expected, atol=3e-3 * expected.std())
