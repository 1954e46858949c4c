import numpy as np
import pytest
from synthetic_series import BIN_EDGES, generate_red_noise, generate_white_noise

import torchhyp as th
from torchhyp.io.lazy import LazyArray


def test_gaps_are_skipped_and_event_times_are_preserved():
    x = generate_red_noise(60_000)
    x[:1000] = x[10_000:40_000] = np.nan
    x[40_000:] += 500  # the offset changes across the gap
    x[50_000] += 100
    x += 0.5 * np.sin(np.arange(len(x)))
    report = th.characterize(x, 1, bins=[0.01, 0.1, 0.2, 0.5])
    assert report.transients["time"].tolist() == [pytest.approx(50_000, abs=2)]
    assert report.table["used"][0] == pytest.approx(29 / 60, abs=0.005)
    assert report.lines["frequency"][0] == pytest.approx(1 / (2 * np.pi), abs=2e-4)
    assert (report.table["p_value"] < 1e-4).values.tolist() == [False, True, False]
    assert "used 48." in str(report)


@pytest.mark.parametrize("mode", ["pooled", "joint"])
def test_segments_exclude_gaps_and_transients(mode):
    x = generate_white_noise(41_500)
    x[10_200:10_300] = np.nan
    x[20_000] += 3000
    report = th.characterize(x, 1, bins=BIN_EDGES, segment_duration=1000, segments=mode)
    assert report.table["used"][0] == pytest.approx(40_000 / 41_500)
    assert report.transients["time"].tolist() == [pytest.approx(20_000, abs=2)]
    assert report.table["mean_psd"].values == pytest.approx(2, rel=0.05)
    assert (report.table["p_time"] < 1e-5).all()
    assert (report.table["verdict"] == "gaussian").all()


def test_series_without_valid_segment_does_not_affect_batch():
    x = generate_white_noise(3, 4096)
    x[:2, 50::100] = np.nan
    report = th.characterize(x, 1.0, segment_duration=256, bins=1)
    assert report.table["verdict"].values.ravel().tolist() == 2 * ["unresolved"] + ["gaussian"]
    assert report.table["psd"][2].item() == pytest.approx(2, rel=0.1)
    report.plot(0).draw_without_rendering()


def test_lazy_series_is_read_in_chunks_and_gives_same_report():
    x, read_sizes = generate_white_noise(1_500_000), []

    def read_samples(start, stop):
        read_sizes.append(stop - start)
        return x[start:stop]

    lazy = th.characterize(
        th.Series(LazyArray(x.shape, read_samples), 1.0), segment_duration=50_000
    )
    eager = th.characterize(x, 1, segment_duration=50_000)
    assert max(read_sizes) < len(x) / 2
    assert lazy.table.equals(eager.table)
    assert lazy.settings["input"]["sha256"] == eager.settings["input"]["sha256"]
