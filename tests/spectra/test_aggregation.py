import numpy as np
import pytest
import scipy.signal
from synthetic_series import BIN_EDGES, generate_white_noise

import torchhyp as th


def test_segment_modes_match_scipy_periodograms():
    x, options = (
        generate_white_noise(2, 10_100),
        {"psd": 2.0, "segment_duration": 1000, "taper": False},
    )
    expected = scipy.signal.periodogram(x[:, :10_000].reshape(2, 10, 1000))[1][..., 1:-1]
    pooled, joint, apart = (
        th.whiten(x, 1, segments=mode, **options) for mode in ("pooled", "joint", "apart")
    )
    assert (pooled.dof, joint.dof, apart.dof) == (2, 20, 2)
    assert apart.values.numpy() == pytest.approx(expected)
    assert joint.values.numpy() == pytest.approx(expected.sum(1))
    assert pooled.values.numpy() == pytest.approx(expected.swapaxes(1, 2).reshape(2, -1))


def test_joint_segments_detect_line_at_single_segment_noise_level(device):
    frequency = np.linspace(0.3, 0.301, 10)[:, None]  # spans one Fourier frequency step
    x = (
        generate_white_noise(10, 202 * 1024)
        + np.sin(2 * np.pi * frequency * np.arange(202 * 1024)) / 16
    )
    settings = {"bins": BIN_EDGES, "segment_duration": 1024, "segments": "joint", "device": device}
    report = th.characterize(x, 1, **settings)
    assert (report.table["p_value"][:, 1] < 0.05).sum() >= 7
    assert report.lines["frequency"].to_numpy() == pytest.approx(0.3005, abs=1e-3)
    assert len(report.lines) >= 5
    assert report.settings["dof"] == 404


@pytest.mark.parametrize("baseline", ["own", "common"])
def test_separate_segments_track_level_over_time(baseline):
    level = np.array([1, 1, 3, 1])
    x = (generate_white_noise(4, 4096) * level[:, None]).ravel()
    report = th.characterize(
        x, 1, bins=BIN_EDGES, segment_duration=4096, segments="apart", segment_baseline=baseline
    )
    assert report.table["segment"].values.tolist() == [0, 4096, 8192, 12288]
    assert report.table["psd"].mean("bin").values == pytest.approx(2 * level**2, rel=0.1)
    assert report.plot().axes[1].get_xlabel() == "Time [s]"


def test_joint_channels_sum_their_power():
    x = generate_white_noise(5, 2, 4096) * [[1], [30]]
    options = {"psd": lambda f: np.array([[2.0], [1800.0]])}
    joint, apart = th.whiten(x, 1, channels="joint", **options), th.whiten(x, 1, **options)
    assert (joint.dof, joint.batch_shape) == (4, (5,))
    assert joint.values.numpy() == pytest.approx(apart.values.sum(1).numpy())
    assert joint.values.mean() == pytest.approx(4, rel=0.03)
