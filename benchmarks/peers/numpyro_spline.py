"""NumPyro's NUTS on a modified Akima spline through the raw points, with d = 2.

It gets what `numpyro_bin` gets, and also a start at the best fit, a metric that starts at about
the right scale, and each point's precomputed offset between its knots.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc

from .numpyro_bin import _build_potential, _constrain_log_zeta


def _compute_slopes(values, spacing):
    chords = jnp.diff(values) / spacing
    steps = jnp.arange(1, 3)
    before = chords[0] + steps[::-1] * (chords[0] - chords[1])
    chords = jnp.concatenate([before, chords, chords[-1] + steps * (chords[-1] - chords[-2])])
    weights = jnp.abs(jnp.diff(chords)) + jnp.abs(chords[1:] + chords[:-1]) / 2
    return (weights[2:] * chords[1:-2] + weights[:-2] * chords[2:-1]) / (weights[2:] + weights[:-2])


def run_nuts(r, frequencies, knots, start, warmup, draws):
    """Draws of (ln variance at the knots, ln zeta), the gradients taken, and the seconds."""
    spacing, ends = np.diff(np.log(knots)), np.searchsorted(frequencies, knots[1:-1])
    offsets = np.split(np.log(frequencies), ends)
    offsets = [(x - np.log(knots[k])) / spacing[k] for k, x in enumerate(offsets)]

    def build_potential(parts, offsets):
        def compute_potential(z):
            values, slopes = z[:-1], _compute_slopes(z[:-1], spacing)
            prior = jax.nn.log_sigmoid(z[-1]) + jax.nn.log_sigmoid(-z[-1])
            total = jnp.log(jnp.cosh(jnp.diff(values))).sum() + (len(parts) - 1) * prior
            # A slice for each interval is several times faster than a gather.
            for k, (part, t) in enumerate(zip(parts, offsets, strict=True)):
                rise, (left, right) = values[k + 1] - values[k], slopes[k : k + 2] * spacing[k]
                curve = values[k] + t * (
                    left + t * (3 * rise - 2 * left - right + t * (left + right - 2 * rise))
                )
                total += _build_potential(part * jnp.exp(-curve))(z[-2:].at[0].set(0)) + curve.sum()
            return total

        return compute_potential

    def run_chain(key, *data):
        initialize, step = hmc(potential_fn_gen=build_potential, algo="NUTS")
        sizes = np.array([len(x) for x in offsets])
        metric = jnp.append(2 / (np.append(sizes, 0) + np.append(0, sizes)), 1.0)
        state = initialize(
            jnp.append(start, 1.0), warmup, step_size=0.3, inverse_mass_matrix=metric,
            model_args=data, rng_key=key,
        )  # fmt: skip

        def run_transition(state, _):
            state = step(state, model_args=data)
            return state, (state.z, state.num_steps)

        z, steps = jax.lax.scan(run_transition, state, length=warmup + draws)[1]
        return z[warmup:].at[:, -1].set(_constrain_log_zeta(z[warmup:, -1])), steps.sum()

    arguments = jax.device_put((jax.random.key(0), np.split(r, ends), offsets))
    compiled = jax.jit(run_chain).lower(*arguments).compile()
    start_time = time.perf_counter()
    z, gradients = jax.block_until_ready(compiled(*arguments))
    return np.asarray(z), int(gradients), time.perf_counter() - start_time
