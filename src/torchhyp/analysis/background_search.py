"""The search for a stochastic background in LISA data: two fits, and their comparison."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.special import chdtrc
from torch import Tensor

from ..errors import InputError, validate_choice, validate_count
from ..inference.fitting import fit
from ..inference.posterior import Posterior
from ..io.series import Series
from ..lisa import SpectrumModel, noise_psd
from ..models.noise.families import FAMILIES
from ..models.parametric.data import PointGrid
from ..models.parametric.model import Parametric
from ..rng import resolve_seed
from ..spectra.bins import Bins
from ..spectra.pipeline import whiten
from ..spectra.whitened_power import WhitenedPower
from ..tensors import Device, as_numpy, iter_chunks

_BACKGROUNDS = {"power-law": ["power-law"], "phase-transition": ["phase-transition", "turbulence"]}
_FOREGROUNDS = {"flexible": ["flexible-confusion"], "confusion": ["confusion"], "none": []}
_DEFAULT_BAND = (1e-4, 2.5e-2)  # Hz; second-generation TDI has its first null at 30 mHz
_MIN_CYCLES = 32
_DETECTION_THRESHOLD = 3.0  # in ln B: odds of 20 to 1
_RESIDUAL_BIN_COUNT, _BLOCKS_PER_BIN = 100, 16
_MISFIT_P_VALUE = 1e-4
_MAX_BAND_COUNT = 64
_MAX_NOISE_DECADES = 5  # the priors cover the instrument to 3, and a background to 4


@dataclass(frozen=True)
class BinnedResiduals:
    """The data and the best fit in narrow bins. Tensors are ``[channel, bin]``.

    Attributes:
        frequencies: The bins' geometric centers in Hz, ``[bin]``.
        ratio: The mean of the periodogram over the best-fitting PSD.
        error: The standard error of ``ratio``.
    """

    frequencies: Tensor
    ratio: Tensor
    error: Tensor

    def compute_chi_squared(self) -> tuple[float, int]:
        """Return the sum of the squared residuals, and their number."""
        squares = ((self.ratio - 1) / self.error).square()
        return float(squares.nansum()), int(squares.isfinite().sum())


@dataclass(frozen=True)
class BackgroundSearch:
    """The outcome of `search_background`.

    Attributes:
        posterior: Of the model with the background.
        noise_posterior: Of the same model without it.
        best_fit: The parameters at the mode of ``posterior``.
    """

    background: str
    likelihood: str
    spectrum_model: SpectrumModel
    band_edges: list[float]
    posterior: Posterior
    noise_posterior: Posterior
    best_fit: dict[str, Tensor]
    residuals: BinnedResiduals
    seed: int

    @property
    def log_bayes_factor(self) -> float:
        return float(self.posterior.log_evidence - self.noise_posterior.log_evidence)

    @property
    def is_detected(self) -> bool:
        return self.log_bayes_factor > _DETECTION_THRESHOLD

    @property
    def upper_limit(self) -> float:
        """The 95% upper limit on h²Ω, at 3 mHz for a power law and otherwise at the peak."""
        return 10 ** float(self.posterior.quantile("log10_omega", 0.95))

    @property
    def has_misfit(self) -> bool:
        chi_squared, count = self.residuals.compute_chi_squared()
        return bool(count and chdtrc(count, chi_squared) < _MISFIT_P_VALUE)

    def build_table(self) -> pd.DataFrame:
        """Return each parameter's median and 90% interval."""
        levels = [0.5, 0.05, 0.95]
        rows = {name: self.posterior.quantile(name, levels) for name in self.spectrum_model.priors}
        rows.pop("confusion_correction", None)  # a vector, and only a nuisance
        if self.likelihood != "whittle":
            bands = self.posterior.quantile("xi", levels).view(3, -1).T
            for xi, low, high in zip(bands, self.band_edges, self.band_edges[1:], strict=False):
                rows[f"xi {low:.3g}-{high:.3g} Hz" if len(bands) > 1 else "xi"] = xi
        values = as_numpy(torch.stack(list(rows.values())))
        index = pd.Index(rows, name="parameter")
        return pd.DataFrame(values, index, ["median", "low", "high"]).reset_index()

    def list_warnings(self) -> list[str]:
        """Return the reasons not to trust the result."""
        messages = []
        if self.has_misfit:
            messages.append(
                "the model does not describe the data, so a background may be standing in for its "
                "error: see the residuals in components.png"
            )
        for name in ("log10_acceleration", "log10_metrology", "log10_omega"):
            low, high = self.spectrum_model.priors[name]
            fraction = (float(self.posterior.quantile(name, 0.5)) - low) / (high - low)
            if fraction > 0.99 or (fraction < 0.01 and name != "log10_omega"):
                messages.append(f"{name} is at the end of its prior, {low:g} to {high:g}")
        return messages


def search_background(
    series: Series,
    background: str,
    *,
    foreground: str = "flexible",
    generation: int | None = None,
    band: tuple[float, float] | None = None,
    exclude: Sequence[tuple[float, float]] = (),
    segment_duration: float | None = None,
    transients: str = "cut",
    likelihood: str = "hyperbolic",
    bands: int = 1,
    draws: int = 1000,
    seed: int | None = None,
    device: Device = None,
) -> BackgroundSearch:
    """Fit the noise of all channels of ``series`` together, with and without a background."""
    validate_choice(background, "background", _BACKGROUNDS)
    validate_choice(foreground, "foreground", _FOREGROUNDS)
    validate_choice(likelihood, "likelihood", FAMILIES)
    validate_count(bands, "bands", 1, _MAX_BAND_COUNT)
    validate_count(draws, "draws")
    channels, seed = _identify_channels(series), resolve_seed(seed)
    noise_components = ["instrument", *_FOREGROUNDS[foreground]]
    SpectrumModel(
        noise_components, channels, 1 if generation is None else generation
    )  # validates before the transform
    power = whiten(
        series,
        band=band or _choose_band(series.sample_rate, segment_duration or series.duration),
        exclude=exclude,
        segment_duration=segment_duration,
        transients=transients,  # type: ignore[arg-type]
        device=device,
    )
    generation = _resolve_generation(power, channels[0], generation)
    edges = Bins.from_frequencies(power.frequencies, bands).edges
    fits = []
    for components in (noise_components, noise_components + _BACKGROUNDS[background]):
        spectrum_model = SpectrumModel(components, channels, generation)
        model = Parametric(
            power,
            spectrum_model,
            spectrum_model.priors,
            likelihood=likelihood,
            bands=edges,
            shared_axes=len(power.batch_shape),
        )
        fits.append(fit(model, draws=draws, seed=seed))
    if not fits[1].log_evidence.isfinite():
        raise InputError("the band has no usable data")
    sites = model.sites(model.guess())
    best_fit = {name: sites[name] for name in spectrum_model.priors}
    residuals = _compute_residuals(power, spectrum_model, best_fit)
    return BackgroundSearch(
        background,
        likelihood,
        spectrum_model,
        edges.tolist(),
        fits[1],
        fits[0],
        best_fit,
        residuals,
        seed,
    )


def _identify_channels(series: Series) -> str:
    """Return the TDI letter of each channel. A single channel without one is A."""
    count = math.prod(series.values.shape[:-1])
    matches = [re.fullmatch(r"(?i)(?:.*[/_: -])?([AETXYZ])[12]?", name) for name in series.channels]
    if len(matches) == count and all(matches):
        return "".join(match[1].upper() for match in matches if match)
    if count > 1:
        raise InputError(
            "several channels must be named A, E and T: select them, or one, with channel=",
            parameters=("channel",),
        )
    return "A"


def _choose_band(sample_rate: float, duration: float) -> tuple[float, float]:
    low, high = (
        max(_DEFAULT_BAND[0], _MIN_CYCLES / duration),
        min(_DEFAULT_BAND[1], sample_rate / 2),
    )
    if high < 2 * low:
        raise InputError(
            f"{duration:g} s at {sample_rate:g} Hz do not cover LISA's band of "
            f"{_DEFAULT_BAND[0]:g} to {_DEFAULT_BAND[1]:g} Hz, and the search models only LISA"
        )
    return low, high


def _compute_noise_distance(power: WhitenedPower, channel: str, generation: int) -> float:
    """Return the median |log10| of the first channel's baseline over its nominal noise."""
    indices = np.geomspace(1, len(power.frequencies), 200).astype(int) - 1
    baseline = power.baseline.reshape(-1, len(power.frequencies))[0, indices]
    nominal = noise_psd(power.frequencies[indices], channel, generation=generation)
    return float((baseline / nominal).log10().abs().nanmedian())


def _resolve_generation(power: WhitenedPower, channel: str, generation: int | None) -> int:
    """Return the TDI generation whose noise is nearer to the data, or raise if both are far."""
    candidates = (1, 2) if generation is None else (generation,)
    distance, generation = min((_compute_noise_distance(power, channel, g), g) for g in candidates)
    if distance > _MAX_NOISE_DECADES:
        raise InputError(
            f"the PSD is a factor of 1e{distance:.0f} from LISA's noise: the data must be TDI "
            "channels in fractional frequency"
        )
    return generation


def _compute_residuals(
    power: WhitenedPower, spectrum_model: SpectrumModel, parameters: dict[str, Tensor]
) -> BinnedResiduals:
    grid = PointGrid.from_power(power, 1, len(power.batch_shape), 0, False)
    bins = Bins.from_frequencies(grid.frequencies, _RESIDUAL_BIN_COUNT)
    chunks = iter_chunks(len(grid.frequencies), 8, grid.values.device, retain_heap=True)
    psd = torch.cat([spectrum_model(grid.frequencies[chunk], **parameters) for chunk in chunks], -1)
    ratio = grid.values / (grid.dof * psd[..., None])
    weights = torch.ones_like(ratio) if grid.mask is None else grid.mask.double()
    # The Galaxy correlates neighbouring frequencies, so the error comes from the scatter of blocks.
    steps = torch.arange(_BLOCKS_PER_BIN, device=ratio.device)
    starts = bins.offsets[:-1, None] + bins.sizes[:, None] * steps // _BLOCKS_PER_BIN
    offsets = torch.cat([starts.flatten(), bins.offsets[-1:]])
    counts, sums = (
        Bins(offsets.double(), offsets).reduce(terms.sum(-1), "sum").unflatten(-1, starts.shape)
        for terms in (weights, ratio)
    )
    count = counts.sum(-1)
    mean = sums.sum(-1) / count
    scatter = (sums / mean[..., None] - counts).square().sum(-1) / count.square()
    error = scatter.maximum(grid.inflation[:, None] / count).sqrt()
    centers = bins.reduce(grid.frequencies.log(), "mean").exp()
    return BinnedResiduals(centers, mean, error)
