"""Estimation of a signal's parameters in unknown noise. The entry point is `model`.

    inputs → fourier_points, or series_input → series_psd, series_points → points → likelihood
    likelihood, waveform → objective → search → reparameterization, noise → model

`angles` and `support` map the waveform's parameters to unconstrained coordinates, and `parameters`
maps the model's coordinates to named quantities.
"""
