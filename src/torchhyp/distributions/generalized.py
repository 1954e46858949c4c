"""The univariate generalised hyperbolic distribution."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from ..errors import InputError, validate_positive
from ..likelihoods import zeta_from_xi
from ..special.tracing import memoize_scalar_calls
from .base import Parameter, Shape, convert_to_tensors
from .entropy import compute_mixture_entropy
from .fitting import MaximumLikelihoodFit, maximize_likelihood
from .mixing import (
    MixingDistribution,
    compute_axial_log_drop,
    compute_log_mixture_density,
    compute_mixture_moments,
    safe_divide,
    safe_hypot,
    safe_sqrt,
)
from .sampling import sample_local_scale, sample_standard_normal
from .tails import compute_log_mixture_tail
from .univariate import UnivariateDistribution


class BoundaryWarning(UserWarning):
    """The likelihood is greatest at a limit of the family, where some parameters are arbitrary."""


class GeneralizedHyperbolic(UnivariateDistribution):
    """p(x) ∝ q^(λ−½)·K_{λ−½}(αq)·exp(β(x − μ)), where q = √(δ² + (x − μ)²).

    α sets the steepness of the tails, β the skew, δ the width of the core, and μ = ``loc``.
    It needs |β| < α and δ > 0, except that λ > 0 allows δ = 0 and λ < 0 allows |β| = α.
    An optional ``scale`` multiplies x − μ, and is absorbed in α, β and δ.

    >>> skewed = GeneralizedHyperbolic(1.0, alpha=3.0, beta=2.0, delta=1.0, loc=0.0)
    >>> skewed.log_prob(85.0), skewed.sf(85.0), skewed.xi
    (tensor(-83.7320), tensor(4.3227e-37), tensor(0.5559))
    """

    arg_constraints = {  # noqa: RUF012
        "lam": constraints.real,
        "alpha": constraints.nonnegative,
        "beta": constraints.real,
        "delta": constraints.nonnegative,
        "loc": constraints.real,
    }
    support = constraints.real
    _joint_constraint = "|beta| < alpha (≤ if lam < 0) and delta > 0 (≥ if lam > 0)"
    lam: Tensor
    alpha: Tensor
    beta: Tensor
    delta: Tensor
    loc: Tensor

    def __init__(
        self,
        lam: Parameter,
        alpha: Parameter,
        beta: Parameter,
        delta: Parameter,
        loc: Parameter = 0.0,
        validate_args: bool | None = None,
        *,
        scale: Parameter | None = None,
    ) -> None:
        if isinstance(scale, float | int):
            validate_positive(scale, "scale")
        if scale is not None:
            alpha, beta, delta = alpha / scale, beta / scale, delta * scale
        parameters = {"lam": lam, "alpha": alpha, "beta": beta, "delta": delta, "loc": loc}
        super().__init__(parameters, (), validate_args)

    @staticmethod
    def hyperbolic(
        alpha: Parameter, beta: Parameter, delta: Parameter, loc: Parameter = 0.0
    ) -> "GeneralizedHyperbolic":
        """λ = 1: the log density is a hyperbola."""
        return GeneralizedHyperbolic(1.0, alpha, beta, delta, loc)

    @staticmethod
    def nig(
        alpha: Parameter, beta: Parameter, delta: Parameter, loc: Parameter = 0.0
    ) -> "GeneralizedHyperbolic":
        """λ = −½: the normal inverse Gaussian distribution."""
        return GeneralizedHyperbolic(-0.5, alpha, beta, delta, loc)

    @staticmethod
    def variance_gamma(
        lam: Parameter, alpha: Parameter, beta: Parameter, loc: Parameter = 0.0
    ) -> "GeneralizedHyperbolic":
        """δ = 0, for λ > 0. With λ = 1 it is the skew Laplace distribution."""
        return GeneralizedHyperbolic(lam, alpha, beta, 0.0, loc)

    @staticmethod
    def student_t(
        df: Parameter, loc: Parameter = 0.0, scale: Parameter = 1.0, beta: Parameter = 0.0
    ) -> "GeneralizedHyperbolic":
        """λ = −df/2, α = |β| and δ = scale·√df. Any β but 0 gives the skew Student-t."""
        alpha = beta.abs() if isinstance(beta, Tensor) else abs(beta)
        return GeneralizedHyperbolic(-df / 2, alpha, beta, scale * df**0.5, loc)

    @staticmethod
    def from_shape(
        chi: Parameter,
        xi: Parameter,
        lam: Parameter = 1.0,
        mean: Parameter = 0.0,
        stddev: Parameter = 1.0,
    ) -> "GeneralizedHyperbolic":
        """The distribution at (χ, ξ) inside the shape triangle, 0 ≤ |χ| < ξ < 1."""
        chi, xi, lam, mean, stddev = convert_to_tensors(chi, xi, lam, mean, stddev)
        if not ((chi.abs() < xi) & (xi < 1)).all():
            message = f"chi={chi} and xi={xi} must satisfy |chi| < xi < 1"
            raise InputError(message, parameters=("chi", "xi"))
        alpha = zeta_from_xi(xi) * xi * ((xi - chi) * (xi + chi)).rsqrt()
        standard = GeneralizedHyperbolic(lam, alpha, alpha * chi / xi, 1.0)
        delta = stddev / standard.stddev
        loc = mean - delta * standard.mean
        return GeneralizedHyperbolic(lam, alpha / delta, standard.beta / delta, delta, loc)

    @staticmethod
    def from_scipy(
        p: Parameter, a: Parameter, b: Parameter, loc: Parameter = 0.0, scale: Parameter = 1.0
    ) -> "GeneralizedHyperbolic":
        """The distribution ``scipy.stats.genhyperbolic(p, a, b, loc, scale)``."""
        return GeneralizedHyperbolic(p, a / scale, b / scale, scale, loc)

    def to_scipy(self) -> dict[str, Any]:
        """Keywords for ``scipy.stats.genhyperbolic``, which has no δ = 0."""
        lam, alpha, beta, delta, loc = self._get_float64(*self.arg_constraints)
        return self._convert_for_scipy(p=lam, a=alpha * delta, b=beta * delta, loc=loc, scale=delta)

    @staticmethod
    def fit(data: Any, lam: Parameter | None = None) -> "FittedGeneralizedHyperbolic":
        """Maximum likelihood for each sample in ``data[..., n]``, with λ fixed or, if None, free.

        A fit at a limit of the family raises a ``BoundaryWarning``. In a batch, a sample that is
        constant or not finite gets NaN parameters and does not affect the others.

        >>> data = GeneralizedHyperbolic.nig(2.0, 1.0, 1.0).sample((3, 5000))
        >>> fitted = GeneralizedHyperbolic.fit(data, lam=-0.5)
        >>> fitted.batch_shape, fitted.on_boundary
        (torch.Size([3]), tensor([False, False, False]))
        """
        fitted = FittedGeneralizedHyperbolic(maximize_likelihood(data, lam))
        fit_count = fitted.converged.numel()
        for limit, is_reached in fitted.boundaries.items():
            if count := int(is_reached.sum()):
                message = f"{count} of {fit_count} fits lie on the {limit} boundary of the family"
                warnings.warn(message, BoundaryWarning, stacklevel=2)
        if count := int((~fitted.converged).sum()):
            message = (
                f"{count} of {fit_count} fits did not converge, or had constant or non-finite data"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return fitted

    @property
    def xi(self) -> Tensor:
        """ξ = (1 + δ·√(α² − β²))^(−1/2), the height in the shape triangle: 0 is Gaussian."""
        return self._broadcast_statistic(self._build_mixing().compute_xi())

    @property
    def chi(self) -> Tensor:
        """χ = ξβ/α, the skew coordinate of the shape triangle."""
        return self.xi * safe_divide(self.beta, self.alpha)

    @property
    def mean(self) -> Tensor:
        beta, loc = self._get_float64("beta", "loc")
        return self._broadcast_statistic(
            loc + compute_mixture_moments(self._build_mixing(), beta, 1.0)[0]
        )

    @property
    def variance(self) -> Tensor:
        return self._broadcast_statistic(self._compute_variance())

    @property
    def stddev(self) -> Tensor:
        return self._broadcast_statistic(self._compute_variance().sqrt())

    @property
    def scale(self) -> Tensor:
        """1, since the constructor's ``scale`` is absorbed in α, β and δ."""
        return torch.ones_like(self.loc)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        beta, loc = self._get_float64("beta", "loc")
        local_scale = sample_local_scale(self._build_mixing(), self._extended_shape(sample_shape))
        draws = (
            sample_standard_normal(local_scale)
            .addcmul_(beta, local_scale)
            .mul_(local_scale)
            .add_(loc)
        )
        return draws.to(self._options["dtype"])

    def _compute_entropy(self) -> Tensor:
        alpha, beta = self._get_float64("alpha", "beta")
        return compute_mixture_entropy(self._build_mixing(), alpha, beta.abs(), 1)

    def _compute_log_density(self, value: Tensor) -> Tensor:
        alpha, beta, loc = self._get_float64("alpha", "beta", "loc")
        mixing, is_infinite = self._build_mixing(), value.isinf()
        y = value.masked_fill(is_infinite, 0) - loc
        radius = safe_hypot(mixing.delta, y)
        sign = torch.ones_like(y).copysign(y.detach())
        beta = sign * beta
        log_drop = compute_axial_log_drop(mixing, alpha, beta, alpha - beta, sign * y, radius)
        log_density = compute_log_mixture_density(mixing, alpha, radius, log_drop, 1)
        return log_density.masked_fill(is_infinite, -math.inf)

    def _compute_log_tail(self, value: Tensor, upper: Tensor) -> Tensor:
        beta, loc = self._get_float64("beta", "loc")
        return compute_log_mixture_tail(self._build_mixing(), beta, value - loc, upper)

    def _map_to_support(self, s: Tensor) -> tuple[Tensor, Tensor]:
        beta, loc = self._get_float64("beta", "loc")
        centered = self._build_mixing().center_at_mode()
        w = centered.mode.exp()
        width = w.sqrt() + beta.abs() * w * centered.width
        return loc + beta * w + width * s.sinh(), width * s.cosh()

    def _compute_variance(self) -> Tensor:
        return compute_mixture_moments(self._build_mixing(), self._get_float64("beta")[0], 1.0)[1]

    def _build_mixing(self) -> MixingDistribution:
        lam, alpha, beta, delta = self._get_float64("lam", "alpha", "beta", "delta")
        return MixingDistribution(lam, delta, _compute_gamma(alpha, beta))


@memoize_scalar_calls
def _compute_gamma(alpha: Tensor, beta: Tensor) -> Tensor:
    """γ = √(α² − β²)."""
    return safe_sqrt(alpha - beta) * safe_sqrt(alpha + beta)


class FittedGeneralizedHyperbolic(GeneralizedHyperbolic):
    """The result of ``GeneralizedHyperbolic.fit``: the distribution and its fit diagnostics.

    Attributes:
        log_likelihood: ln L at the maximum.
        converged: whether the maximum was reached.
        boundaries: for each limit of the family, by name, whether the fit lies on it.
        on_boundary: whether it lies on any.
    """

    def __init__(self, estimate: MaximumLikelihoodFit) -> None:
        is_valid = bool(estimate.log_likelihood.isfinite().all())
        lam, alpha, beta, delta, loc = estimate.parameters
        super().__init__(lam, alpha, beta, delta, loc, validate_args=None if is_valid else False)
        self.log_likelihood = estimate.log_likelihood
        self.converged = estimate.converged
        self.boundaries = estimate.boundaries
        self.on_boundary = torch.stack(list(self.boundaries.values())).any(0)
