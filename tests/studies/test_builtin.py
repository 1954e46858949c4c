import pytest
from study_helpers import assert_calibrated, run_study

import torchhyp as th


def test_ranks_are_uniform_only_for_correct_likelihood(device):
    correct, misspecified = (
        run_study("prior", likelihood=name, device=str(device)).summary["value"]
        for name in ("hyperbolic", "whittle")
    )
    assert correct.filter(like="uniform").min() > 1e-3
    assert misspecified["variance p of uniform ranks"] < 1e-3


@pytest.mark.slow
def test_parametric_ranks_are_uniform(device):
    study = run_study("background", likelihood="whittle", device=str(device))
    assert_calibrated(study)
    assert study.summary["value"].filter(like="uniform").min() > 1e-3


def test_power_increases_with_strength_from_false_alarm_rate():
    power = run_study("lines", realizations=600).power
    for test in ("hyperbolic", "kurtosis", "rayleigh"):
        assert power[test].iloc[0] == pytest.approx(0.05, abs=0.01)
        assert power[test].iloc[-1] > 0.9


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("lisa", {"years": 0.02, "realizations": 20}),
        ("lisa", {"years": 0.02, "realizations": 20, "unknown_psd": True}),
        ("background", {"realizations": 8}),
        ("weekly", {"years": 0.2, "realizations": 5}),
        (
            "phase-transition",
            {"years": 0.05, "realizations": 4, "method": th.HMC(chains=2, warmup=100)},
        ),
    ],
)
def test_short_missions_are_calibrated(name, settings):
    assert_calibrated(run_study(name, **settings))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("pink", {}, "must be one of"),
        ("white", {"years": 3}, "years=3 must"),
        ("white", {"unknown_psd": True}, "unknown_psd= applies"),
    ],
)
def test_invalid_study_options_raise_input_error(name, settings, message):
    with pytest.raises(th.InputError, match=message):
        run_study(name, **settings)
