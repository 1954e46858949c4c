"""The search for a signal's mode in a time series, jointly with the PSD that the signal biases."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from ...errors import InputError
from ...psd import ParsedPsd
from ...spectra.psd_fit.result import FittedPsd
from .likelihood import SignalLikelihood
from .search import ModeSearchResult
from .series_input import SeriesSelection
from .series_psd import as_reference, fit_series_psd
from .waveform import Waveform

_MIN_SNR = 8.0  # of a template that the search has found in the data, and not fitted to noise


def parse_series_waveform(
    function: Callable[..., Tensor], priors: Mapping[str, Any], selection: SeriesSelection
) -> Waveform:
    """Return the waveform over the band, or over the whole rfft if it takes no frequencies."""
    takes_frequencies = callable(function) and (
        "frequencies" in inspect.signature(getattr(function, "forward", function)).parameters
    )
    frequencies = selection.frequencies if takes_frequencies else selection.all_frequencies
    waveform, shape = Waveform(function, priors, frequencies), selection.samples.shape
    if waveform.has_channels and shape[-2:-1] != waveform.shape[:1]:
        raise InputError(
            f"x= has shape {tuple(shape)}, which must be [*batch, channel, time] with the "
            f"{waveform.shape[0]} channels of waveform=",
            parameters=("x", "waveform"),
        )
    return waveform


@dataclass(frozen=True)
class JointPsdSearch:
    """Finds the mode under a first PSD, and then estimates the PSD again from the residual."""

    selection: SeriesSelection
    waveform: Waveform
    build_likelihood: Callable[[ParsedPsd], SignalLikelihood]
    search_mode: Callable[[SignalLikelihood], ModeSearchResult]

    def find_mode(
        self, first_psd: FittedPsd, first_likelihood: SignalLikelihood
    ) -> tuple[SignalLikelihood, ModeSearchResult]:
        """Return the likelihood under the residual's PSD, and an approximation of its mode.

        The first PSD takes a continuous signal for a line, which hides it. Where the search finds
        no signal, it is repeated under the noise floor. Such a signal outlasts the interval, so
        its PSD is estimated inside the interval alone.
        """
        result = self.search_mode(first_likelihood)
        psd = self._fit_residual_psd(self.selection, first_likelihood, result)
        likelihood = self.build_likelihood(psd)
        snr = self._compute_snr(likelihood, result)
        if not ((snr < _MIN_SNR) | (self._compute_snr(first_likelihood, result) < snr / 2)).any():
            return likelihood, result

        retry = self.search_mode(self.build_likelihood(as_reference(first_psd, with_lines=False)))
        samples = self.selection.samples[..., self.selection.interval]
        interval = replace(self.selection, samples=samples, interval=slice(0, samples.shape[-1]))
        retry_psd = self._fit_residual_psd(interval, likelihood, retry)
        retry_snr = self._compute_snr(self.build_likelihood(retry_psd), retry)
        is_better = retry_snr > (2 * snr).clamp(min=_MIN_SNR)
        if not is_better.any():
            return likelihood, result

        def evaluate_psd(frequencies: Tensor) -> Tensor:
            mask = is_better.view(*is_better.shape, *[1] * len(self.waveform.shape))
            return retry_psd.function(frequencies).where(mask, psd.function(frequencies))

        z = retry.z.where(is_better[..., None], result.z)
        is_multimodal = retry.is_multimodal.where(is_better, result.is_multimodal)
        return self.build_likelihood(ParsedPsd(evaluate_psd)), ModeSearchResult(z, is_multimodal)

    def _fit_residual_psd(
        self, selection: SeriesSelection, likelihood: SignalLikelihood, result: ModeSearchResult
    ) -> ParsedPsd:
        template = likelihood.select_frequencies(self.waveform(result.z))
        template = template if self.waveform.has_channels else template.squeeze(-2)
        return as_reference(fit_series_psd(selection.subtract_template(template)))

    def _compute_snr(self, likelihood: SignalLikelihood, result: ModeSearchResult) -> Tensor:
        template = likelihood.transform_template(self.waveform(result.z))
        return likelihood.sum_points(likelihood.compute_power(template)).sqrt()
