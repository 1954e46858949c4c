import math

import pytest
import torch
from lisa_helpers import assert_relatively_close

import torchhyp as th

NOMINAL_VALUES = {
    "acceleration": 3e-15,
    "metrology": 15e-12,
    "confusion": 1.15e-44,
    "confusion_cutoff": 10**-2.72,
    "confusion_knee": 10**-2.49,
    "confusion_width": 0.67e-3,
    "omega": 1e-10,
    "f_peak": 3e-3,
    "turbulence": 1e-7,
    "f_turbulence": 4.3e-3,
}


@pytest.mark.parametrize("generation", [1, 2])
def test_components_match_published_spectra(generation):
    f = torch.logspace(-4, -1.6, 9, dtype=torch.float64)
    names = ["instrument", "confusion", "phase-transition", "turbulence"]
    model = th.lisa.SpectrumModel(names, "TEA", generation)
    values = {f"log10_{name}": math.log10(value) for name, value in NOMINAL_VALUES.items()}
    values["confusion_alpha"] = 1.56
    assert all(low < values[name] < high for name, (low, high) in model.priors.items())
    expected = [
        th.lisa.noise_psd(f, channel, generation=generation)
        + th.lisa.confusion_psd(f, channel, duration=th.lisa.YEAR, generation=generation)
        + th.lisa.convert_omega_to_psd(
            f, th.lisa.phase_transition(f), channel, generation=generation
        )
        for channel in "TEA"
    ]
    assert_relatively_close(model(f, **values), torch.stack(expected), 1e-12)
    assert_relatively_close(
        sum(model.compute_components(f, **values).values()), model(f, **values), 1e-12
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["strings"],), "components='strings'"),
        ((["power-law", "phase-transition"],), "at most one"),
        (([],), "distinct names"),
        (("instrument", "XY"), "correlated"),
        (("instrument", "A", 3), "generation=3"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, message):
    with pytest.raises(th.InputError, match=message):
        th.lisa.SpectrumModel(*arguments)
