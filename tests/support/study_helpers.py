import numpy as np
import pandas as pd

from torchhyp.studies.builtin import run_builtin_study


def run_study(name, **settings):
    defaults = {"likelihood": "hyperbolic", "years": None, "unknown_psd": False, "device": "cpu"}
    return run_builtin_study(name, **defaults | {"seed": 0} | settings)


def assert_tables_close(table, expected):
    pd.testing.assert_frame_equal(table, expected, rtol=1e-9, atol=1e-12, check_dtype=False)


def assert_calibrated(study):
    rates = study.summary.dropna().filter(regex="coverage|p_value < 0.05", axis=0)
    error = np.sqrt(rates["ideal"] * (1 - rates["ideal"]) / len(study.null_rows))
    assert len(rates)
    assert (abs(rates["value"] - rates["ideal"]) < 3.5 * error).all(), study
