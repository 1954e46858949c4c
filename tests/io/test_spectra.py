"""Reference spectra and notch lists."""

import h5py
import numpy as np
import pytest

import torchhyp as th

FREQUENCIES, PSD = [1.0, 2.0, 4.0], [9.0, 0.25, 16.0]


@pytest.fixture
def write_table(tmp_path):
    def write(text):
        (tmp_path / "table.txt").write_text(text)
        return tmp_path / "table.txt"

    return write


@pytest.mark.parametrize(
    ("text", "amplitude"),
    [
        ("1 9\n2 0.25\n4 16\n", False),
        ("#freq\t asd\n1\t 3\n2\t 0.5\n4\t 4\n", True),
        ("Design curve\nf;PSD\n4;16\n2;0,25\n1;9\n", False),
        ("PSD (1/Hz),Frequency (mHz)\n9,1000\n0.25,2000\n16,4000\n", False),
        ("f,psd,asd\n1,9,3\n2,0.25,0.5\n4,16,4\n", True),
        (",f,S\n0,1,9\n1,2,0.25\n2,4,16\n", False),
        ("0 0\n0.5 inf\n1 9\n2 0.25\n2 0.25\n3 nan\n4 16\n5 0\n", False),
    ],
)
def test_read_psd_from_text(write_table, text, amplitude):
    np.testing.assert_array_equal(
        th.read_psd(write_table(text), amplitude=amplitude), [FREQUENCIES, PSD]
    )


def test_read_psd_from_binary_formats(tmp_path):
    np.save(tmp_path / "a.npy", np.c_[FREQUENCIES, PSD])
    np.savez(tmp_path / "a.npz", psd=PSD, freqs=FREQUENCIES)
    for name in "a.npy", "a.npz":
        np.testing.assert_array_equal(th.read_psd(tmp_path / name), [FREQUENCIES, PSD])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["H1"] = np.float32([1e-23, 2e-23])
        file["H1"].attrs.update(x0=10.0, dx=0.5, xunit="Hz")
    expected = [[10, 10.5], [1e-46, 4e-46]]
    np.testing.assert_allclose(th.read_psd(tmp_path / "a.h5", amplitude=True), expected, rtol=1e-6)


def test_channel_selects_among_spectra(write_table):
    path = write_table("f,H1,L1\n1,1,9\n2,1,0.25\n4,1,16\n")
    with pytest.raises(th.InputError, match=r"2 columns of values \('H1', 'L1'\)"):
        th.read_psd(path)
    assert th.read_psd(path, channel="L1")[1].tolist() == PSD


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f,ASD\n1,3\n2,5\n", "use amplitude=True"),
        ("1\n2\n3\n", "two columns"),
        ("time,x\n1,3\n2,5\n", "time series"),
        ("1 -120\n2 -130\n", "decibels"),
        ("-1 1\n0 1\n1 1\n", "one-sided"),
        ("1 1\n2 3\n2 4\n", "two different values at 2 Hz"),
        ("1 1\n2 x\n3 1\n", "'x' in row 2"),
    ],
)
def test_invalid_spectrum_raises_input_error(write_table, text, message):
    with pytest.raises(th.InputError, match=message):
        th.read_psd(write_table(text))


@pytest.mark.parametrize(
    "text",
    [
        "59.5 , 60.5 , Mains; 60 Hz, strong\n500 , 510 , Violin\n",
        "# low high\n59.5 60.5 mains line at 60 Hz\n\n500 510\n",
        "Low;High\n59,5;60,5\n500;510\n",
        "name,f_max,f_min\nmains,60.5,59.5\nviolin,510,500\n",
        "59.5\t60.5\n500 \t 510\n",
    ],
)
def test_read_notches_accepts_dialects(write_table, text):
    assert th.read_notches(write_table(text)) == [(59.5, 60.5), (500, 510)]


def test_read_notches_accepts_single_row(write_table):
    assert th.read_notches(write_table("59,61")) == [(59, 61)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("60 0.5\n120 0.5\n", "row 1 is 60, 0.5"),
        ("60\n120\n", "two columns"),
        ("", "empty"),
        ("59-61\n120\n179-181\n", "line 2 is '120'"),
        ("59-60,5\n", "may mark decimals"),
        ("center,width\n0.1,0.5\n", "is a width"),
    ],
)
def test_invalid_notch_list_raises_input_error(write_table, text, message):
    with pytest.raises(th.InputError, match=message):
        th.read_notches(write_table(text))


def test_real_files(real_data):
    frequencies, psd = th.read_psd(real_data / "psd/GW150914_H1_ASD.txt", amplitude=True)
    assert (frequencies[0], len(psd), psd[0]) == (20, 8032, 2.6411077221499317e-22**2)
    notches = th.read_notches(real_data / "psd/Official_O3_HL_notchlist.txt")
    assert (len(notches), notches[0]) == (100, (12.421876, 12.453124))


@pytest.mark.parametrize(
    ("header", "hertz", "expected"),
    [
        ("f (Hz),PSD (dB)", 1, [100, 10]),
        ("f,level_dB", 1, [100, 10]),
        ("f,ASD (dB re 1 µPa/√Hz)", 1, [100, 10]),
        ("f,noise (dBV/√Hz)", 1, [100, 10]),
        ("f (Hz),noise (V/sqrt(Hz))", 1, [400, 100]),
        ("f,noise V/sqrt(Hz)", 1, [400, 100]),
        ("f,PSD [m/rtHz]", 1, [400, 100]),
        ("f,h (Hz^-1/2)", 1, [400, 100]),
        ("f,h (Hz^{-0.5})", 1, [400, 100]),
        ("f,h (Hz⁻¹ᐟ²)", 1, [400, 100]),
        ("f,noise (Hz/√Hz)", 1, [400, 100]),
        ("f,h (1e-3/√Hz)", 1, [4e-4, 1e-4]),
        ("f,S (dB²/Hz)", 1, [20, 10]),
        ("f,S (2 x 10^3 V²/Hz)", 1, [4e4, 2e4]),
        ("f,S (Hz²/Hz)", 1, [20, 10]),
        ("f,S (m^2 s^-4 Hz^-1)", 1, [20, 10]),
        ("f,noise\nkHz,V/sqrt(Hz)", 1e3, [400, 100]),
        ("f (GHz),psd", 1e9, [20, 10]),
        ("f_MHz,psd", 1e6, [20, 10]),
        ("f (10^-3 Hz),psd", 1e-3, [20, 10]),
        ("f (1/s),psd", 1, [20, 10]),
        ("f (kHz),psd (V^2/kHz)", 1e3, [0.02, 0.01]),
        ("f (cpd),psd (m^2/cpd)", 1 / 86400, [20 * 86400, 10 * 86400]),
        ("omega (rad/s),psd (V^2/Hz)", 0.5 / np.pi, [20, 10]),
        ("omega,psd (V^2/(rad/s))", 0.5 / np.pi, [40 * np.pi, 20 * np.pi]),
        ("omega (rad/s),S (m^2 s/rad)", 0.5 / np.pi, [40 * np.pi, 20 * np.pi]),
    ],
)
def test_units_in_header_are_converted(write_table, header, hertz, expected):
    actual = th.read_psd(write_table(header + "\n1,20\n2,10\n"))
    np.testing.assert_allclose(actual, [[hertz, 2 * hertz], expected], rtol=1e-12)


def test_amplitude_is_not_squared_twice(write_table):
    for unit, expected in ("V/√Hz", [400, 100]), ("dB", [100, 10]):
        path = write_table(f"f,noise ({unit})\n1,20\n2,10\n")
        assert th.read_psd(path, amplitude=True)[1].tolist() == expected
    with pytest.raises(th.InputError, match="use amplitude=False"):
        th.read_psd(write_table("f,noise (V^2/Hz)\n1,20\n2,10\n"), amplitude=True)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("omega (rad/s),psd", "per Hz or per rad/s"),
        ("f (1/day),psd", "per Hz or per 1/day"),
        ("f (mhz),psd", "not a frequency in a known unit"),
        ("period (s),psd", "not a frequency in a known unit"),
        ("f,L (dBc/Hz)", "dBc/Hz.* dB scale"),
        ("f,power (dBm)", "dBm.* dB scale"),
        ("f,psd x 1e46", "multiplied or divided"),
        ("log10(f),psd", "logarithm"),
        ("f,log10 psd", "logarithm"),
    ],
)
def test_unit_that_is_ambiguous_raises_input_error(write_table, header, message):
    with pytest.raises(th.InputError, match=message):
        th.read_psd(write_table(header + "\n1,20\n2,10\n"))


def test_each_hdf5_table_has_its_own_frequencies(tmp_path):
    h1, l1 = [[10, 1], [20, 2], [30, 3]], [[100, 4], [200, 5], [300, 6]]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(H1=h1, L1=l1)
    for channel in "L1", "L1/1":
        np.testing.assert_array_equal(
            th.read_psd(tmp_path / "a.h5", channel=channel), np.array(l1).T
        )
    with pytest.raises(th.InputError, match="'H1', 'L1'"):
        th.read_psd(tmp_path / "a.h5")

    samples = np.random.default_rng(0).random((3, 50))
    with h5py.File(tmp_path / "pesummary.h5", "w") as file:
        file.update({"run/psds/H1": h1, "run/psds/L1": l1, "run/calibration_envelope/H1": l1})
        file["run/posterior_samples"] = np.rec.fromarrays(samples, names="mass,ra,geocent_time")
    for channel in "H1", "run/psds/H1", "run/psds/H1/1":
        actual = th.read_psd(tmp_path / "pesummary.h5", channel=channel)
        np.testing.assert_array_equal(actual, np.array(h1).T)


def test_frequency_array_applies_to_the_rows_of_a_sibling_array(tmp_path):
    np.savez(tmp_path / "a.npz", spectra=[[1, 2, 3], PSD], frequency=FREQUENCIES)
    actual = th.read_psd(tmp_path / "a.npz", channel="spectra/1")
    np.testing.assert_array_equal(actual, [FREQUENCIES, PSD])


def test_gwpy_files_keep_their_units_and_axes(tmp_path):
    from gwpy.frequencyseries import FrequencySeries

    path = tmp_path / "a.h5"
    FrequencySeries([3.0, 2, 1], f0=1, df=1, unit="V/Hz(1/2)", name="noise").write(path)
    np.testing.assert_array_equal(th.read_psd(path), [[1, 2, 3], [9, 4, 1]])
    FrequencySeries([3.0, 2], f0=5, df=2, unit="1/Hz", name="other").write(path, append=True)
    np.testing.assert_array_equal(th.read_psd(path, channel="other"), [[5, 7], [3, 2]])


@pytest.mark.parametrize(
    "text",
    [
        "59.5-61\n119-121\n",
        "# mains\n59.5 – 61 first\n\n119 to 121, at 2 x 60 Hz\n",
        "Notches, 2024\nname,band (mHz)\nfirst,59500-61000\nsecond,119000-121000\n",
        "59,5-61\n119..121\n",
        "59.5 Hz, 61 Hz\n0.119-0.121 kHz\n",
        "band,order\n59.5-61,1\n119-121,2\n",
        "# Harmonics of 0.06 kHz\n59.5-61\n119-121\n",
        "59.5:61\n119 121\n",
        "low (kHz),high\n0.0595,0.061\n0.119,0.121\n",
    ],
)
def test_read_notches_accepts_ranges_and_units(write_table, text):
    np.testing.assert_allclose(th.read_notches(write_table(text)), [(59.5, 61), (119, 121)])
