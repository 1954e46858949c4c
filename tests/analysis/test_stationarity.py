import numpy as np
import pytest
from synthetic_series import BIN_EDGES, generate_white_noise

import torchhyp as th


def test_varying_level_is_non_gaussian_only_with_common_baseline():
    x = (generate_white_noise(40, 1024) * np.linspace(1, 2, 40)[:, None]).ravel()
    for baseline, verdict in (("own", "non-stationary"), ("common", "both")):
        table = th.characterize(
            x, 1, bins=BIN_EDGES, segment_duration=1024, segment_baseline=baseline
        ).table
        assert (table["verdict"] == verdict).all()


TIME = np.arange(65536)


@pytest.mark.parametrize("phase", [0, np.pi / 2, np.pi])
@pytest.mark.parametrize("cycles", [1, 2])
def test_psd_of_modulated_noise_is_time_average(cycles, phase):
    x = generate_white_noise(65536) * np.sqrt(
        1 + 0.8 * np.cos(2 * np.pi * cycles * TIME / 65536 + phase)
    )
    table = th.characterize(x, 1, bins=1).table
    assert table["verdict"].item() == "non-stationary"
    assert table["psd"].item() == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize("options", [{}, {"segment_duration": 1024}])
def test_psd_averages_level_that_changes_between_segments(options):
    x = generate_white_noise(65536) * np.where(TIME // 8192 % 2, 1.7, 1)
    table = th.characterize(x, 1, bins=1, **options).table
    assert table["psd"].item() == pytest.approx(2 * x.var(), rel=0.02)


@pytest.mark.parametrize("factor", [1.5, 0.5])
@pytest.mark.parametrize("options", [{}, {"segment_duration": 1024}])
def test_peak_time_lies_where_power_departs(factor, options):
    x = generate_white_noise(65536) * np.where((TIME >= 40000) & (TIME < 48000), factor, 1)
    x[:3000] = np.nan  # the times still count from the first sample
    table = th.characterize(x, 1, bins=BIN_EDGES, **options).table
    assert (table["verdict"] == "non-stationary").all()
    assert ((table["peak_time"] > 40000) & (table["peak_time"] < 48000)).all()


@pytest.mark.parametrize(("mode", "verdict"), [("cut", "gaussian"), ("keep", "non-stationary")])
def test_verdict_follows_residual_after_transient_is_cut(mode, verdict):
    x = generate_white_noise(65536)
    x[10000] += 50
    table = th.characterize(x, 1, transients=mode).table
    assert (table["p_time"] < 1e-5).all()
    assert (table["verdict"] == verdict).all()
    np.testing.assert_allclose(table["peak_time"], 10000, atol=3)


def test_separate_segments_are_compared_with_each_other():
    x = generate_white_noise(8, 4096)
    options = {"segment_duration": 4096, "segments": "apart", "bins": BIN_EDGES}
    assert (th.characterize(x.ravel(), 1, **options).table["verdict"] == "gaussian").all()
    x[5] *= 1.5
    x[2, 1808] += 50
    report = th.characterize(x.ravel(), 1, **options)
    is_flagged = report.table["verdict"] == "non-stationary"
    assert is_flagged.all("bin").values.tolist() == (np.arange(8) == 5).tolist()
    assert report.transients["time"].tolist() == [pytest.approx(10000, abs=2)]


def test_frequent_glitches_are_cut_within_segments():
    x = generate_white_noise(65536)
    x[2000::8192] += 50
    report = th.characterize(x, 1, segment_duration=4096, bins=1)
    assert report.transients["cut"].tolist() == 8 * [True]
    assert report.table["used"].item() > 0.97
    assert report.table["psd"].item() == pytest.approx(2, rel=0.02)


def test_timeline_of_many_segments_is_evenly_spaced():
    """The figure draws an uneven step as a gap."""
    x = np.random.default_rng(0).normal(size=56 * 512)
    block_time = th.characterize(x, 1, segment_duration=512).spectrum["block_time"].values
    assert np.diff(block_time) == pytest.approx(np.full(27, 1024))
