"""Seeded Gaussian series for the tests of whitening and characterization."""

import numpy as np
import scipy.signal

BIN_EDGES = [0.05, 0.2, 0.35, 0.5]  # three bins, for a sample rate of 1 Hz


def generate_white_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def generate_red_noise(*shape, seed=0):
    return scipy.signal.lfilter([1], [1, -0.9], generate_white_noise(*shape, seed=seed))
