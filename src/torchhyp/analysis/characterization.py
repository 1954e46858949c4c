"""`characterize`: the main job."""

import dataclasses
import hashlib
import math
import numbers
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np

from ..errors import InputError
from ..inference.fitting import Method, fit, resolve_method
from ..models.binned import Binned
from ..models.noise.families import create_family
from ..models.noise.priors import Priors
from ..models.spline.model import KnotsLike, Spline
from ..psd import CsdLike, PsdLike
from ..rng import resolve_seed
from ..spectra.bins import BinsLike, validate_edges
from ..spectra.config import TransientMode, WhiteningConfig
from ..spectra.pipeline import WhiteningPipeline
from ..spectra.segmentation import compute_segment_length
from ..spectra.series_batch import SeriesBatch
from ..spectra.whitened_power import WhitenedPower
from ..tensors import Device, as_numpy, iter_chunks
from ..version import __version__
from . import curves
from .bin_statistics import collect_bin_statistics
from .detection_tables import build_report_lines, build_transient_table
from .estimates import estimate_bins
from .notes import iter_notes
from .overview import build_overview
from .report import Report
from .sample_statistics import SAMPLE_THRESHOLD, build_sample_table
from .significance import WhiteningError
from .table import build_table


def characterize(
    x: Any,
    sample_rate: float | None = None,
    *,
    psd: PsdLike | None = None,
    csd: CsdLike | None = None,
    band: tuple[float, float] | None = None,
    exclude: Sequence[tuple[float, float]] = (),
    bins: BinsLike = 20,
    segment_duration: float | None = None,
    segments: str = "pooled",
    segment_baseline: str | None = None,
    channels: str = "apart",
    transients: TransientMode = "cut",
    transient_snr: float | None = None,
    taper: bool = True,
    likelihood: str = "hyperbolic",
    priors: Priors | None = None,
    knots: KnotsLike | Literal["auto"] | None = None,
    xi_knots: KnotsLike = 1,
    method: Method = "auto",
    draws: int = 1000,
    seed: int | None = None,
    device: Device = None,
) -> Report:
    """Estimate a series' spectrum, and find the frequencies at which it is not Gaussian.

    `whiten` explains the arguments that describe the data and how to whiten them. A series of a
    batch that cannot be analysed is ``unresolved`` throughout, and does not affect the others.

    Args:
        x: Evenly spaced samples ``[..., time]``, with NaN in gaps.
        sample_rate: In Hz.
        bins: A count of bins even in ln f, of which the small ones merge; or edges in Hz.
        likelihood, priors: See `Binned`.
        knots, xi_knots: Fit a `Spline` too, to the excess over the reference or, with none, to
            the PSD itself. It becomes the report's posterior and is drawn in the figure. The
            table stays a fit to each bin, of what the spline leaves if there is a reference.
        method: How to find the posterior; see `fit`.
        draws: Posterior draws to keep.
        seed: Fixes the draws.

    Example:
        >>> time = np.arange(16384) / 256
        >>> x = np.random.default_rng(0).normal(size=16384) + 0.3 * np.sin(2 * np.pi * 50 * time)
        >>> table = characterize(x, 256, bins=[10, 40, 60, 128]).table
        >>> table["verdict"].values.tolist(), table["reason"][1].item()
        (['gaussian', 'non-gaussian', 'gaussian'], 'line at 50 Hz')
    """
    config = WhiteningConfig.from_arguments(locals())
    resolve_method(method), create_family(likelihood, 2)  # to fail before the work, not after
    if knots is None and not (isinstance(xi_knots, int) and xi_knots == 1):
        message = "xi_knots= belongs to a spline: give knots= too, such as 'auto'"
        raise InputError(message, parameters=("xi_knots", "knots"))
    seed = resolve_seed(seed)
    if not isinstance(bins, numbers.Integral):
        bins = validate_edges(bins)
        if band is None:  # the edges may reach below the default band
            config = dataclasses.replace(config, band=(max(0.0, float(bins[0])), math.inf))
    batch = SeriesBatch.from_input(x, sample_rate, device)
    with ThreadPoolExecutor(1) as executor:  # hashing releases the GIL, so it overlaps the work
        input_description = executor.submit(_describe_input, batch)
        pipeline = WhiteningPipeline(batch, config, detects_lines=True)
        statistics = collect_bin_statistics(pipeline, bins)
    axes = _label_batch_axes(batch, config, statistics.power)
    spectrum = build_overview(statistics, axes)

    model: Binned | Spline
    if knots is None:
        model = Binned(statistics.summary, likelihood=likelihood, priors=priors)
        posterior = bin_posterior = fit(model, method, draws=draws, seed=seed)
    else:
        has_reference = config.has_reference
        points = curves.select_spline_points(statistics, has_reference)
        model = Spline(points, knots, xi_knots=xi_knots, likelihood=likelihood, priors=priors)
        posterior = fit(model, method, draws=draws, seed=seed)
        spectrum.update(
            curves.compute_curve_bands(posterior, statistics.power, has_reference, list(axes))
        )
        if has_reference:
            statistics = curves.divide_by_curve(statistics, points, posterior)
        bin_posterior = fit(Binned(statistics.summary, likelihood=likelihood), seed=seed)

    estimates = estimate_bins(statistics, bin_posterior, likelihood)
    lines, transient_table = build_report_lines(statistics), build_transient_table(statistics.power)
    if batch.metadata and batch.metadata.start_time is not None:
        transient_table["clock_time"] = batch.metadata.start_time + transient_table["time"]
    table = build_table(statistics, estimates, lines, transient_table, axes)
    method = resolve_method(method, model)
    notes = iter_notes(table, transient_table, statistics, estimates.relative_level, posterior)
    settings = {
        "torchhyp": __version__,
        "input": input_description.result(),
        **_describe_config(config, statistics.power),
        "bins": bins,
        **model.describe(),
        "method": {"name": type(method).__name__.lower(), **dataclasses.asdict(method)},
        "draws": draws,
        "seed": seed,
        "sample_threshold": SAMPLE_THRESHOLD,
        "notes": list(notes),
    }
    tolerance = WhiteningError.from_pipeline(pipeline, statistics.bins).excess_tolerance
    sample_statistics = build_sample_table(statistics.time.sample_moments, tolerance)
    return Report(table, posterior, transient_table, lines, spectrum, settings, sample_statistics)


def _label_batch_axes(
    batch: SeriesBatch, config: WhiteningConfig, power: WhitenedPower
) -> dict[str, np.ndarray]:
    """Label segments by their start in seconds, and channels by name."""
    labels: list[np.ndarray] = [np.arange(size) for size in power.batch_shape]
    segment_axis = {}
    if config.segments == "apart" and config.segment_duration:
        duration = compute_segment_length(batch, config.segment_duration) / batch.sample_rate
        segment_axis = {"segment": labels.pop() * duration}
    if len(labels) != 1:
        return {f"series_{axis}": values for axis, values in enumerate(labels)} | segment_axis
    if batch.metadata and len(batch.metadata.channels) == len(labels[0]):
        return {"channel": np.array(batch.metadata.channels)} | segment_axis
    return {"series": labels[0]} | segment_axis


def _describe_input(batch: SeriesBatch) -> dict[str, Any]:
    digest, shape = hashlib.sha256(), (*batch.batch_shape, batch.sample_count)
    # Time comes first in the hash, so that a file can be hashed as it is read.
    for chunk in iter_chunks(batch.sample_count, batch.series_count, batch.device):
        digest.update(as_numpy(batch.read_rows(chunk).T).data)
    description = {"shape": shape, "sample_rate": batch.sample_rate, "sha256": digest.hexdigest()}
    return description | batch.labels


def _describe_config(config: WhiteningConfig, power: WhitenedPower) -> dict[str, Any]:
    settings = {name: value for name, value in vars(config).items() if name not in ("psd", "csd")}
    return settings | {
        "reference_psd": config.has_reference,
        "band": power.band,
        "exclude": np.asarray(config.exclude, float).tolist(),
        "dof": power.dof,
    }
