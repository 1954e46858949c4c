"""Every text dialect gives the same series as the clean file, or an error that names the cause."""

import bz2
import gzip
import warnings

import numpy as np
import pandas as pd
import pytest
from compression import zstd
from hypothesis import given
from hypothesis import strategies as st

import torchhyp as th

VALUES = np.random.default_rng(0).normal(size=40).round(6) * 1000
TIMES = np.arange(40) * 0.25


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    def read_text(text, **options):
        path = tmp_path_factory.getbasetemp() / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return th.read(path, **options)

    return read_text


def format_rows(pattern="{t},{x}", times=TIMES, values=VALUES):
    pairs = enumerate(zip(times, values, strict=True))
    return "".join(pattern.format(i=i, t=t, x=x) + "\n" for i, (t, x) in pairs)


def insert_line(line, text, index=20):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:index], line + "\n", *lines[index:]])


CLEAN = "time,value\n" + format_rows()
VARIANTS = {
    "no header": format_rows(),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Latin-1": ("time (µs),value\n" + format_rows(times=TIMES * 1e6)).encode("latin-1"),
    "zstd": zstd.compress(CLEAN.encode()),
    "upper case": CLEAN.upper(),
    "T for time": "T,X\n" + format_rows(),
    "time in another language": "Zeit;Wert\n" + format_rows("{t};{x}"),
    "time last": "value,time\n" + format_rows("{x},{t}"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "quoted decimal commas": format_rows('"{t}","{x}"').replace(".", ","),
    "comma and tab": format_rows("{t},\t{x}"),
    "aligned": "Time (s)   Value (V)\n" + format_rows("{t:8} {x:22}"),
    "commented header": "# made on 2024-01-01\n# time value\n" + format_rows("{t} {x}"),
    "MATLAB comments": "% run 5\n" + insert_line("% paused, 3 min", format_rows("{t} {x}")),
    "comment after a row": format_rows("{t} {x}  # fine, really"),
    "settings above": "Rate,4\nGain,2\n2024-01-01,17\n\n" + CLEAN,
    "padded title": "My run,\n,\n" + CLEAN + ",\n,\n",
    "spreadsheet hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "footer": CLEAN + "\nTotal,17\nEnd of data\n",
    "repeated header": insert_line("time,value", CLEAN),
    "trailing separator": "time,value\n" + format_rows("{t},{x},"),
    "pandas index": ",time,value\n" + format_rows("{i},{t},{x}"),
    "numbered value column": "time,0\n" + format_rows(),
    "R row names": '"time" "value"\n' + format_rows('"{i}" {t} {x}'),
    "R row names, commas": '"time","value"\n' + format_rows('"{i}",{t},{x}'),
    "pandas default names": "0,1\n" + format_rows(),
    "pandas default names and index": ",0,1\n" + format_rows("{i},{t},{x}"),
    "setting for a header": "Interval (ms),250\n" + format_rows(),
    "unit in words": "time in ms value\n" + format_rows("{t} {x}", times=TIMES * 1000),
    "durations": "t,x\n" + format_rows(times=pd.to_timedelta(TIMES, "s")),
    "date beside seconds": "date,time,x\n" + format_rows("2024-01-01,{t},{x}"),
    "tight comment": format_rows("{t},{x}#ok"),
    "text and empty columns": "time,value,site,notes\n" + format_rows('{t},{x},"Pier 3, north",'),
    "milliseconds": "time_ms,value\n" + format_rows(times=TIMES * 1000),
    "unit in brackets": "Time [µs],value\n" + format_rows(times=TIMES * 1e6),
    "row of units": "time,value\nms,V\n" + format_rows(times=TIMES * 1000),
    "Unix milliseconds": "timestamp,value\n"
    + format_rows(times=(TIMES * 1e3 + 1.7e12).astype(int)),
    "row of units with dashes": "name,time,value\n-,-,-\n" + format_rows("a,{t},{x}"),
    "line break in a title": '"time\r\n(ms)",value\n' + format_rows(times=TIMES * 1000),
    "line break in the first row": 'note,time (ms),value\n"a\nb"'
    + format_rows(",{t},{x}", times=TIMES * 1000),
    "total beside names": "name,time,value\n" + format_rows("a,{t},{x}") + "Total,195,17\n",
    "newest first": "time,value\n" + format_rows(times=TIMES[::-1], values=VALUES[::-1]),
    "typeset minus": CLEAN.replace("-", "−"),
    "Fortran exponents": format_rows("{t:.17E} {x:.17E}").replace("E", "D"),
    "thousands": "time;value\n" + format_rows("{t};{x:_}").replace(".", ",").replace("_", "."),
    "Latin-1 header": ("time,T (°C)\n" + format_rows()).encode("latin-1"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_matches_clean_series(read_text, name):
    series = read_text(VARIANTS[name])
    assert series.sample_rate == 4
    np.testing.assert_array_equal(series.values, VALUES)


@given(
    values=st.lists(st.floats(allow_infinity=False, allow_nan=False), min_size=8, max_size=30),
    dialect=st.sampled_from([(",", "."), (", ", "."), *((s, d) for s in ";\t |" for d in ".,")]),
    line_end=st.sampled_from(["\n", "\r\n", "\n\n"]),
    bom=st.sampled_from(["", "\ufeff"]),
    preamble=st.sampled_from(["", "Run 7 of the oscillator", "# a, b; c"]),
    header=st.sampled_from([None, ("time", "x"), ("TIME", "X")]),
)
def test_any_dialect_is_read_exactly(read_text, values, dialect, line_end, bom, preamble, header):
    separator, decimal = dialect
    cells = [(f"{i / 8}", f"{x!r}") for i, x in enumerate(values)]
    lines = [separator.join(row).replace(".", decimal) for row in [header, *cells] if row]
    series = read_text(bom + line_end.join([preamble, *lines]))
    assert (series.sample_rate, series.start_time) == (8, 0)
    np.testing.assert_array_equal(series.values, values)


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S+00:00",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y %H:%M",
        "%d-%b-%Y %H:%M:%S",
        "%Y%m%d%H%M",
        "%Y-%m-%d,%H:%M:%S",
    ],
)
@pytest.mark.parametrize("separator", [",", " "])
def test_date_formats_are_parsed(read_text, date_format, separator):
    dates = pd.date_range("2024-03-05", periods=40, freq="3h")
    header = "date,time,value\n" if "," in date_format else "date,value\n"
    series = read_text(
        (header + format_rows(times=dates.strftime(date_format))).replace(",", separator)
    )
    assert (series.sample_rate, series.start_time) == (1 / 10800, 1709596800)
    np.testing.assert_array_equal(series.values, VALUES)


def test_daylight_saving_change_creates_no_gap(read_text):
    dates = pd.date_range("2024-03-30 12:00", periods=40, freq="h", tz="Europe/Paris")
    np.testing.assert_array_equal(read_text(format_rows(times=dates)).values, VALUES)


def test_times_of_day_wrap_at_midnight(read_text):
    clock = pd.date_range("2024-01-01 23:59:55", periods=40, freq="250ms").strftime("%H:%M:%S.%f")
    series = read_text(format_rows(times=clock))
    assert (series.sample_rate, series.values.shape) == (4, (40,))


def test_ambiguous_date_gives_zero_start_time(read_text):
    series = read_text(format_rows(times=[f"01/02/2024 10:{minute:02}" for minute in range(40)]))
    assert (series.sample_rate, series.start_time) == (1 / 60, 0)


@pytest.mark.parametrize("cell", ["", " ", "nan", "NaN", "NA", "#N/A", "null", "-"])
def test_a_missing_cell_or_row_is_a_gap(read_text, cell):
    series = read_text(f"t,x\n0,1\n1,{cell}\n2,3\n3,4\n6,7\n,8\n8,9\n9,10\n")
    np.testing.assert_array_equal(series.values, [1, np.nan, 3, 4, *[np.nan] * 2, 7, np.nan, 9, 10])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('x\n1.5\n""\n#N/A\n2.5\n', [1.5, np.nan, np.nan, 2.5]),
        ("nan\nnan\n1.5\n2.5\n\n", [np.nan, np.nan, 1.5, 2.5]),
        ("1,5\n-0,25\n2,05\n3\n", [1.5, -0.25, 2.05, 3]),
        ('x\n""\n1.5\n2.5\n""\n', [np.nan, 1.5, 2.5, np.nan]),
        ('Report\n""\nx\n1.5\n2.5\n', [1.5, 2.5]),
        ("4096 Hz data\n" + "1.5\n" * 200, [1.5] * 200),
        ("0\n1.5\n2.5\n", [1.5, 2.5]),
        ("0\n1\n2\n", [0, 1, 2]),
        ("strain\n-\n1.5\n-\n2.5\n", [1.5, np.nan, 2.5]),
        ("Wert\n21,5\n21,7\n20,9\n", [21.5, 21.7, 20.9]),
    ],
)
def test_one_column(read_text, text, expected):
    np.testing.assert_array_equal(read_text(text, dt=1).values, expected)


def test_empty_line_in_single_column_warns(read_text):
    with pytest.warns(UserWarning, match="write NaN"):
        assert read_text("1.5\n\n2.5\n", dt=1).values.tolist() == [1.5, 2.5]


def test_gwosc_sample_rate_is_read_from_comment(read_text):
    head = (
        "# Strain\n# This file has 4096 samples per second\n# starting GPS 1126259447 duration 1\n"
    )
    series = read_text(head + format_rows("{x}"))
    assert (series.sample_rate, series.start_time) == (4096, 1126259447)
    assert series.valid_band == (10, 1700)


def test_channels_by_name_number_or_list(read_text):
    text = "t,A (m),E (m),T (m)\n" + format_rows("{t},{x},1,{x}")
    for channel in ("A", "a", "A (m)", "1", 1, "T"):
        np.testing.assert_array_equal(read_text(text, channel=channel).values, VALUES)
    both = read_text(text, channel=["E", "A"])
    assert (both.channels, both.unit, both.values.shape) == (("E", "A"), "m", (2, 40))


def test_drifting_first_channel_is_not_a_time_column(read_text):
    drift = np.abs(VALUES).cumsum()
    series = read_text("phase,power\n" + format_rows(times=drift), channel="phase", dt=1)
    np.testing.assert_array_equal(series.values, drift)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (format_rows("{x}"), {}, "no sample rate: give dt= or sample_rate="),
        (format_rows("{i},{x}"), {}, "other than seconds: give dt="),
        ("date,x\n" + format_rows(times=TIMES + 45000), {}, "other than seconds: give dt="),
        (CLEAN, {"dt": 0.5}, "dt=0.5 contradicts the time column"),
        (
            "t,a,b\n" + format_rows("{t},{x},{x}"),
            {},
            "2 channels: choose with channel= from 'a', 'b'",
        ),
        (CLEAN, {"channel": "y"}, "no channel 'y'.* channel= from 'value'"),
        (insert_line("4.6,oops", CLEAN), {}, "'oops' in row 20"),
        (insert_line("about 0,1", CLEAN, index=1), {}, "'about 0' in row 1"),
        ("t,a,b\n" + insert_line("10,oops,1", format_rows("{t},{x},2"), 40), {}, "from 'a', 'b'"),
        (insert_line("4.6,1,2", "t,x\n" + format_rows() * 9), {}, "line 21 has 3 cells"),
        ("t\tx\n0.5\t1,234\n1.5\t567\n2.5\t2,345\n", {}, "decimals or thousands"),
        ("2024-01-01,1\n2024-01-02,2\n2024-13-45,3\n", {}, "'2024-13-45' in row 3"),
        ("2024-01-01 00:00:00,1\n2024-01-01 25:00:00,2\n2024-01-02 00:00:00,3\n", {}, "in row 2"),
        ("Frequency (Hz),ASD\n" + format_rows(), {}, "frequency series"),
        ("time,value\n" + format_rows("{t},"), {}, "'value' has no values"),
        (CLEAN.replace(".", ","), {}, "commas also mark decimals"),
        (",".join(map(str, VALUES)), {"dt": 1}, "a row for each sample"),
        ("x\n#DIV/0!\n1.5\n2.5\n", {"dt": 1}, "'#DIV/0!' in row 1"),
        ("x\n1.5\n2.5\n3.5-\n", {"dt": 1}, "'3.5-' in row 3"),
        ("t,x\n0,1\n1,(2)\n2,(3)\n3,(4)\n", {}, r"such as '\(2\)'"),
        ("time (s x 1000),x\n" + format_rows(), {}, "other than seconds: give dt="),
        ("time,value\n", {}, "no table of numbers"),
        (gzip.compress(CLEAN.encode())[:-30], {}, "truncated"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_error_names_its_cause(read_text, text, options, message):
    with pytest.raises(th.InputError, match=message):
        read_text(text, **options)


@given(st.lists(st.sampled_from([*'01,;.\t "#-:e\n\n', "nan", "t", "2024-01-02", "0.5,1\n"])))
def test_random_text_is_read_or_gives_one_line_error(read_text, tokens):
    try:
        outcome = repr(read_text("".join(tokens), dt=1).channels)
    except (th.InputError, UserWarning) as error:
        outcome = str(error)
    assert "\n" not in outcome


def test_text_above_size_limit_raises_input_error(read_text, monkeypatch):
    monkeypatch.setattr("torchhyp.io.formats.text.content.MAX_TEXT_BYTES", 1024)
    assert read_text(gzip.compress(CLEAN.encode())).values.shape == (40,)
    for content in CLEAN * 9, gzip.compress(CLEAN.encode() * 9):
        with pytest.raises(th.InputError, match=r"save the series as \.npy or HDF5"):
            read_text(content)


def test_real_series(real_data):
    assert th.read(real_data / "series/PASC.dat.gz", dt=1).values.shape == (86400,)
    assert th.read(real_data / "series/ocxo_frequency.txt", dt=1).values[0] == 10000000.1268566996
    assert np.isnan(th.read(real_data / "series/y_gap.dat", dt=1).values).sum() == 200


def test_a_point_before_an_exponent_is_never_a_thousands_mark(read_text):
    text = "".join(f"{number},5;7.755e-23\n" for number in range(40))
    assert read_text("time;value\n" + text).values.tolist() == [7.755e-23] * 40


@pytest.fixture(scope="module")
def long_table():
    """Large enough for pandas to parse it on several threads."""
    values = np.random.default_rng(0).normal(size=400_000)
    values[:300_000] = np.rint(values[:300_000] * 1e15)  # so that its parts differ in type
    lines = [f"{i / 8},{x:.17g}\n" for i, x in enumerate(values.tolist())]
    return ["Run 7\n", "time,value\n", *lines], values


def test_long_file_is_read_exactly(read_text, long_table):
    lines, values = long_table
    series = read_text("".join(lines))
    assert series.sample_rate == 8
    np.testing.assert_array_equal(series.values, values)


@pytest.mark.parametrize(
    ("line", "message"),
    [("43750,1,2\n", "line 350003 has 3 cells"), ("43750,oops\n", "'oops' in row 350001")],
)
def test_error_in_long_file_names_its_row(read_text, long_table, line, message):
    lines, _ = long_table
    with pytest.raises(th.InputError, match=message):
        read_text("".join([*lines[:350_002], line, *lines[350_003:]]))


@pytest.mark.parametrize(
    "preamble", ['A 3" disk\n', '"Open\n', "one\rtwo\n", "\ufeff\n\n", "a\r\n\r\n"]
)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_preamble_is_skipped_in_plain_and_compressed_files(read_text, preamble, compress):
    np.testing.assert_array_equal(read_text(compress((preamble + CLEAN).encode())).values, VALUES)


def test_spectrum_without_header_warns(read_text):
    spectrum = format_rows(times=TIMES + 0.25, values=1e-46 * (TIMES + 0.25) ** -2)
    with pytest.warns(UserWarning, match=r"spectrum as psd=.* dt=0\.25"):
        assert read_text(spectrum).sample_rate == 4
    with warnings.catch_warnings(action="error"):
        read_text(spectrum, dt=0.25)
        read_text("time,flow\n" + spectrum)
        read_text(format_rows(values=VALUES + 1e4))


def test_file_with_only_dates_raises_input_error(read_text):
    with pytest.raises(th.InputError, match="no series of numbers"):
        read_text(format_rows("{t}", times=pd.date_range("2024-03-05", periods=40, freq="3h")))


def test_latin_1_label_and_unit_are_decoded(read_text):
    series = read_text("time,Température (°C)\n0,5\n0.5,7\n1,6".encode("latin-1"))
    assert (series.channels, series.unit) == (("Température",), "°C")


@pytest.mark.parametrize(
    ("header", "rate", "start"),
    [
        ("Time (1e-3 s),v", 500, 0),
        ("Time (×10⁻³ s),v", 500, 0),
        ("Time [10^-3 s],v", 500, 0),
        ("Time (100ms),v", 5, 0),
        ("Time (1/256 s),v", 128, 0),
        ("t / 0.5 s,v", 1, 0),
        ("Time (ps),v", 5e11, 0),
        ("Time (24 h),v", 1 / 172800, 0),
        ("time (minutes since 2024-01-01 06:00:00 0:00),v", 1 / 120, 1704088800),
        ("time,v\nseconds since 2024-01-01T00:00:00Z,V", 0.5, 1704067200),
        ("# %ECSV 1.0\n# - {name: time, unit: ms, datatype: int64}\ntime,v", 500, 0),
    ],
)
def test_time_unit_in_header_is_converted(read_text, header, rate, start):
    series = read_text(header + "\n0,5\n2,7\n4,6\n6,4")
    assert (series.sample_rate, series.start_time) == (pytest.approx(rate, rel=1e-12), start)


@pytest.mark.parametrize("padding_row_count", [0, 300])
def test_oscilloscope_settings_beside_the_rows_are_skipped(read_text, padding_row_count):
    text = (
        "Record Length,5,,0.000,0.12\nSample Interval,0.001,,0.001,0.31\nSource,CH1,,0.002,-0.20\n"
        ",,,0.003,0.05\n,,,0.004,-0.11\n"
    ) + "".join(f",,,{(5 + row) / 1000},0\n" for row in range(padding_row_count))
    series = read_text(text)
    assert series.values.tolist() == [0.12, 0.31, -0.2, 0.05, -0.11] + [0] * padding_row_count
    assert series.sample_rate == 1000
    text = text.replace("Source,CH1", "Horizontal Units,ms")
    series = read_text(text.replace(",,,0.003", "Vertical Units,V,,0.003"))
    assert (series.sample_rate, series.unit) == (1e6, "V")
