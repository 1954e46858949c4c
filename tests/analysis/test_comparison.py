import numpy as np
import pytest
import scipy.stats
from synthetic_series import generate_red_noise, generate_white_noise

import torchhyp as th

SAMPLE_RATE, SAMPLE_COUNT = 256, 16384


def generate_line(frequency, amplitude=0.3):
    return amplitude * np.sin(2 * np.pi * frequency * np.arange(SAMPLE_COUNT) / SAMPLE_RATE)


@pytest.fixture(scope="module")
def first():
    x = generate_white_noise(SAMPLE_COUNT) + generate_line(20) + generate_line(50)
    return th.characterize(x, SAMPLE_RATE, bins=[10, 30, 60, 90, 120])


def test_floor_lines_and_verdicts_are_compared(first):
    coefficients = np.fft.rfft(generate_white_noise(SAMPLE_COUNT, seed=1))
    frequencies = np.fft.rfftfreq(SAMPLE_COUNT, 1 / SAMPLE_RATE)
    gain = np.interp(frequencies, [90, 100], [1, 2])
    x = np.fft.irfft(coefficients * gain**0.5) + generate_line(50.01) + generate_line(70)
    second = th.characterize(x, SAMPLE_RATE, bins=[10, 30, 60, 90, 120])
    comparison = th.compare_reports(first, second)
    np.testing.assert_allclose(comparison.floor["ratio"], second.table["psd"] / first.table["psd"])
    assert comparison.floor["changed"].tolist() == [False, False, False, True]
    lines = comparison.lines[comparison.lines["significant"]]
    assert lines["change"].tolist() == ["vanished", "appeared"]
    assert lines["frequency"].tolist() == pytest.approx([20, 70], abs=0.02)
    assert comparison.verdicts[["f_low", "second"]].values.tolist() == [
        [10, "Gaussian"],
        [60, "lines on a Gaussian floor"],
    ]
    assert str(comparison).startswith("The floor moved in 1 bin, 1 line appeared, 1 line vanished")
    comparison.plot().draw_without_rendering()


def test_line_beside_stronger_line_is_significant():
    x = generate_white_noise(2, SAMPLE_COUNT) + generate_line(100, 3)
    x[1] += generate_line(100.3)
    lines = th.compare_reports(*(th.characterize(each, SAMPLE_RATE, bins=1) for each in x)).lines
    assert lines["frequency"][lines["significant"]].tolist() == pytest.approx([100.3], abs=0.02)


def test_other_bins_band_and_duration_are_no_change(first):
    x = generate_white_noise(SAMPLE_COUNT, seed=1) + generate_line(20) + generate_line(50)
    second = th.characterize(x[:8192], SAMPLE_RATE, bins=[25, 45, 100])
    for comparison in (th.compare_reports(first, second), th.compare_reports(second, first)):
        assert not comparison.series["changed"].any()
        assert comparison.lines.empty
        assert "did not change" in str(comparison)


@pytest.mark.parametrize("second_bins", [4, 7])
def test_unchanged_floor_keeps_false_alarm_rate(second_bins):
    reports = [
        th.characterize(generate_red_noise(50, 4096, seed=seed), 1, band=(0.02, 0.45), bins=bins)
        for seed, bins in enumerate([4, second_bins])
    ]
    comparison = th.compare_reports(*reports)
    low, high = scipy.stats.binom.interval(0.999, len(comparison.floor), 0.1)
    # With other bins the errors are conservative.
    assert (low if second_bins == 4 else 0) <= (comparison.floor["p_value"] < 0.1).sum() <= high
    assert not comparison.floor["changed"].any()
    comparison.plot().draw_without_rendering()


def test_incomparable_inputs_raise_input_error(first):
    x = generate_white_noise(4096)
    volts, amperes = (th.characterize(th.Series(x, 1.0, unit=unit), bins=1) for unit in "VA")
    segments = th.characterize(x, 1, bins=1, segment_duration=2048, segments="apart")
    for arguments, message in [
        ((first, volts), "no frequency in common"),
        ((volts, amperes), "unit was 'V'"),
        ((volts, segments), "one result per segment"),
        ((first, x), "must be a Report"),
    ]:
        with pytest.raises(th.InputError, match=message):
            th.compare_reports(*arguments)
