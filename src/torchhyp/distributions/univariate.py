"""The distribution function, survival function and quantiles, from the log tail probability."""

import math

import torch
from torch import Tensor

from .base import Float64Distribution, Parameter, broadcast_shapes

_MAX_ITERATIONS = 100


class UnivariateDistribution(Float64Distribution):
    """A distribution on the real line. Subclasses implement the log tail and the support map."""

    def cdf(self, value: Parameter) -> Tensor:
        """P(X ≤ value)."""
        return self._evaluate_tail(value, upper=False, log=False)

    def sf(self, value: Parameter) -> Tensor:
        """The survival function P(X > value), with full relative accuracy in the tail."""
        return self._evaluate_tail(value, upper=True, log=False)

    survival = sf

    def log_cdf(self, value: Parameter) -> Tensor:
        """ln P(X ≤ value), finite where ``cdf`` underflows."""
        return self._evaluate_tail(value, upper=False, log=True)

    def log_sf(self, value: Parameter) -> Tensor:
        """ln P(X > value), finite where ``sf`` underflows."""
        return self._evaluate_tail(value, upper=True, log=True)

    def icdf(self, value: Parameter) -> Tensor:
        """The quantile at which ``cdf`` equals the value, with first-order gradients."""
        p, dtype = self._convert_value(value)
        p = p.expand(broadcast_shapes(p.shape, self.batch_shape))
        upper, is_interior = p > 0.5, (p > 0) & (p < 1)
        log_p = torch.where(upper, 1 - p, p).where(is_interior, 0.5).log()
        with torch.no_grad():
            x, slope = self._solve_quantile(log_p, upper)
            endpoint = self._map_to_support((2 * p - 1) * math.inf)[0].where(
                (p == 0) | (p == 1), math.nan
            )
        residual = self._compute_log_tail(self._add_event_axis(x), upper) - log_p
        x = x - (residual - residual.detach()).nan_to_num() / slope
        return self._add_event_axis(x.where(is_interior, endpoint)).to(dtype)

    def _compute_log_tail(self, value: Tensor, upper: Tensor) -> Tensor:
        """Return ln P(X > value) where ``upper`` is True, and ln P(X ≤ value) elsewhere."""
        raise NotImplementedError

    def _map_to_support(self, s: Tensor) -> tuple[Tensor, Tensor]:
        """Return x(s) and dx/ds, which maps ℝ onto the support with most mass at |s| < 1."""
        raise NotImplementedError

    def _add_event_axis(self, x: Tensor) -> Tensor:
        return x[..., None] if self.event_shape else x

    def _evaluate_tail(self, value: Parameter, upper: bool, log: bool) -> Tensor:
        value, dtype = self._validate_value(value)
        result = self._compute_log_tail(value, value.new_full((), upper, dtype=torch.bool))
        return self._broadcast_result(result if log else result.exp(), dtype)

    def _solve_quantile(self, log_p: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Return x with log tail ``log_p``, and the slope there, by bracketed Newton steps."""
        s = torch.zeros_like(log_p)
        low, high = s - 700, s + 700
        sign = torch.where(upper, -1.0, 1.0)
        for _ in range(_MAX_ITERATIONS):
            x, jacobian = self._map_to_support(s)
            log_tail = self._compute_log_tail(self._add_event_axis(x), upper)
            hazard = (self._compute_log_density(self._add_event_axis(x)) - log_tail).exp()
            residual = sign * (log_tail - log_p)
            low, high = s.where(residual < 0, low), s.where(residual > 0, high)
            newton_point = s - (residual / (hazard * jacobian)).clamp(-1 - s.abs(), 1 + s.abs())
            step = (
                newton_point.where((low < newton_point) & (newton_point < high), (low + high) / 2)
                - s
            )
            is_active = (residual.abs() > 1e-13 * (1 - log_p)) & (
                step.abs() > 1e-15 * (1 + s.abs())
            )
            if not is_active.any():
                break
            s = s + step * is_active
        return x, sign * hazard.clamp(min=torch.finfo(x.dtype).tiny)
