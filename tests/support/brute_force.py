"""The posterior of one bin from its raw points, in NumPy and SciPy, sharing no code with ours."""

import numpy as np
from scipy import special
from scipy.integrate import cumulative_trapezoid, trapezoid
from scipy.interpolate import CubicSpline

LOG_ZETA_RANGE = np.log([1e-2, 1e10])


def compute_bessel_terms(zeta, dof):
    """ln P and ln(variance / level), by the recurrence that raises K's order."""
    order, target = (1.0 if dof % 2 else 0.5), (dof + 1) / 2
    if dof % 2:
        log_p = np.log(special.k1e(zeta) * np.sqrt(2 * zeta / np.pi))
        ratio = special.k0e(zeta) / special.k1e(zeta) + 2 / zeta
    else:
        log_p, ratio = np.zeros_like(zeta), 1 + 1 / zeta
    while order < target:
        log_p, order = log_p + np.log(ratio), order + 1
        ratio = 1 / ratio + 2 * order / zeta
    return log_p, np.log(ratio)


class BruteForce:
    """A dense grid over (ln zeta, ln variance), narrowed until the posterior fills it."""

    def __init__(self, r, dof, log_prior=None, log_zeta_range=LOG_ZETA_RANGE, final_size=1201):
        self.r, self.dof, self.n = r, dof, len(r)
        center = np.log(r.mean() / dof)
        box = np.array([log_zeta_range, [center - 25, center + 8]])
        for iteration, size in enumerate([301] * 6 + [final_size]):
            self.y, self.a = (np.linspace(*side, size) for side in box)
            self.log_likelihood = self._log_likelihood(self.a, self.y[:, None])
            log_posterior = self.log_likelihood + (
                log_prior(self.a, self.y[:, None]) if log_prior else 0
            )
            is_significant = log_posterior > log_posterior.max() - 20
            axes = [
                (box[1], self.a, is_significant.any(0)),
                (box[0], self.y, is_significant.any(1)),
            ]
            # Until the variance is resolved, the grid's best shape means nothing.
            for side, axis, keep in axes[: 1 if iteration < 3 else 2]:
                first, last = np.flatnonzero(keep)[[0, -1]]
                side[:] = axis[max(first - 4, 0)], axis[min(last + 4, size - 1)]
        self.peak, self.density = log_posterior.max(), np.exp(log_posterior - log_posterior.max())

    def _log_likelihood(self, log_variance, log_zeta):
        log_p, log_ratio = compute_bessel_terms(np.exp(log_zeta), self.dof)
        log_level = log_variance - log_ratio
        u = log_level + log_zeta
        # The data enter through one sum, which depends smoothly on u = ln δ².
        nodes = np.linspace(u.min(), u.max(), 16 + int(16 * np.ptp(u)))
        sums = [np.sum(self.r / (1 + np.sqrt(1 + self.r * np.exp(-node)))) for node in nodes]
        total = np.exp(CubicSpline(nodes, np.log(sums))(u) - log_level)
        return -self.n * (self.dof / 2 * (np.log(2 * np.pi) + log_level) + log_p) - total

    def quantiles(self, name, q):
        """Quantiles of the parameter's logarithm, and its standard deviation."""
        if name == "level":
            x = (self.a - compute_bessel_terms(np.exp(self.y), self.dof)[1][:, None]).ravel()
            order = x.argsort()
            x, mass = x[order], self.density.ravel()[order] / self.density.sum()
            cdf = mass.cumsum()
        else:
            x = self.y if name == "zeta" else self.a
            marginal = trapezoid(self.density, axis=1 if name == "zeta" else 0)
            cdf, mass = cumulative_trapezoid(marginal, initial=0), marginal / marginal.sum()
        return np.interp(q, cdf / cdf[-1], x), np.sqrt(mass @ (x - mass @ x) ** 2)

    def log_integral(self):
        return self.peak + np.log(trapezoid(trapezoid(self.density, self.a), self.y))


class BruteForceStudent(BruteForce):
    """The same over (ln nu, ln level), which `quantiles` calls "zeta" and "variance"."""

    def _log_likelihood(self, log_level, log_nu):
        nu, half, u = np.exp(log_nu), self.dof / 2, log_level + log_nu
        nodes = np.linspace(u.min(), u.max(), 16 + int(16 * np.ptp(u)))
        sums = [np.log1p(self.r * np.exp(-node)).sum() for node in nodes]
        total = (nu / 2 + half) * np.exp(CubicSpline(nodes, np.log(sums))(u))
        constant = special.gammaln(half) - special.betaln(nu / 2, half)
        return self.n * (constant - half * (np.log(np.pi) + u)) - total


def simulate_power(kind, n, dof, rng):
    """Simulate r, from Gaussian to heavy-tailed. "faint" gives a mode next to a flat tail."""
    r = rng.chisquare(dof, n)
    if kind == "line":
        r[0] *= 1e12
    elif kind != "gaussian":
        excess = {"faint": 6 / n**0.5, "heavy": 0.9, "wild": 5}[kind] * 2 / (dof + 1)
        r *= rng.gamma(1 / excess, excess, n)
    return r


def compute_log_density(r, dof, log_variance, log_zeta):
    """The hyperbolic ln p of each point."""
    log_p, log_ratio = compute_bessel_terms(np.exp(log_zeta), dof)
    log_level = log_variance - log_ratio
    q = r * np.exp(-log_level)
    kernel = q / (1 + np.sqrt(1 + q * np.exp(-log_zeta)))
    return -dof / 2 * (np.log(2 * np.pi) + log_level) - log_p - kernel
