import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic_series import BIN_EDGES, generate_red_noise, generate_white_noise

import torchhyp as th
from benchmarks.noises import SAMPLE_RATE, simulate_noise

NUMERIC_COLUMNS = ["psd", "psd_low", "level_high", "mean_psd", "xi_high", "p_value", "p_time"]


def assert_tables_close(table, expected, psd_factor=1):
    for name in NUMERIC_COLUMNS:
        factor = psd_factor if "psd" in name or "level" in name else 1
        np.testing.assert_allclose(table[name], factor * expected[name], rtol=1e-4, err_msg=name)


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.floats(-100, 100), st.floats(-1e6, 1e6), st.permutations(range(3)))
def test_table_is_invariant_to_scale_offset_and_batch_order(seed, log_scale, offset, order):
    x, scale = generate_red_noise(3, 3001, seed=seed), 10**log_scale
    changed = th.characterize((x[order] + offset) * scale, 8).table
    assert_tables_close(changed, th.characterize(x, 8).table.isel(series=order), scale**2)


def test_batch_shape_is_preserved_and_invalid_series_are_isolated(device):
    x = generate_red_noise(2, 3, 4096)
    x[0, 1], x[1, 0, 9], x[1, 1] = 7, np.inf, np.nan
    report = th.characterize(torch.tensor(x, device=device), 8, bins=4, draws=5)
    assert report.table["xi"].shape == (2, 3, 4)
    assert report.posterior["xi"].shape == (1, 5, 2, 3, 4)
    assert report.posterior["xi"].device.type == device.type
    assert_tables_close(
        report.table.isel(series_0=1, series_1=2), th.characterize(x[1, 2], 8, bins=4).table
    )
    for index, cause in {(0, 1): "constant", (1, 0): "infinite", (1, 1): "NaN"}.items():
        assert (report.table["verdict"][index] == "unresolved").all()
        assert report.table["p_value"][index].isnull().all()
        assert cause in report.table["reason"][index][0].item()


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.int32),
        lambda x: np.repeat(x, 2)[::2],
        lambda x: torch.tensor(x, dtype=torch.float32, requires_grad=True),
        lambda x: pd.Series(x, pd.date_range("2030", periods=len(x), freq="125ms")),
    ],
)
def test_input_type_does_not_affect_table_and_input_is_not_modified(convert):
    x = np.round(100 * generate_red_noise(2000))
    converted = convert(x.copy())
    assert_tables_close(th.characterize(converted, 8).table, th.characterize(x, 8).table)
    values = converted.detach() if torch.is_tensor(converted) else np.asarray(converted)
    assert values.tolist() == x.tolist()


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([], {}, "empty"),
        (np.ones(1000), {}, "constant"),
        (generate_red_noise(100), {}, "too short"),
        (generate_red_noise(1000, 3), {}, "last axis"),
        (np.append(generate_red_noise(999), -np.inf), {}, "infinite.*999"),
        (np.where(np.arange(1000) % 20, generate_red_noise(1000), np.nan), {}, "NaN|gap"),
        (generate_red_noise(1000) * 1e-160, {}, "rescale"),
        (generate_red_noise(1000) + 0j, {}, "real"),
        (generate_red_noise(1000), {"sample_rate": 0}, "sample.rate"),
        (generate_red_noise(1000), {"sample_rate": None}, "sample_rate"),
        (generate_red_noise(1000), {"band": (5, 9)}, "outside"),
        (generate_red_noise(1000), {"band": (1, 9)}, "outside"),
        (generate_red_noise(1000), {"band": (2, 1)}, "low < high"),
        (generate_red_noise(1000), {"band": (1, 1.1)}, "13 frequencies"),
        (generate_red_noise(1000), {"psd": lambda f: 2 - f}, "positive.* 2 Hz"),
        (generate_red_noise(1000), {"psd": ([1, 2, 3], [1, 0, 1])}, "positive"),
        (generate_red_noise(1000), {"psd": ([10, 20], [1, 1])}, "10 to 20 Hz"),
        (generate_red_noise(1000), {"segment_duration": 1000}, "segment.*1000"),
        (generate_red_noise(1000), {"segments": "joint"}, "segment_duration"),
        (generate_red_noise(1000), {"channels": "joint"}, "channel, time"),
        (generate_red_noise(1000), {"exclude": [(0, 9)]}, "every frequency"),
        (generate_red_noise(1000), {"device": "cuda:99"}, "not available"),
    ],
)
def test_invalid_arguments_raise_input_error(x, options, message):
    with pytest.raises(th.InputError, match=message):
        th.characterize(x, **{"sample_rate": 8} | options)


@pytest.mark.parametrize("sample_count", [128, 129, 200, 1009])
def test_short_series_give_unbiased_psd(sample_count):
    table = th.characterize(generate_white_noise(50, sample_count), 2).table
    assert (table["n"].median("series") >= 32).all()
    assert table["psd"].median() == pytest.approx(1, rel=0.15)


def test_reference_psd_in_wrong_units_adds_note():
    x = 1e-20 * generate_white_noise(4096)
    mismatched, matched = (th.characterize(x, 2, psd=psd) for psd in (1e-20, 1e-40))
    assert "ASD" in str(mismatched)
    assert "ASD" not in str(matched)
    xr.testing.assert_allclose(mismatched.table["psd"], matched.table["psd"], rtol=1e-4, atol=0)
    xr.testing.assert_allclose(mismatched.table["p_time"], matched.table["p_time"], rtol=1e-3)


@pytest.mark.parametrize(("psd", "expects_note"), [(lambda f: f**4, True), (2.0, False)])
def test_reference_psd_of_wrong_shape_adds_note(psd, expects_note):
    x = generate_white_noise(16384) + 0.2 * np.sin(np.arange(16384))
    report = th.characterize(x, 1.0, psd=psd, band=(0.05, 0.5), bins=3)
    assert "non-gaussian" in report.table["verdict"]
    assert ("wrong shape" in repr(report)) == expects_note


def test_global_state_is_not_modified():
    import matplotlib

    def get_global_state():
        return (
            torch.get_rng_state().tolist(),
            torch.get_default_dtype(),
            dict.copy(matplotlib.rcParams),
        )

    before = get_global_state()
    report = th.characterize(generate_red_noise(2000), 8)
    report.posterior["xi"], report.plot()
    assert get_global_state() == before


@pytest.mark.parametrize(
    "options",
    [{"method": "hmc"}, {"method": "svi"}, {"likelihood": "student-t"}, {"likelihood": "whittle"}],
)
def test_methods_and_likelihoods_agree_on_gaussian_noise(options):
    x = generate_red_noise(8192)
    table, expected = (th.characterize(x, 1, bins=2, seed=0, **o).table for o in (options, {}))
    width = expected["psd_high"] - expected["psd_low"]
    for name in ("psd", "psd_low", "psd_high"):
        assert (abs(table[name] - expected[name]) < 0.15 * width).all()
    np.testing.assert_allclose(table["p_value"], expected["p_value"], atol=0.01)


@pytest.mark.parametrize("options", [{"psd": 1.0}, {}, {"psd": 1.0, "segment_duration": 2048}])
def test_spline_recovers_smooth_excess_and_bins_stay_gaussian(options, tmp_path):
    def compute_psd(f):
        return 1 + 20 * torch.exp(-((f / 0.2).log() ** 2))

    x = simulate_noise(compute_psd, 32768, 1, torch.Generator().manual_seed(0))[0]
    report = th.characterize(
        x, SAMPLE_RATE, band=(0.02, 1), bins=3, knots="auto", draws=300, seed=0, **options
    )
    curve = report.spectrum["spline_psd"].sel(quantile=0.5)
    expected = compute_psd(torch.tensor(curve["spline_frequency"].values)).numpy()
    assert np.abs(np.log(curve / expected)).mean() < 0.08
    assert (report.table["verdict"] == "gaussian").all()
    assert th.load(report.save(tmp_path)).posterior.curve("xi", [0.1, 0.5]).shape[1:] == (300, 2)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"psd": ([0.01, 1], [1, 1]), "exclude": [(0.2, 0.3)]},
        {"segment_duration": 512},
        {"segment_duration": 512, "segments": "joint", "channels": "joint"},
    ],
)
def test_tensors_are_created_on_input_device(options):
    """With "meta" as the default, any tensor created without `device=` makes the call fail."""
    x = torch.tensor(generate_red_noise(3, 2, 8192))
    x[0, :, 3000:3100], x[1, 0, 6000], x[2] = np.nan, 300, 1
    expected = th.characterize(x, 1, bins=3, **options)
    with torch.device("meta"):
        actual = th.characterize(x, 1, bins=3, **options)
        assert actual.posterior["xi"].device == x.device
    assert actual.table.equals(expected.table)


def test_bin_edges_may_start_below_default_band():
    assert th.characterize(generate_red_noise(1000), 1000, bins=[10, 110]).table["n"] == 101


def test_infinite_student_variance_is_printed_and_plotted(tmp_path):
    report = th.characterize(
        generate_red_noise(2000), 1, psd=lambda f: f**20, bins=[0.15, 0.33], likelihood="student-t"
    )
    assert report.table["psd"] == np.inf
    assert np.isfinite(report.table["level_high"])
    assert "inf" in str(th.load(report.save(tmp_path)))


def test_saturated_bins_are_reported():
    x = generate_white_noise(100 * 1024) + np.sin(1.9 * np.arange(100 * 1024))
    report = th.characterize(x, 1, bins=BIN_EDGES, segment_duration=1024, segments="joint")
    assert report.table["saturated"].values.tolist() == [False, True, False]
    assert "excess" in str(report)
    assert "saturated in 1 of 3 bins" in str(report)
