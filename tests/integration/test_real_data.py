"""Public LIGO strain and other real series. The tests skip if the external data are absent."""

import numpy as np
import pytest
import scipy.signal
import scipy.stats

import torchhyp as th

GW150914_PATHS = {
    "H1": "gwosc/H-H1_LOSC_4_V2-1126259446-32.hdf5",
    "L1": "gwosc/L-L1_LOSC_4_V2-1126259446-32.hdf5",
}


def select_bin(table, frequency):
    return table.isel(bin=np.searchsorted(table["f_high"], frequency))


def compute_binned_welch(series, table, reduce, **options):
    f, psd = scipy.signal.welch(np.asarray(series.values), 4096, nperseg=16384, **options)
    edges = zip(table["f_low"].values, table["f_high"].values, strict=True)
    return np.array([reduce(psd[(f >= low) & (f < high)]) for low, high in edges])


@pytest.mark.parametrize("detector", GW150914_PATHS)
def test_gw150914_lines_are_flagged_and_psd_matches_welch(real_data, detector):
    series = th.read(real_data / GW150914_PATHS[detector])
    table = th.characterize(series).table
    for line_frequency in (35.3, 60, 332, 505, 1000, 1480):
        assert select_bin(table, line_frequency)["verdict"] in ("non-gaussian", "both")
    ratio = table["mean_psd"] / compute_binned_welch(series, table, np.mean)
    assert (abs(ratio - 1)[table["f_low"] > 144] < 0.15).all()
    finer = th.characterize(series, band=(10, 2048), bins=30).table
    assert 11 <= finer["verdict"].isin(["gaussian", "non-stationary"]).sum() <= 19


def test_gw150914_h1_asd_is_unchanged_by_float32_or_reference_psd(real_data):
    series = th.read(real_data / GW150914_PATHS["H1"])
    asd = th.read_psd(real_data / "psd/GW150914_H1_ASD.txt", amplitude=True)
    for report in (
        th.characterize(series, band=(10, 2048)),
        th.characterize(np.asarray(series.values, np.float32), 4096, band=(10, 2048)),
        th.characterize(series, psd=asd, bins=[20, 84, 100, 1000]),
    ):
        assert select_bin(report.table, 90)["psd"] ** 0.5 / 8.8e-24 == pytest.approx(1, abs=0.05)


def test_gw170817_glitch_is_detected_and_excluded(real_data):
    series = th.read(real_data / "gwosc/L-L1_GWOSC_4KHZ_R1-1187008867-32.hdf5")
    report = th.characterize(series, band=(10, 2048))
    assert report.transients["time"].tolist() == [pytest.approx(14.38, abs=0.1)]
    table = report.table
    ratio = table["psd"] / compute_binned_welch(series, table, scipy.stats.gmean, average="median")
    line_free = (table["f_low"] > 29) & (table["f_high"] < 500) & (table["p_value"] > 1e-4)
    assert line_free.sum() >= 7
    assert (abs(ratio - 1)[line_free] < 0.2).all()
    glitch_free = th.read(real_data / "gwosc/H-H1_GWOSC_4KHZ_R1-1187008867-32.hdf5")
    assert th.characterize(glitch_free).transients.empty


def test_large_offset_does_not_affect_psd(real_data):
    x = np.asarray(th.read(real_data / "series/ocxo_frequency.txt", dt=1).values)
    actual, expected = (th.characterize(values, 1).table["psd"] for values in (x, x - 1e7))
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_floor_of_real_strain_is_gaussian(real_data):
    reports = [th.characterize(th.read(path)) for path in (real_data / "gwosc").glob("*.hdf5")]
    assert np.mean([report.table["floor_verdict"] == "gaussian" for report in reports]) >= 0.95
    assert all(len(report.lines) > 30 for report in reports)
    assert all(report.table["f_high"][-1] == 1700 for report in reports)
