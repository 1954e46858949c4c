"""The symmetric hyperbolic distribution, by standard deviation and ξ."""

import math
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import constraints

from ..errors import InputError
from ..likelihoods import (
    compute_hyperbolic_shape,
    hyperbolic_log_prob_by_xi_squared,
    xi_from_zeta,
    zeta_from_xi,
)
from .base import Parameter, Shape, convert_to_tensors, infer_tensor_options
from .entropy import compute_hyperbolic_entropy
from .mixing import MixingDistribution
from .sampling import sample_local_scale, sample_standard_normal
from .tails import compute_log_mixture_tail, log_normal_cdf
from .univariate import UnivariateDistribution

# Below this ξ, w is constant to within the rounding of the integrals over it.
_GAUSSIAN_XI_THRESHOLD = 1e-6


class Hyperbolic(UnivariateDistribution):
    """The symmetric hyperbolic distribution: Gaussian at ξ = 0, and Laplace at ξ = 1.

    ``loc`` and ``scale`` broadcast to [..., d]; the last axis is the event, and ``scale`` is the
    true standard deviation of each component. ``xi`` is [...], one per event. If ``loc`` and
    ``scale`` are both scalars, so is the event. The components share one random variance, so they
    are uncorrelated but not independent:

        ln p = const − α·√(δ² + Σ((x − loc)/scale)²),    ξ = (1 + αδ)^(−1/2)

    With ``elementwise``, each element is an event of its own, as in ``Normal``: all three
    parameters broadcast to the batch. That is the form for data in a Pyro plate.

    >>> noise = Hyperbolic(torch.zeros(2), 1.0, xi=torch.tensor([0.0, 0.5, 1.0]))
    >>> noise.log_prob(torch.tensor([6.0, 8.0]))
    tensor([-51.8379, -21.6744, -18.0598])
    >>> Hyperbolic(torch.zeros(2), 1.0, 0.5, elementwise=True).batch_shape
    torch.Size([2])
    """

    arg_constraints = {  # noqa: RUF012
        "loc": constraints.real_vector,
        "scale": constraints.independent(constraints.positive, 1),
        "xi": constraints.unit_interval,
    }
    support: constraints.Constraint = constraints.real_vector
    loc: Tensor
    scale: Tensor
    xi: Tensor

    def __init__(
        self,
        loc: Parameter,
        scale: Parameter,
        xi: Parameter,
        validate_args: bool | None = None,
        *,
        elementwise: bool = False,
    ) -> None:
        options = infer_tensor_options(loc, scale, xi)
        vectors = [torch.as_tensor(value, **options) for value in (loc, scale)]
        try:
            event_shape = () if elementwise else torch.broadcast_tensors(*vectors)[0].shape[-1:]
        except RuntimeError:
            raise InputError(
                f"loc= of shape {tuple(vectors[0].shape)} and scale= of {tuple(vectors[1].shape)} "
                "must broadcast; for one scale per event, pass scale[..., None]",
                parameters=("loc", "scale"),
            ) from None
        if event_shape:
            loc, scale = (v.expand(*v.shape[:-1], *event_shape) for v in vectors)
        else:
            if type(self) is Hyperbolic:
                self.__class__ = ElementwiseHyperbolic
            self.support = constraints.real
            scalars = {"loc": constraints.real, "scale": constraints.positive}
            self.arg_constraints = self.arg_constraints | scalars
        super().__init__({"loc": loc, "scale": scale, "xi": xi}, event_shape, validate_args)

    @classmethod
    def from_alpha_delta(
        cls, loc: Parameter, alpha: Parameter, delta: Parameter, validate_args: bool | None = None
    ) -> Self:
        """The distribution with ln p = const − α·√(δ² + |x − loc|²); α and δ are one per event."""
        loc, alpha, delta = convert_to_tensors(loc, alpha, delta)
        if validate_args is not False and not ((alpha > 0) & (delta >= 0)).all():
            message = f"alpha={alpha} must be positive and delta={delta} non-negative"
            raise InputError(message, parameters=("alpha", "delta"))
        if loc.ndim == 0 and alpha.ndim + delta.ndim > 0:
            message = "loc= needs an event axis, [..., d], if alpha= or delta= is a batch"
            raise InputError(message, parameters=("loc", "alpha", "delta"))
        xi = xi_from_zeta(alpha.double() * delta)
        _, curvature, _ = compute_hyperbolic_shape(xi.square(), loc.shape[-1] if loc.ndim else 1)
        scale = (curvature.rsqrt() / alpha).to(loc)
        return cls(loc, scale[..., None] if loc.ndim else scale, xi.to(loc), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        loc, scale = self._get_float64("loc", "scale")
        local_scale = sample_local_scale(
            self._build_mixing(), torch.Size(sample_shape) + self.batch_shape
        )
        local_scale = self._add_event_axis(local_scale)
        noise = sample_standard_normal(local_scale.expand(self._extended_shape(sample_shape)))
        return torch.addcmul(loc, scale, local_scale * noise).to(self._options["dtype"])

    def _compute_entropy(self) -> Tensor:
        scale, xi = self._get_float64("scale", "xi")
        entropy = compute_hyperbolic_entropy(xi.square(), self.event_shape.numel())
        return entropy + self._sum_over_event(scale.log())

    def _compute_log_density(self, value: Tensor) -> Tensor:
        loc, scale, xi = self._get_float64("loc", "scale", "xi")
        r = self._sum_over_event(((value - loc) / scale).square())
        is_infinite, dof = r == math.inf, self.event_shape.numel()
        log_density = hyperbolic_log_prob_by_xi_squared(
            r.masked_fill(is_infinite, 0), r.new_ones(()), xi.square(), dof
        )
        log_density = log_density - self._sum_over_event(scale.log())
        return log_density.masked_fill(is_infinite, -math.inf)

    def _compute_log_tail(self, value: Tensor, upper: Tensor) -> Tensor:
        if self.event_shape.numel() != 1:
            raise NotImplementedError("the distribution function is defined for d = 1 only")
        loc, scale, xi = self._get_float64("loc", "scale", "xi")
        y = self._sum_over_event((value - loc) / scale)
        mixed = compute_log_mixture_tail(self._build_mixing(), y.new_zeros(()), y, upper)
        return torch.where(xi < _GAUSSIAN_XI_THRESHOLD, log_normal_cdf(y.where(~upper, -y)), mixed)

    def _map_to_support(self, s: Tensor) -> tuple[Tensor, Tensor]:
        loc, scale = map(self._sum_over_event, self._get_float64("loc", "scale"))
        return loc + scale * s.sinh(), scale * s.cosh()

    def _sum_over_event(self, values: Tensor) -> Tensor:
        return values.sum(-1) if self.event_shape else values

    def _build_mixing(self) -> MixingDistribution:
        """Return the distribution of the shared variance, scaled to a mean of 1."""
        xi, dof = (
            self._get_float64("xi")[0].clamp(min=_GAUSSIAN_XI_THRESHOLD),
            self.event_shape.numel(),
        )
        alpha = compute_hyperbolic_shape(xi.square(), dof)[1].rsqrt()
        return MixingDistribution(xi.new_tensor((dof + 1) / 2), zeta_from_xi(xi) / alpha, alpha)


class ElementwiseHyperbolic(Hyperbolic):
    """The class of a ``Hyperbolic`` whose events are scalars.

    Pyro's reparameterizers rebuild a distribution as ``type(distribution)(**parameters)``, so the
    type must determine whether the parameters' last axis is a batch or an event.
    """

    def __init__(self, *arguments: Any, elementwise: bool = True, **keywords: Any) -> None:
        super().__init__(*arguments, elementwise=elementwise, **keywords)
