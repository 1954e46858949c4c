"""A file in GWOSC's layout that resembles Hanford's around GW150914."""

import h5py
import numpy as np

SAMPLE_RATE, DURATION, START_TIME = 4096, 32, 1126259446
CHIRP_PARAMETERS = {"amplitude": 0.7, "chirp_mass": 35.0, "time": 1.425}
_CUTOFF_FREQUENCY = 300
_TIME_ORIGIN = 15  # of the chirp's time, in seconds from the first sample


def write_simulated_strain(path):
    """Write Gaussian noise with two lines and a chirp. The series is not periodic."""
    sample_count = 2 * DURATION * SAMPLE_RATE
    frequencies = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE).clip(min=5)
    psd = 6e-47 * (1 + (48 / frequencies) ** 9 + (frequencies / 450) ** 2)
    white = np.fft.rfft(np.random.default_rng(0).normal(size=sample_count))
    spectrum = white * np.sqrt(psd * SAMPLE_RATE / 2)
    spectrum += SAMPLE_RATE * _compute_chirp(frequencies, **CHIRP_PARAMETERS)
    strain = np.fft.irfft(spectrum)[: DURATION * SAMPLE_RATE]
    angle = 2 * np.pi * np.arange(len(strain)) / SAMPLE_RATE
    strain += 4e-22 * np.sin(60.01 * angle) + 5e-21 * np.sin(995.65 * angle)
    with h5py.File(path, "w") as file:
        file["meta/Detector"] = "H1"
        file["strain/Strain"] = strain
        file["strain/Strain"].attrs.update(Xstart=START_TIME, Xspacing=1 / SAMPLE_RATE)


def _compute_chirp(frequencies, amplitude, chirp_mass, time):
    velocity = np.cbrt(np.pi * 4.9255e-6 * chirp_mass * frequencies)
    angle = 3 / (128 * velocity**5) + 2 * np.pi * frequencies * (_TIME_ORIGIN + time)
    envelope = (100 / frequencies) ** (7 / 6) * np.exp(-((frequencies / _CUTOFF_FREQUENCY) ** 4))
    return 1e-23 * amplitude * envelope * np.exp(-1j * angle) * (frequencies > 20)
