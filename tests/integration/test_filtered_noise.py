"""Gaussian noise keeps its 1% of false alarms when it is filtered, rounded or finely segmented."""

import numpy as np
import pytest
from binomial_bounds import compute_max_rate
from scipy.signal import butter, sosfilt
from synthetic_series import generate_white_noise

import torchhyp as th

BANDPASS = butter(4, [0.1, 0.3], "bandpass", output="sos")
ALLPASS = np.array([[1.0, 0, 0, 1, 0, 0]])


@pytest.mark.parametrize(
    ("sections", "shape", "dtype", "options", "passband"),
    [
        (butter(8, 0.1, output="sos"), (20, 16384), "float32", {}, (0, 0.05)),
        (BANDPASS, (1000, 600), "float64", {}, (0.05, 0.15)),
        (BANDPASS, (3, 2**19), "float64", {}, (0.05, 0.15)),
        (ALLPASS, (3, 2**19), "float64", {"segment_duration": 128}, (0, 0.5)),
        (butter(8, 0.01, output="sos"), (10, 32768), "float64", {"segment_duration": 1024}, (0, 0)),
    ],
    ids=["float32", "short", "long", "short segments", "steep segments"],
)
def test_false_alarm_rate_is_at_most_one_percent(sections, shape, dtype, options, passband):
    x = sosfilt(sections, generate_white_noise(shape[0], shape[1] + 4096))[:, 4096:].astype(dtype)
    report = th.characterize(x, 1, **options)
    table = report.table
    is_flagged = table["verdict"].isin(["non-gaussian", "non-stationary", "both"]).any("bin").values
    is_flagged |= (report.sample_statistics["p_value"] < report.settings["sample_threshold"]).values
    assert 100 * is_flagged.mean() <= compute_max_rate(1, len(x))
    in_passband = (table["f_low"] >= passband[0]) & (table["f_high"] <= passband[1])
    assert not (in_passband & (table["verdict"] == "unresolved")).any()
