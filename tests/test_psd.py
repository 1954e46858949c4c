"""Every form of ``psd=`` has the same meaning at every entry point."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import torchhyp as th
from torchhyp.psd import parse_psd

SAMPLE_RATE, SAMPLE_COUNT = 256.0, 512
GRID = np.fft.rfftfreq(SAMPLE_COUNT, 1 / SAMPLE_RATE)
SERIES = torch.randn(SAMPLE_COUNT, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
NODES, VALUES = [0.1, 200.0], [100.0, 2.5e-5]  # 1/f²
CPU = torch.device("cpu")


class FrequencySeries(np.ndarray):
    frequencies = np.array(NODES)


def create_generator():
    return torch.Generator().manual_seed(0)


ENTRY_POINTS = {
    "whiten": lambda psd: th.whiten(SERIES, SAMPLE_RATE, psd=psd).values,
    "loss": lambda psd: th.hyperbolic_spectral_loss(SERIES, 0 * SERIES, SAMPLE_RATE, psd, 0.3),
    "likelihood": lambda psd: th.SignalLikelihood(
        torch.fft.rfft(SERIES)[1:], GRID[1:], psd, likelihood="gaussian"
    )(np.zeros(len(GRID) - 1)),
    "colored_noise": lambda psd: th.colored_noise(
        psd, SAMPLE_COUNT, SAMPLE_RATE, generator=create_generator()
    ),
    "fourier_noise": lambda psd: th.fourier_noise(psd, GRID[1:], 2, generator=create_generator()),
}
POWER_LAW_FORMS = {
    "tuple": (NODES, VALUES),
    "list": [NODES, VALUES],
    "descending": (NODES[::-1], VALUES[::-1]),
    "arrays": (np.array(NODES), torch.tensor(VALUES, dtype=torch.float64)),
    "from zero": ([0, *NODES], [7, *VALUES]),
    "frequency series": np.array(VALUES).view(FrequencySeries),
    "estimate": SimpleNamespace(evaluate_psd=lambda f, window: f**-2, sample_rate=SAMPLE_RATE),
    "NumPy function": lambda f: f.numpy() ** -2,
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("form", POWER_LAW_FORMS)
def test_power_law_forms_agree_with_function(entry_point, form):
    compute = ENTRY_POINTS[entry_point]
    np.testing.assert_allclose(compute(POWER_LAW_FORMS[form]), compute(lambda f: f**-2), 1e-8)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("constant", [2, np.float32(2), np.array(2), torch.tensor(2.0)], ids=repr)
def test_constant_forms_agree_with_float(entry_point, constant):
    compute = ENTRY_POINTS[entry_point]
    np.testing.assert_array_equal(compute(constant), compute(2.0))


def test_table_is_interpolated_in_log_log_and_linearly_from_zero():
    parsed = parse_psd(([0, 1, 100], [4, 1, 1e-4]), CPU)
    np.testing.assert_allclose(parsed.evaluate_at(torch.tensor([0.5, 10.0]).double()), [2, 0.01])


def test_table_values_receive_gradients():
    values = torch.tensor([1.0, 4.0], dtype=torch.float64, requires_grad=True)
    parse_psd(([1, 100], values), CPU).evaluate_at(torch.tensor([10.0]).double()).backward()
    np.testing.assert_allclose(values.grad, [1, 0.25])


def test_list_of_two_rows_on_the_grid_is_resolved_or_rejected():
    grid = torch.tensor([0, 1, 2, 3.0], dtype=torch.float64)
    assert parse_psd([[0, 1, 2, 3], [5] * 4], CPU, grid=grid).evaluate_at(grid).shape == (4,)
    assert parse_psd([[2, 1, 2, 3], [5] * 4], CPU, grid=grid).evaluate_at(grid).shape == (2, 4)
    with pytest.raises(th.InputError, match="pass a tuple"):
        parse_psd([[1, 2, 3, 4], [5] * 4], CPU, grid=grid)


def test_objects_with_units_are_converted():
    import astropy.units as u
    from gwpy.frequencyseries import FrequencySeries

    nodes, asd_unit = np.linspace(0, 0.5, 65), u.V / u.Hz**0.5
    grid = torch.from_numpy(nodes[1:])
    for psd in (
        np.float32(4),
        torch.tensor(4.0),
        2 * asd_unit,
        4000 * u.V**2 / u.kHz,
        lambda f: np.full(len(f), 2) * asd_unit,
        FrequencySeries(np.full(65, 4.0), frequencies=nodes),
        FrequencySeries(np.full(65, 2.0), asd_unit, frequencies=1000 * nodes * u.mHz),
        ([1, 500] * u.mHz, [4, 4]),
        ([1 * u.mHz, 1 * u.kHz], [2 * asd_unit] * 2),
        ([0, np.pi] * u.rad / u.s, [2 / np.pi] * 2 * u.s / u.rad),
    ):
        actual = parse_psd(psd, grid.device, grid=grid).evaluate_at(grid)
        np.testing.assert_allclose(actual, 4, rtol=1e-12)
    with pytest.raises(th.InputError, match="not a frequency"):
        parse_psd(([1, 2] * u.s, [4, 4]), grid.device)
