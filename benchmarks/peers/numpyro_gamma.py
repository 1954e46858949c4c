"""NumPyro's NUTS on a coarse-grained periodogram with a Gamma likelihood, for LISA's channel A.

It gets float64, precomputed functions of frequency, a start at the truth, a dense metric, and one
chain of 500 + 1,000 iterations. Compilation counts, since each new model and data shape needs it.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import scipy.fft
import scipy.signal
import torch
from numpyro import distributions
from numpyro.infer import MCMC, NUTS, init_to_value

import torchhyp as th
from torchhyp.lisa.noise import InstrumentTerms

jax.config.update("jax_enable_x64", True)

BIN_COUNT, WARMUP, DRAWS = 1000, 500, 1000


def run_nuts(x, sample_rate, band, priors, start):
    """Return draws by name of the parameters of `th.lisa.SpectrumModel` in ``priors``."""
    jax.clear_caches()
    f, power, count = _average_periodogram(x, sample_rate, band)
    unit = th.lisa.noise_psd(f).numpy()
    acceleration, metrology = (
        th.lisa.noise_psd(f, acceleration=a, metrology=1 - a).numpy() / unit for a in (1, 0)
    )
    omega_response = th.lisa.convert_omega_to_psd(f, 1.0).numpy() / unit
    strain_response = InstrumentTerms(torch.tensor(f)).compute_strain_response("A").numpy()
    confusion_response, log_f = strain_response * f ** (-7 / 3) / unit, np.log(f)

    def sample_model():
        p = {name: numpyro.sample(name, distributions.Uniform(*priors[name])) for name in priors}
        psd = (
            100 ** p["log10_acceleration"] * acceleration + 100 ** p["log10_metrology"] * metrology
        )
        psd += (
            10 ** p["log10_omega"] * omega_response * jnp.exp(p["slope"] * (log_f - np.log(3e-3)))
        )
        if "log10_confusion" in p:
            cutoff = jnp.exp(
                p["confusion_alpha"] * (log_f - np.log(10) * p["log10_confusion_cutoff"])
            )
            knee = 2 * (10 ** p["log10_confusion_knee"] - f) / 10 ** p["log10_confusion_width"]
            rolloff = jnp.exp(-cutoff) * jax.nn.sigmoid(knee)
            psd += 10 ** p["log10_confusion"] * confusion_response * rolloff
        numpyro.sample("power", distributions.Gamma(count, count / psd), obs=power / unit)

    kernel = NUTS(sample_model, dense_mass=True, init_strategy=init_to_value(values=start))
    sampler = MCMC(kernel, num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
    sampler.run(jax.random.key(0))
    return {name: np.asarray(draws) for name, draws in sampler.get_samples().items()}


def _average_periodogram(x, sample_rate, band):
    window = scipy.signal.windows.tukey(len(x), 0.1)
    power = np.abs(scipy.fft.rfft(x * window)) ** 2 * (2 / sample_rate / (window @ window))
    step = sample_rate / len(x)
    edges = np.unique((np.geomspace(*band, BIN_COUNT + 1) / step).astype(int))
    count = np.diff(edges)
    means = np.add.reduceat(power[: edges[-1]], edges[:-1]) / count
    return (edges[:-1] + edges[1:] - 1) / 2 * step, means, count
