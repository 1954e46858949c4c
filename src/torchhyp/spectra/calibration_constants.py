"""Constants that calibrate the whitening and its test of Gaussianity.

`scripts/fit_calibration_constants.py` regenerates each one by simulation or derivation.
"""

# The signed root of the likelihood ratio of n Gaussian points with d degrees of freedom is standard
# normal after adding shift / √n. With skew = P_VALUE_SKEW / (d + 1) and z = max(root, 0),
#     shift = P_VALUE_SHIFT + skew * exp(-P_VALUE_SKEW_DECAY * z / √n)
#                                  / (1 + P_VALUE_SMALL_SAMPLE_DAMPING / √n).
P_VALUE_SHIFT = 1.23
P_VALUE_SKEW = 4.6
P_VALUE_SKEW_DECAY = 7.0
P_VALUE_SMALL_SAMPLE_DAMPING = 4.7

# The taper correlates adjacent frequencies, which reduces the variance within a block of them. For
# each block size, these multiples of (inflation - 1) restore the variance and the mean.
LEVEL_BLOCK_SIZES = (3, 4, 6, 8, 12, 16, 32, 64, 128)
LEVEL_VARIANCE_CORRECTIONS = (0.38, 0.61, 0.92, 1.045, 1.09, 1.075, 1.04, 1.02, 1)
LEVEL_MEAN_CORRECTIONS = (0.27, 0.48, 0.79, 0.935, 1.005, 1.01, 1, 1, 1)
# A block of m frequencies has the fraction 1 - LEVEL_CORRELATION_LENGTH / m of the correlation.
LEVEL_CORRELATION_LENGTH = 2.25

# Each parameter of a baseline fitted to the data lowers the sum of data / baseline by this amount:
# the covariance of the parameter with the data, minus half of its variance.
BASELINE_SHORTFALL = 0.45

# The fraction of the taper's power kernel at about this distance in Fourier indices, on each side.
NEAR_LEAKAGE_KERNEL = {1: 0.077, 2: 0.02, 5: 0.0043, 8: 0.0005}
