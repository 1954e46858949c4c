"""The multivariate generalised hyperbolic distribution."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from ..errors import InputError
from .base import Float64Distribution, Parameter, Shape, infer_tensor_options
from .entropy import compute_mixture_entropy
from .mixing import (
    MixingDistribution,
    compute_log_mixture_density,
    compute_mixture_moments,
    safe_divide,
    safe_sqrt,
    weight_moment,
)
from .sampling import sample_local_scale, sample_standard_normal


class MultivariateGeneralizedHyperbolic(Float64Distribution):
    """The distribution of μ + wΔβ + √w·Δ^½·z in d dimensions, with z normal and w ~ GIG(λ, δ², γ²).

    With γ² = α² − βᵀΔβ and q² = δ² + (x − μ)ᵀΔ⁻¹(x − μ), its density is

        (γ/δ)^λ·K_{λ−d/2}(αq)·(q/α)^(λ−d/2)·exp(βᵀ(x − μ)) / ((2π)^(d/2)·√det Δ·K_λ(δγ))

    ``beta`` and ``loc`` are [..., d]. Δ is the identity unless it is given, as ``dispersion`` or as
    its Cholesky factor ``scale_tril``. The convention det Δ = 1 makes the parameters unique, but
    the density is normalised for any Δ. An optional ``scale`` [..., d] multiplies x − μ, and is
    absorbed in β and Δ.

    >>> zeros = torch.zeros(2)
    >>> bivariate = MultivariateGeneralizedHyperbolic(1.5, 2.0, zeros, 1.0, zeros)
    >>> bivariate.log_prob(torch.ones(2)), bivariate.variance
    (tensor(-3.0143), tensor([1.0833, 1.0833]))
    """

    arg_constraints = {  # noqa: RUF012
        "lam": constraints.real,
        "alpha": constraints.nonnegative,
        "beta": constraints.real_vector,
        "delta": constraints.nonnegative,
        "loc": constraints.real_vector,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    _joint_constraint = "βᵀΔβ < alpha² (≤ if lam < 0) and delta > 0 (≥ if lam > 0)"
    lam: Tensor
    alpha: Tensor
    beta: Tensor
    delta: Tensor
    loc: Tensor
    scale_tril: Tensor

    def __init__(
        self,
        lam: Parameter,
        alpha: Parameter,
        beta: Parameter,
        delta: Parameter,
        loc: Parameter,
        dispersion: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
        *,
        scale: Parameter | None = None,
    ) -> None:
        options = infer_tensor_options(lam, alpha, beta, delta, loc, dispersion, scale_tril, scale)
        beta, loc = torch.as_tensor(beta, **options), torch.as_tensor(loc, **options)
        if scale_tril is not None:
            if dispersion is not None:
                message = "dispersion= and scale_tril= are mutually exclusive"
                raise InputError(message, parameters=("dispersion", "scale_tril"))
            scale_tril = _convert_to_square_matrix("scale_tril", scale_tril, options)
        elif dispersion is not None:
            dispersion = _convert_to_square_matrix("dispersion", dispersion, options)
            definite = constraints.positive_definite
            if validate_args is not False and not definite.check(dispersion).all():
                message = "dispersion= must be symmetric and positive definite"
                raise InputError(message, parameters=("dispersion",))
            scale_tril = torch.linalg.cholesky(dispersion)
        sizes = {size for t in (beta, loc, scale_tril) if t is not None for size in t.shape[-1:]}
        if len(sizes) != 1:
            message = f"beta=, loc= and dispersion= must have one event size, not {sorted(sizes)}"
            raise InputError(message, parameters=("beta", "loc", "dispersion"))
        (dof,) = sizes
        scale_tril = torch.eye(dof, **options) if scale_tril is None else scale_tril
        if scale is not None:
            scale = torch.as_tensor(scale, **options)
            beta, scale_tril = beta / scale, scale_tril * scale[..., None]
        parameters = {
            "lam": lam,
            "alpha": alpha,
            "beta": beta.expand(*beta.shape[:-1], dof),
            "delta": delta,
            "loc": loc.expand(*loc.shape[:-1], dof),
            "scale_tril": scale_tril,
        }
        super().__init__(parameters, (dof,), validate_args)

    @property
    def dispersion(self) -> Tensor:
        """Δ."""
        return self.scale_tril @ self.scale_tril.mT

    @property
    def xi(self) -> Tensor:
        """ξ = (1 + δγ)^(−1/2): 0 is Gaussian."""
        return self._broadcast_statistic(self._build_mixing().compute_xi())

    @property
    def chi(self) -> Tensor:
        """χ = ξβ/α, [..., d]."""
        return self.xi[..., None] * safe_divide(self.beta, self.alpha[..., None])

    @property
    def mean(self) -> Tensor:
        return self._broadcast_statistic(
            self._get_float64("loc")[0] + self._compute_moments()[0], *self.event_shape
        )

    @property
    def variance(self) -> Tensor:
        return self._broadcast_statistic(self._compute_moments()[1], *self.event_shape)

    @property
    def covariance_matrix(self) -> Tensor:
        """E[w]·Δ + Var[w]·(Δβ)(Δβ)ᵀ."""
        (tril,) = self._get_float64("scale_tril")
        mean, variance = (
            moment[..., None, None] for moment in self._build_mixing().compute_moments()
        )
        drift = _multiply_matrix_vector(tril, self._whiten_beta())
        skew = weight_moment(drift[..., :, None] * drift[..., None, :], variance)
        return self._broadcast_statistic(
            weight_moment(tril @ tril.mT, mean) + skew, *self.event_shape * 2
        )

    @property
    def scale(self) -> Tensor:
        """1, since the constructor's ``scale`` is absorbed in β and Δ."""
        return torch.ones_like(self.loc)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        loc, tril = self._get_float64("loc", "scale_tril")
        shape = self._extended_shape(sample_shape)
        local_scale = sample_local_scale(self._build_mixing(), shape[:-1])[..., None]
        whitened = local_scale * torch.addcmul(
            sample_standard_normal(local_scale.expand(shape)), local_scale, self._whiten_beta()
        )
        return (loc + _multiply_matrix_vector(tril, whitened)).to(self._options["dtype"])

    def _compute_entropy(self) -> Tensor:
        alpha, tril = self._get_float64("alpha", "scale_tril")
        skew = safe_sqrt(self._whiten_beta().square().sum(-1))
        entropy = compute_mixture_entropy(self._build_mixing(), alpha, skew, tril.shape[-1])
        return entropy + tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)

    def _compute_log_density(self, value: Tensor) -> Tensor:
        alpha, beta, loc, tril = self._get_float64("alpha", "beta", "loc", "scale_tril")
        mixing, y, is_infinite = self._build_mixing(), value - loc, value.isinf().any(-1)
        y = y.masked_fill(is_infinite[..., None], 0)
        identity = torch.eye(y.shape[-1], dtype=y.dtype, device=y.device)
        r = (
            _multiply_matrix_vector(torch.linalg.solve_triangular(tril, identity, upper=False), y)
            .square()
            .sum(-1)
        )
        radius = safe_sqrt(mixing.delta.square() + r)
        skew = self._whiten_beta().square().sum(-1)
        log_drop = (
            alpha * safe_divide(r, radius + mixing.delta)
            + mixing.delta * safe_divide(skew, alpha + mixing.gamma)
            - (beta * y).sum(-1)
        )
        log_density = compute_log_mixture_density(mixing, alpha, radius, log_drop, y.shape[-1])
        log_density = log_density - tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        return log_density.masked_fill(is_infinite, -torch.inf)

    def _compute_moments(self) -> tuple[Tensor, Tensor]:
        (tril,) = self._get_float64("scale_tril")
        mixing = MixingDistribution(*(value[..., None] for value in self._build_mixing()))
        return compute_mixture_moments(
            mixing, _multiply_matrix_vector(tril, self._whiten_beta()), tril.square().sum(-1)
        )

    def _whiten_beta(self) -> Tensor:
        """Return the vector whose squared norm is βᵀΔβ."""
        beta, tril = self._get_float64("beta", "scale_tril")
        return _multiply_matrix_vector(tril.mT, beta)

    def _build_mixing(self) -> MixingDistribution:
        lam, alpha, delta = self._get_float64("lam", "alpha", "delta")
        gamma_squared = alpha.square() - self._whiten_beta().square().sum(-1)
        # An α that was computed as √(βᵀΔβ) may have been rounded to just below it.
        tolerance = 8 * torch.finfo(self._options["dtype"]).eps * alpha.square()
        return MixingDistribution(
            lam,
            delta,
            safe_sqrt(
                gamma_squared.masked_fill((gamma_squared < 0) & (gamma_squared >= -tolerance), 0)
            ),
        )


def _convert_to_square_matrix(name: str, values: Tensor, options: dict[str, Any]) -> Tensor:
    matrix = torch.as_tensor(values, **options)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        message = f"{name}= must have shape [..., d, d], not {tuple(matrix.shape)}"
        raise InputError(message, parameters=(name,))
    return matrix


def _multiply_matrix_vector(matrix: Tensor, vector: Tensor) -> Tensor:
    """Multiply with broadcasting, without copying ``matrix`` for each vector."""
    if matrix.ndim == 2:
        return vector @ matrix.mT
    return torch.einsum("...ij,...j->...i", matrix, vector)
