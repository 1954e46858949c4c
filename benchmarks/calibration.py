"""False alarms, coverage and power of `characterize` under its default settings.

python -m benchmarks.calibration STUDY [SAMPLE_COUNT] [SERIES_COUNT]

STUDY is one of shapes, power, gaps, segments, lines and samples.
"""

import sys

import numpy as np
import pandas as pd
import torch
import xarray as xr

import torchhyp as th

from . import noises
from .noises import LINE_FLOOR, LINES, SAMPLE_RATE, SHAPES, simulate_noise


def compute_rates(table, psd=None, sample_count=None):
    """Return percentages of the resolved bins of `table[series, bin]`, and counts per series."""
    resolved = table["verdict"] != "unresolved"
    alarm, time_alarm = ((table[p] < 0.05).where(resolved) for p in ("p_value", "p_time"))
    mostly_resolved = resolved.mean("series") > 0.5
    rates = {
        "p < 0.05": 100 * alarm.mean(),
        "worst bin": 100 * alarm.mean("series").where(mostly_resolved).max(),
        "p_time < 0.05": 100 * time_alarm.mean(),
        "any flag": 100 * (resolved & (table["verdict"] != "gaussian")).any("bin").mean(),
        "unresolved": (~resolved).sum("bin").mean(),
        "max unresolved": (~resolved).sum("bin").max(),
    }
    if psd:
        true_psd = compute_bin_psd(table, psd, sample_count)
        covered = (table["psd_low"] < true_psd) & (table["psd_high"] > true_psd)
        rates["coverage"] = 100 * covered.where(resolved).mean()
    return {name: float(value) for name, value in rates.items()}


def compute_bin_psd(table, psd, sample_count):
    """Return the geometric mean of the function `psd` in each bin."""
    f = torch.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE, dtype=torch.float64)[:-1]
    edges = zip(table["f_low"][0].values, table["f_high"][0].values, strict=True)
    return np.exp([psd(f[(f >= low) & (f < high)]).log().mean() for low, high in edges])


def measure_calibration(x, psd):
    report = th.characterize(x, SAMPLE_RATE)
    table, sample_p_value = report.table, report.sample_statistics["p_value"].to_numpy()
    is_flagged = ~table["verdict"].isin(["gaussian", "unresolved"])
    is_flagged = (is_flagged | (table["floor_verdict"] == "non-gaussian")).any("bin").values
    return compute_rates(table, psd, x.shape[-1]) | {
        "any flag": 100
        * np.mean(is_flagged | (sample_p_value < report.settings["sample_threshold"])),
        "samples p < 0.05": 100 * np.mean(sample_p_value < 0.05),
        "transient": 100 * report.transients["series"].nunique() / len(x),
        "line": 100 * report.lines["series"].nunique() / len(x),
    }


def measure_floor(x):
    """Return percentages over the bins that hold one of `LINES`, on the floor `LINE_FLOOR`."""
    report = th.characterize(x, SAMPLE_RATE)
    frequencies = np.array([frequency for frequency, _, _ in LINES])
    table = report.table.isel(
        bin=np.unique(np.searchsorted(report.table["f_high"][0], frequencies))
    )
    floor = compute_bin_psd(table, LINE_FLOOR, x.shape[-1])
    distance = np.abs(report.lines["frequency"].to_numpy()[:, None] - frequencies)
    is_near = pd.DataFrame(distance < 3e-4).groupby(report.lines["series"]).any()
    rates = {
        "line bins": table.sizes["bin"],
        "floor p < 0.05": 100 * (table["floor_p_value"] < 0.05).mean(),
        "coverage": 100 * ((table["psd_low"] < floor) & (table["psd_high"] > floor)).mean(),
        "bias": 100 * abs((table["psd"] / floor).mean("series") - 1).max(),
        "lines found": 100 * is_near.to_numpy().sum() / (len(x) * len(LINES)),
        "non-stationary": 100 * table["verdict"].isin(["non-stationary", "both"]).any("bin").mean(),
    }
    return {name: float(value) for name, value in rates.items()}


def run_lines_study(generator, sample_count=32768, series_count=300):
    """Yield the floor's rates under lines, and its power against scatter in the widest bins."""
    x = simulate_noise(LINE_FLOOR, sample_count, series_count, generator)
    yield "Gaussian", measure_floor(noises.add_lines(x, LINE_FLOOR, generator))
    for excess in (0.1, 0.3):
        scattered = noises.add_variance_scatter(x[:100], excess, generator)
        table = th.characterize(
            noises.add_lines(scattered, LINE_FLOOR, generator), SAMPLE_RATE
        ).table
        wide = table.isel(bin=(table["n"][0] > 2000).values)
        yield (
            f"{excess:.0%} scatter",
            {
                "floor p < 0.05": 100 * float((wide["floor_p_value"] < 0.05).mean()),
                "floor flagged": 100 * float((wide["floor_verdict"] == "non-gaussian").mean()),
            },
        )


def run_samples_study(generator, sample_count=4096, series_count=200):
    """Yield how often the samples' test objects to independent samples of each distribution."""
    rng, shape = np.random.default_rng(generator.initial_seed()), (series_count, sample_count)
    cases = {
        "Gaussian": rng.normal(size=shape),
        "Student-t, 30 degrees": rng.standard_t(30, shape),
        "Student-t, 15 degrees": rng.standard_t(15, shape),
        "Poisson, mean 30": rng.poisson(30, shape),
        "sum of 4 uniform": rng.uniform(size=(4, *shape)).sum(0),
        "uniform": rng.uniform(size=shape),
        "Laplace": rng.laplace(size=shape),
    }
    for name, x in cases.items():
        p_value = th.characterize(x, 1, bins=1).sample_statistics["p_value"]
        yield name, {f"p < {level}": 100 * (p_value < level).mean() for level in (0.05, 0.001)}


def run_shapes_study(generator, sample_count=8192, series_count=1000):
    for name, psd in SHAPES.items():
        yield (
            name,
            measure_calibration(simulate_noise(psd, sample_count, series_count, generator), psd),
        )


def run_gaps_study(generator, sample_count=65536, series_count=100):
    for name in ("LISA", "LISA, red with a knee"):
        x, psd = simulate_noise(SHAPES[name], sample_count, series_count, generator), SHAPES[name]
        for gap_count, fraction in ((5, 0.05), (30, 0.05), (30, 0.01), (3, 0.5)):
            yield (
                f"{name}: {gap_count} gaps, {fraction:.0%}",
                measure_calibration(noises.add_gaps(x, gap_count, fraction, generator), psd),
            )
        for snr in (20, 1000):
            yield (
                f"{name}: glitch of SNR {snr}",
                measure_calibration(noises.add_glitch(x, psd, snr, generator), psd),
            )


def run_segments_study(generator, sample_count=4096, series_count=20):
    """Use 202 segments of `sample_count` each. The noise is modulated, so `p_time` must be low."""
    series = [
        noises.simulate_modulated_noise(202 * sample_count, generator) for _ in range(series_count)
    ]
    for mode in ("pooled", "joint"):
        settings = {"segment_duration": sample_count / SAMPLE_RATE, "segments": mode}
        tables = [th.characterize(x, SAMPLE_RATE, **settings).table for x in series]
        yield mode, compute_rates(xr.concat(tables, "series"))


def run_power_study(generator, sample_count=8192, series_count=500):
    """Yield detection rates at p < 0.01 in 1024 frequencies, with and without the true PSD."""
    psd, edges = lambda f: 1 + 1 / f, [0.5, 0.5 + 1024 * SAMPLE_RATE / sample_count]
    x = simulate_noise(psd, sample_count, series_count, generator)
    cases = {
        f"line, {n} times the noise": noises.add_line(x, psd, 0.51, n, generator) for n in (20, 50)
    }
    cases |= {
        f"{e:.0%} scatter in variance": noises.add_variance_scatter(x, e, generator)
        for e in (0.1, 0.3)
    }
    for name, data in cases.items():
        tables = (th.characterize(data, SAMPLE_RATE, bins=edges, psd=p).table for p in (None, psd))
        detection_rates = (100 * float((table["p_value"] < 0.01).mean()) for table in tables)
        yield name, dict(zip(("default", "known PSD"), detection_rates, strict=True))


STUDIES = {
    "shapes": run_shapes_study,
    "power": run_power_study,
    "gaps": run_gaps_study,
    "segments": run_segments_study,
    "lines": run_lines_study,
    "samples": run_samples_study,
}

if __name__ == "__main__":
    rows = dict(STUDIES[sys.argv[1]](torch.Generator().manual_seed(0), *map(int, sys.argv[2:])))
    print(pd.DataFrame(rows).T.round(1).to_string())
