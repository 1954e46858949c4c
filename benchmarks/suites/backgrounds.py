"""Stochastic backgrounds: from four years of samples to the posterior, compilation included."""

import math

import torch

import torchhyp as th

from ..comparison import Comparison, register_cases

SAMPLE_COUNT, SAMPLE_RATE, BAND = 8_400_000, 1 / 15, (1e-4, 2.5e-2)
TRUTH = {
    "log10_acceleration": math.log10(3e-15),
    "log10_metrology": math.log10(15e-12),
    "log10_confusion": -43.94,
    "confusion_alpha": 1.56,
    "log10_confusion_cutoff": -2.81,
    "log10_confusion_knee": -2.71,
    "log10_confusion_width": -3.17,
    "log10_omega": -12.0,
    "slope": 2 / 3,
}


@register_cases(
    {
        "Noise and a power law, Whittle": ((), "whittle"),
        "Noise and a power law, hyperbolic": ((), "hyperbolic"),
        "The same with the confusion, Whittle": (("confusion",), "whittle"),
        "The same with the confusion, hyperbolic": (("confusion",), "hyperbolic"),
    }
)
def compare_with_gamma_likelihood(foregrounds, likelihood):
    spectrum = th.lisa.SpectrumModel(["instrument", *foregrounds, "power-law"])
    truth = {name: TRUTH[name] for name in spectrum.priors}
    generator = torch.Generator().manual_seed(0)
    x = th.colored_noise(
        lambda f: spectrum(f, **truth), SAMPLE_COUNT, SAMPLE_RATE, generator=generator
    )

    def fit_series():
        power = th.whiten(x, SAMPLE_RATE, band=BAND)
        return th.fit(
            th.Parametric(power, spectrum, spectrum.priors, likelihood=likelihood), seed=0
        )

    def run_reference():
        from ..peers import numpyro_gamma

        return numpyro_gamma.run_nuts(x.numpy(), SAMPLE_RATE, BAND, spectrum.priors, truth)

    return Comparison(fit_series, "NumPyro NUTS, 1,000 Gamma bins", run_reference)
