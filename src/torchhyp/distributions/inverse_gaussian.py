"""The generalised inverse Gaussian distribution."""

import math
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import constraints

from .base import Parameter, Shape
from .entropy import compute_mixing_entropy
from .mixing import MixingDistribution, safe_sqrt
from .sampling import sample_log_mixing
from .tails import compute_log_mixing_tail
from .univariate import UnivariateDistribution


class GeneralizedInverseGaussian(UnivariateDistribution):
    """p(x) ∝ x^(λ−1)·exp(−(χ/x + ψx)/2) on x > 0.

    χ = 0 with λ > 0 is Gamma(λ, rate ψ/2), ψ = 0 with λ < 0 is InverseGamma(−λ, rate χ/2), and
    λ = −½ is the inverse Gaussian.

    >>> gig = GeneralizedInverseGaussian(-0.5, chi=4.0, psi=1.0)
    >>> gig.mean, gig.cdf(2.0)
    (tensor(2.), tensor(0.6277))
    """

    arg_constraints = {  # noqa: RUF012
        "lam": constraints.real,
        "chi": constraints.nonnegative,
        "psi": constraints.nonnegative,
    }
    support = constraints.positive
    _joint_constraint = "chi > 0 (≥ if lam > 0) and psi > 0 (≥ if lam < 0)"
    lam: Tensor
    chi: Tensor
    psi: Tensor

    def __init__(
        self, lam: Parameter, chi: Parameter, psi: Parameter, validate_args: bool | None = None
    ) -> None:
        super().__init__({"lam": lam, "chi": chi, "psi": psi}, (), validate_args)

    @classmethod
    def from_scipy(cls, p: Parameter, b: Parameter, scale: Parameter = 1.0) -> Self:
        """The distribution ``scipy.stats.geninvgauss(p, b, scale=scale)``."""
        return cls(p, b * scale, b / scale)

    def to_scipy(self) -> dict[str, Any]:
        """Keywords for ``scipy.stats.geninvgauss``, which has no χ = 0 or ψ = 0."""
        lam, delta, gamma = self._build_mixing()
        return self._convert_for_scipy(p=lam, b=delta * gamma, scale=delta / gamma)

    @property
    def mean(self) -> Tensor:
        return self._broadcast_statistic(self._build_mixing().compute_moments()[0])

    @property
    def variance(self) -> Tensor:
        return self._broadcast_statistic(self._build_mixing().compute_moments()[1])

    @property
    def mode(self) -> Tensor:
        lam, chi, psi = self._get_float64("lam", "chi", "psi")
        total = (lam - 1).abs() + safe_sqrt((lam - 1).square() + chi * psi)
        is_above_one = lam > 1
        denominator = torch.where(is_above_one, psi, total.masked_fill(total == 0, 1))
        return self._broadcast_statistic(torch.where(is_above_one, total, chi) / denominator)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        draws = sample_log_mixing(self._build_mixing(), self._extended_shape(sample_shape)).exp()
        limits = torch.finfo(self._options["dtype"])
        return draws.clamp(limits.tiny, limits.max).to(self._options["dtype"])

    def _compute_entropy(self) -> Tensor:
        return compute_mixing_entropy(self._build_mixing())

    def _compute_log_density(self, value: Tensor) -> Tensor:
        mixing, is_outside = self._build_mixing(), (value <= 0) | (value == math.inf)
        u = value.masked_fill(is_outside, 1).log()
        log_density = mixing.compute_log_kernel(u) - u - mixing.compute_log_normalizer()
        return log_density.masked_fill(is_outside, -math.inf)

    def _compute_log_tail(self, value: Tensor, upper: Tensor) -> Tensor:
        return compute_log_mixing_tail(self._build_mixing(), value.clamp(min=0).log(), upper)

    def _map_to_support(self, s: Tensor) -> tuple[Tensor, Tensor]:
        centered = self._build_mixing().center_at_mode()
        x = (centered.mode + centered.width * s).exp()
        return x, centered.width * x

    def _build_mixing(self) -> MixingDistribution:
        lam, chi, psi = self._get_float64("lam", "chi", "psi")
        return MixingDistribution(lam, safe_sqrt(chi), safe_sqrt(psi))
