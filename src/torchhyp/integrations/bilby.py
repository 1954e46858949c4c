"""A heavy-tailed replacement for bilby's `GravitationalWaveTransient`."""

import functools
import math
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np
from bilby.core.prior import PriorDict, Uniform
from bilby.gw.likelihood import GravitationalWaveTransient
from scipy.signal.windows import tukey

from ..errors import InputError
from ..models.signal.likelihood import SERIES_BASIS, SignalLikelihood
from ..models.signal.noise_evidence import compute_noise_log_evidence
from ..spectra.bins import BinsLike

# A loud glitch raises the variance by its squared SNR over the number of samples.
_LOG10_SCALE_RANGES = {"variance": (-1.0, 3.0), "level": (-1.5, 1.0)}
_SYMBOLS = {"variance": "v", "level": "s", "zeta": r"\zeta", "nu": r"\nu"}


class HyperbolicTransientLikelihood(GravitationalWaveTransient):
    """The likelihood of a transient signal, with each detector's noise level and tails fitted.

    The noise parameters are named as ``H1_log10_variance`` and ``H1_log10_zeta``, followed by the
    band's index if there are several. ln L omits the constant that bilby's own omits.

    Args:
        interferometers, waveform_generator, reference_frame, time_reference: As in bilby. The data
            and PSDs are read once, so inject any signal first.
        likelihood: ``"hyperbolic"``, ``"student-t"``, ``"whittle"``, or ``"gaussian"``, which is
            bilby's own.
        basis, bands: As for `SignalLikelihood`.

    Attributes:
        noise_priors: The default priors of the noise parameters, to add to those of the signal.
    """

    def __init__(
        self,
        interferometers: Any,
        waveform_generator: Any,
        *,
        likelihood: str = "hyperbolic",
        basis: str = SERIES_BASIS,
        bands: BinsLike = 1,
        reference_frame: Any = "sky",
        time_reference: str = "geocenter",
    ) -> None:
        super().__init__(
            interferometers,
            waveform_generator,
            reference_frame=reference_frame,
            time_reference=time_reference,
        )
        self._settings = {
            "likelihood": likelihood,
            "basis": basis,
            "bands": np.asarray(bands).tolist(),
        }
        self._detectors = [
            DetectorLikelihood(interferometer, likelihood, basis, bands)
            for interferometer in self.interferometers
        ]
        self.noise_priors = PriorDict(
            {name: prior for x in self._detectors for name, prior in x.build_priors().items()}
        )

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._settings.items())
        return f"{type(self).__name__}({[x.name for x in self.interferometers]}, {settings})"

    @property
    def meta_data(self) -> dict[str, Any]:
        return super().meta_data | {"torchhyp": self._settings}

    def log_likelihood(self, parameters: Mapping[str, Any] | None = None) -> float:
        total = sum(self._evaluate_detectors(parameters))
        return float(np.nan_to_num(-np.inf)) if total == -math.inf else total  # as bilby's own does

    def log_likelihood_ratio(self, parameters: Mapping[str, Any] | None = None) -> float:
        return self.log_likelihood(parameters) - self.noise_log_likelihood()

    def noise_log_likelihood(self) -> float:
        """Return the log evidence of noise alone, under the default `noise_priors`."""
        return sum(detector.noise_log_evidence for detector in self._detectors)

    def compute_per_detector_log_likelihood(
        self, parameters: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Return ``parameters`` with each detector's term of the log likelihood ratio."""
        terms = zip(self._detectors, self._evaluate_detectors(parameters), strict=True)
        ratios = {f"{x.name}_log_likelihood": value - x.noise_log_evidence for x, value in terms}
        return dict(self.parameters if parameters is None else parameters) | ratios

    def _evaluate_detectors(self, parameters: Mapping[str, Any] | None) -> list[float]:
        parameters = dict(self.parameters if parameters is None else parameters)
        polarizations = self.waveform_generator.frequency_domain_strain(parameters)
        if polarizations is None:
            return [-math.inf] * len(self._detectors)
        parameters |= self.get_sky_frame_parameters(parameters)
        return [
            detector(interferometer.get_detector_response(polarizations, parameters), parameters)
            for detector, interferometer in zip(self._detectors, self.interferometers, strict=True)
        ]


class DetectorLikelihood:
    """One interferometer's `SignalLikelihood`, with the bilby names of its noise parameters."""

    def __init__(self, interferometer: Any, likelihood: str, basis: str, bands: BinsLike) -> None:
        self.name, strain_data = interferometer.name, interferometer.strain_data
        data, frequencies = interferometer.frequency_domain_strain, interferometer.frequency_array
        psd = interferometer.power_spectral_density_array
        self._mask = interferometer.frequency_mask & np.isfinite(psd) & (frequencies > 0)
        window: Any = None
        if likelihood == "gaussian":
            window, basis = "boxcar", "frequency"
        elif strain_data.window_factor != 1:  # set when bilby transforms a time series
            window = tukey(
                round(strain_data.duration * strain_data.sampling_frequency), strain_data.alpha
            )
        self._likelihood = SignalLikelihood(
            data[self._mask],
            frequencies[self._mask],
            psd[self._mask],
            likelihood=likelihood,
            bands=bands,
            duration=strain_data.duration,
            window=window,
            basis=basis,
        )
        self._log_constant = float(self._likelihood.compute_log_normalizer())

        self._ranges: dict[str, tuple[float, float]] = {}
        if (family := self._likelihood.family) is not None:
            self._ranges[f"log10_{family.scale_name}"] = _LOG10_SCALE_RANGES[family.scale_name]
            if family.shape_name:
                self._ranges[f"log10_{family.shape_name}"] = family.log10_shape_range
        band_count = len(self._likelihood.bands)
        suffixes = [f"_{band}" for band in range(band_count)] if band_count > 1 else [""]
        self._names = {name: [f"{self.name}_{name}{x}" for x in suffixes] for name in self._ranges}

    def __call__(self, response: np.ndarray, parameters: Mapping[str, Any]) -> float:
        try:
            noise = {
                name: [parameters[key] for key in keys] if len(keys) > 1 else parameters[keys[0]]
                for name, keys in self._names.items()
            }
        except KeyError as error:
            message = f"the parameters lack {error}: add likelihood.noise_priors to the priors"
            raise InputError(message) from None
        return float(self._likelihood(response[self._mask], **noise)) - self._log_constant

    # A process pool's pickler would move each tensor to shared memory, at one descriptor each.
    def __getstate__(self) -> bytes:
        return pickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    @functools.cached_property
    def noise_log_evidence(self) -> float:
        return compute_noise_log_evidence(self._likelihood, self._ranges) - self._log_constant

    def build_priors(self) -> dict[str, Uniform]:
        priors = {}
        for name, keys in self._names.items():
            symbol = _SYMBOLS[name.removeprefix("log10_")]
            for band, key in enumerate(keys):
                subscript = f"{self.name},{band}" if len(keys) > 1 else self.name
                label = rf"$\log_{{10}} {symbol}_\mathrm{{{subscript}}}$"
                priors[key] = Uniform(*self._ranges[name], name=key, latex_label=label)
        return priors
