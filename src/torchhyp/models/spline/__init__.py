"""Noise that changes smoothly with frequency. Start at `model`."""
