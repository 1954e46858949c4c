"""Numerical methods with no knowledge of spectra or models."""
