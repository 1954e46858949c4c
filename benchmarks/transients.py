"""Detection rates of the transient search, in percent, and counts of its false alarms.

python -m benchmarks.transients detection|false-alarms [SAMPLE_COUNT] [SERIES_COUNT]
"""

import math
import sys

import pandas as pd
import scipy.signal
import torch

from torchhyp.spectra.conditioning import ConditioningConfig, condition_rows
from torchhyp.spectra.transients import Transients
from torchhyp.tensors import iter_chunks

from .noises import SAMPLE_RATE, SHAPES, add_gaps

# Frequency and width in Hz at 4096 Hz sampling, and power over the floor's PSD in Hz.
LIGO_LINES = (
    *((36, 0.02, 150), (41, 0.2, 6), (60, 0.05, 150), (120, 0.1, 6), (180, 0.1, 12)),
    *((301, 0.15, 8), (332, 0.02, 300), (502, 0.02, 2e4), (505, 0.05, 9e3), (507, 0.02, 4e4)),
    *((992, 0.02, 2e3), (998, 0.02, 5e3), (1005, 0.1, 800), (1084, 0.02, 200), (1470, 0.02, 1300)),
)


def evaluate_line_psd(f):
    """Return a floor like that of Advanced LIGO's first run, with its strongest lines."""
    hz = (2048 * f).clamp(min=9)
    profiles = (
        power * torch.exp(-0.5 * ((hz - center) / width) ** 2) / (width * math.sqrt(2 * math.pi))
        for center, width, power in LIGO_LINES
    )
    return ((32 / hz) ** 9 + (70 / hz) ** 3 + 1 + (hz / 420) ** 2) * (1 + sum(profiles))


DETECTION_SHAPES = {
    "white": SHAPES["white"],
    "red": SHAPES["red"],
    # At a null of the spectrum, any burst that reaches it would have an unbounded SNR.
    "LISA below its null": lambda f: SHAPES["LISA"](0.75 * f),
    "LIGO with lines": evaluate_line_psd,
}


def search_series(x, **options):
    """Return the transients of ``x[series, time]``, and whether each series is heavy-tailed."""
    parts, flags = [], []
    config = ConditioningConfig(
        fft_length=x.shape[-1], transients="keep", band=(32 / x.shape[-1], 0.5), **options
    )
    for rows in iter_chunks(*x.shape, x.device):
        chunk = condition_rows(x[rows], config)
        transients = chunk.transients.shift_times(chunk.taps.shape[-1] - 1)
        parts.append(transients._replace(row=transients.row + rows.start))
        flags.append(chunk.is_heavy_tailed)
    return Transients.concatenate(parts, x), torch.cat(flags)


def compute_amplitudes(psd, sample_count):
    """Return √PSD for a transform of twice ``sample_count``, so that a series is not periodic."""
    f = torch.fft.rfftfreq(2 * sample_count, 1 / SAMPLE_RATE, dtype=torch.float64)
    return psd(f.clamp(min=f[1])).sqrt()


def simulate_series(amplitudes, series_count, generator):
    sample_count = len(amplitudes) - 1
    white = torch.randn(series_count, sample_count + 1, dtype=torch.cfloat, generator=generator)
    return torch.fft.irfft(white * amplitudes, norm="ortho")[:, :sample_count]


def simulate_bursts(amplitudes, cycles, quality, position, generator):
    """Return sine-Gaussians of unit matched-filter SNR, and their centers and durations τ.

    ``cycles`` is the frequency in cycles per series. ``position`` from 0 to 1 moves the center
    from 2τ after the first 16 samples to 2τ before the end.
    """
    sample_count = len(amplitudes) - 1
    frequency = cycles[:, None] / sample_count
    duration = quality[:, None] / (math.sqrt(2) * math.pi * frequency)
    center = 16 + 2 * duration + position[:, None] * (sample_count - 17 - 4 * duration)
    time = torch.arange(-sample_count // 2, 3 * sample_count // 2) - center
    phase = torch.rand(len(cycles), 1, generator=generator) + frequency * time
    envelope = (time / duration).square().clamp(max=60).neg().exp()
    bursts = envelope * torch.cos(2 * math.pi * phase)
    # The SNR counts the frequencies from 8 cycles per series, or a quarter of the burst's, upward.
    spectrum = torch.fft.rfft(bursts, norm="ortho") / amplitudes
    spectrum *= torch.arange(sample_count + 1) > (cycles[:, None] / 2).clamp(min=16)
    snr = math.sqrt(2) * torch.view_as_real(spectrum).flatten(1).norm(dim=-1, keepdim=True)
    return bursts[:, sample_count // 2 :][:, :sample_count] / snr, center[:, 0], duration[:, 0]


def measure_detection(psd, sample_count, series_count, generator, snr=9.0):
    """Return a table of random bursts, uniform in log frequency and log Q, with `is_detected`."""
    amplitudes, tables = compute_amplitudes(psd, sample_count), []
    for rows in iter_chunks(series_count, sample_count, amplitudes.device):
        uniform = torch.rand(3, rows.stop - rows.start, generator=generator, dtype=torch.float64)
        cycles, quality = 30 * (0.45 * sample_count / 30) ** uniform[0], 2 * 15 ** uniform[1]
        position = (1.25 * uniform[2] - 0.125).clamp(0, 1)  # a tenth at each end
        bursts, center, duration = simulate_bursts(amplitudes, cycles, quality, position, generator)
        events, _ = search_series(
            simulate_series(amplitudes, len(bursts), generator) + snr * bursts
        )
        tolerance = 2 * duration[events.row]
        is_match = (events.start < center[events.row] + tolerance) & (
            events.end > center[events.row] - tolerance
        )
        reported_snr = torch.zeros_like(cycles).index_put_(
            (events.row[is_match],), events.snr[is_match]
        )
        columns = {"cycles": cycles, "quality": quality, "position": position, "snr": reported_snr}
        tables.append(pd.DataFrame(columns | {"is_detected": reported_snr > 0}))
    return pd.concat(tables, ignore_index=True)


def format_rate(is_counted):
    rate = is_counted.mean()
    return f"{100 * rate:.0f} ± {100 * math.sqrt(rate * (1 - rate) / len(is_counted)):.0f}"


def run_detection_study(generator, sample_count=8192, series_count=1000):
    for name, psd in DETECTION_SHAPES.items():
        table = measure_detection(psd, sample_count, series_count, generator)
        subsets = {
            "all": table,
            "Q < 8": table.query("quality < 8"),
            "Q > 8": table.query("quality >= 8"),
            "under 120 cycles": table.query("cycles < 120"),
            "over 120 cycles": table.query("cycles >= 120"),
            "at an end": table.query("position in (0, 1)"),
        }
        rates = {key: format_rate(subset["is_detected"]) for key, subset in subsets.items()}
        yield name, rates | {"median snr": f"{table.query('is_detected')['snr'].median():.1f}"}


def build_clean_cases(sample_count, generator):
    """Return functions of a series count that simulate Gaussian noise without transients."""
    time = torch.arange(sample_count, dtype=torch.float64)

    def create_simulator(psd):
        amplitudes = compute_amplitudes(psd, sample_count)
        return lambda count: simulate_series(amplitudes, count, generator)

    def draw_white(count, length=sample_count):
        return torch.randn(count, length, generator=generator).double()

    def draw_filtered(count, *design):
        sections = scipy.signal.butter(*design, output="sos")
        filtered = scipy.signal.sosfilt(sections, draw_white(count, sample_count + 4096))
        return torch.from_numpy(filtered[:, 4096:])

    def draw_line(count, frequency):
        return torch.sin(frequency * time + 7 * torch.rand(count, 1, generator=generator))

    cases = {name: create_simulator(psd) for name, psd in (SHAPES | DETECTION_SHAPES).items()}
    modulation = (1 + 0.8 * torch.cos(4 * math.pi * time / sample_count)).sqrt()
    step = 1 + ((time / sample_count - 0.67).abs() < 0.06)
    return cases | {
        "low-pass": lambda n: draw_filtered(n, 8, 0.01),
        "low-pass, float32": lambda n: draw_filtered(n, 8, 0.1).float().double(),
        "band-pass": lambda n: draw_filtered(n, 4, [0.1, 0.3], "bandpass"),
        "loud line": lambda n: draw_white(n) + 1e6 * draw_line(n, 0.7),
        "beating lines": lambda n: (
            draw_white(n) + 1e3 * (draw_line(n, 0.1) + draw_line(n, 0.1 + 20 / sample_count))
        ),
        "LISA, 30 gaps": lambda n: add_gaps(cases["LISA"](n), 30, 0.05, generator),
        "lines, 30 gaps": lambda n: add_gaps(cases["LIGO with lines"](n), 30, 0.05, generator),
        "red, a gap every 90": lambda n: cases["red"](n).where(time % 90 < 89, math.nan),
        "power modulated by 80%": lambda n: draw_white(n) * modulation,
        "power 4x for an eighth": lambda n: draw_white(n) * step,
        "one band modulated": lambda n: draw_white(n) + 3 * modulation * draw_filtered(n, 4, 0.1),
    }


def run_false_alarm_study(generator, sample_count=8192, series_count=1000):
    """Yield the number of series in each case that have a transient, or are called heavy-tailed."""
    for name, simulate in build_clean_cases(sample_count, generator).items():
        transient_count = heavy_tailed_count = 0
        for rows in iter_chunks(series_count, sample_count, torch.device("cpu")):
            events, is_heavy_tailed = search_series(simulate(rows.stop - rows.start))
            transient_count += len(events.row.unique())
            heavy_tailed_count += int(is_heavy_tailed.sum())
        yield name, {"with a transient": transient_count, "heavy-tailed": heavy_tailed_count}


STUDIES = {"detection": run_detection_study, "false-alarms": run_false_alarm_study}

if __name__ == "__main__":
    rows = dict(STUDIES[sys.argv[1]](torch.Generator().manual_seed(0), *map(int, sys.argv[2:])))
    print(pd.DataFrame(rows).T.to_string())
