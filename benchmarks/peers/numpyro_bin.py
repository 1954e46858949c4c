"""The fastest peer: NumPyro's NUTS on the hyperbolic likelihood of one bin, with d = 2.

It gets its best settings: float64, the stable form of the likelihood, the nearly independent
coordinates (ln variance, ln zeta), and one compiled function, whose compile time is left out.
On a CPU the posteriors run one after another, which is five times faster than vmap.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc

jax.config.update("jax_enable_x64", True)

WARMUP, DRAWS = 500, 1000
LOW, HIGH = np.log([1e-2, 1e10])  # the range of ln zeta


def _constrain_log_zeta(z):
    return LOW + (HIGH - LOW) * jax.nn.sigmoid(z)


def _build_potential(r):
    def compute_potential(z):
        inverse = jnp.exp(-_constrain_log_zeta(z[1]))
        # The ratio K(5/2)/K(3/2) turns the variance into the level.
        log_level = z[0] - jnp.log((1 + 3 * inverse * (1 + inverse)) / (1 + inverse))
        q = r * jnp.exp(-log_level)
        kernel_sum = jnp.sum(q / (1 + jnp.sqrt(1 + q * inverse)))
        log_prior = jax.nn.log_sigmoid(z[1]) + jax.nn.log_sigmoid(-z[1])
        return r.size * (log_level + jnp.log1p(inverse)) + kernel_sum - log_prior

    return compute_potential


@jax.jit
def _run_chain(key, r):
    start, step = hmc(potential_fn_gen=_build_potential, algo="NUTS")
    guess = jnp.array([jnp.log(r.mean() / 2), 0.0])
    state = start(guess, WARMUP, model_args=(r,), rng_key=key)

    def run_transition(state, _):
        state = step(state, model_args=(r,))
        return state, state.z

    z = jax.lax.scan(run_transition, state, length=WARMUP + DRAWS)[1][WARMUP:]
    return jnp.stack([z[:, 0], _constrain_log_zeta(z[:, 1])], -1)


def run_nuts(rows, vectorize=False):
    """Draws of (ln variance, ln zeta) for each row of r, ``[row, draw, 2]``, and the seconds.

    On a GPU, set `vectorize`.
    """
    keys, rows = jax.random.split(jax.random.key(0), len(rows)), jnp.asarray(rows)
    calls = [(keys, rows)] if vectorize else list(zip(keys, rows, strict=True))
    compiled = (
        (jax.jit(jax.vmap(_run_chain)) if vectorize else _run_chain).lower(*calls[0]).compile()
    )
    start_time = time.perf_counter()
    draws = np.stack([compiled(*call) for call in calls]).reshape(len(rows), DRAWS, 2)
    return draws, time.perf_counter() - start_time
