"""The likelihood families, in the form that all noise models use.

With s the level and y the logarithm of the shape parameter, each has

    ln p(r) = −(d/2)·ln(2πs) − log_normalizer(y) − weight(y) · kernel(r / (s · stretch(y)))

so that the data enter through a sum that depends on one number, s · stretch. Beside y, a family's
other coordinate is a, the logarithm of its scale: the variance where that is always finite, since
the data fix it whatever the shape, and otherwise the level.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ... import likelihoods
from ...errors import validate_choice

# The logarithm of each is this multiple of a, plus a function of the shape.
SCALE_POWERS = {"variance": 1.0, "level": 1.0, "alpha": -0.5, "delta": 0.5}
LOG_UNITS = {"log_": 1.0, "log10_": math.log(10)}


def split_name(name: str) -> tuple[str, float | None]:
    """The quantity that a name refers to and, for a logarithm, ln of its base.

    >>> split_name("log_zeta"), split_name("xi")
    (('zeta', 1.0), ('xi', None))
    """
    for prefix, unit in LOG_UNITS.items():
        if name.startswith(prefix):
            return name.removeprefix(prefix), unit
    return name, None


@dataclass(frozen=True)
class LikelihoodFamily(ABC):
    """A likelihood for points of ``dof`` real dimensions."""

    dof: int
    name: ClassVar[str]
    names: ClassVar[tuple[str, ...]]  # what a posterior lists
    prior_names: ClassVar[tuple[str, ...]]  # what can be given a prior
    scale_name: ClassVar[str] = "variance"  # e^a
    shape_name: ClassVar[str | None] = None  # e^y
    log10_shape_range: ClassVar[tuple[float, float]] = (0, 1)  # of the default prior, which is flat
    log_shape_unit: ClassVar[float] = 0.0  # y − ln(1/ξ² − 1)

    @staticmethod
    @abstractmethod
    def evaluate_kernel(x: Tensor) -> Tensor: ...

    def compute_log_stretch(self, y: Tensor) -> Tensor:
        return y

    @abstractmethod
    def compute_log_weight(self, y: Tensor) -> Tensor: ...

    def invert_log_weight(self, log_weight: Tensor) -> Tensor:
        """Return the y at which `compute_log_weight` equals `log_weight`."""
        return log_weight

    def compute_argument_shift(self, y: Tensor) -> Tensor:
        """ln(level · stretch) − a. That product is the argument of the kernel sum."""
        return self.compute_log_stretch(y) - self.compute_log_ratio(y)

    @abstractmethod
    def compute_log_normalizer(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def compute_excess(self, y: Tensor) -> Tensor:
        """The relative variance of the local noise level."""

    def compute_log_ratio(self, y: Tensor) -> Tensor:
        """a − ln level."""
        return torch.zeros_like(y)

    def compute_shift(self, name: str, y: Tensor) -> Tensor:
        """The function of shape in ln(a named scale) = power·(a − shift)."""
        return torch.zeros_like(y)

    def compute_log_xi(self, y: Tensor) -> Tensor:
        return logsigmoid(self.log_shape_unit - y) / 2

    def invert_log_xi(self, log_xi: Tensor) -> Tensor:
        """Return the y at which `compute_log_xi` equals `log_xi`."""
        return torch.expm1(-2 * log_xi).log() + self.log_shape_unit

    def compute_log_value(self, quantity: str, a: Tensor, y: Tensor) -> Tensor:
        if quantity == self.scale_name:
            return a
        if quantity in SCALE_POWERS:
            return SCALE_POWERS[quantity] * (a - self.compute_shift(quantity, y))
        if quantity == "excess":
            return self.compute_excess(y).log()
        return self.compute_log_xi(y) if quantity == "xi" else y

    def compute_value(self, name: str, a: Tensor, y: Tensor) -> Tensor:
        """A quantity, or its logarithm, such as ``"xi"`` or ``"log10_level"``."""
        if name == "excess":
            return self.compute_excess(y)
        if name == "xi" and self.shape_name:  # several times as fast as by way of its logarithm
            return likelihoods.xi_from_zeta((y - self.log_shape_unit).exp())
        quantity, unit = split_name(name)
        logarithm = self.compute_log_value(quantity, a, y)
        return logarithm.exp() if unit is None else logarithm / unit

    def has_quantity(self, name: str) -> bool:
        return split_name(name)[0] in self.names + self.prior_names


class HyperbolicFamily(LikelihoodFamily):
    name = "hyperbolic"
    names = ("variance", "level", "zeta", "xi", "excess")
    prior_names = ("variance", "level", "alpha", "delta", "zeta", "xi")
    shape_name = "zeta"
    log10_shape_range = (-2, 10)
    evaluate_kernel = staticmethod(likelihoods.hyperbolic_kernel)

    def compute_log_weight(self, y: Tensor) -> Tensor:
        return y

    def compute_log_normalizer(self, y: Tensor) -> Tensor:
        return likelihoods.hyperbolic_log_normalizer(y.exp(), self.dof)

    def compute_log_ratio(self, y: Tensor) -> Tensor:
        return likelihoods.log_variance_ratio(y.exp(), self.dof)

    def compute_shift(self, name: str, y: Tensor) -> Tensor:
        if name == "variance":
            return torch.zeros_like(y)
        return self.compute_log_ratio(y).add(y, alpha={"level": 0, "alpha": 1, "delta": -1}[name])

    def compute_excess(self, y: Tensor) -> Tensor:
        return likelihoods.excess_variance(y.exp(), self.dof)


class StudentTFamily(LikelihoodFamily):
    """Its ξ is (1 + ν/2)^(−1/2), which near the Gaussian limit is the hyperbolic one."""

    name = "student-t"
    names = ("variance", "level", "nu", "xi", "excess")
    prior_names = ("level", "nu", "xi")
    scale_name, shape_name = "level", "nu"
    log10_shape_range = (-0.5, 10)
    log_shape_unit = math.log(2)

    @staticmethod
    def evaluate_kernel(x: Tensor) -> Tensor:
        return x.log1p()

    def compute_log_weight(self, y: Tensor) -> Tensor:
        return ((y.exp() + self.dof) / 2).log()

    def invert_log_weight(self, log_weight: Tensor) -> Tensor:
        return (2 * log_weight.exp() - self.dof).clamp(min=1e-100).log()

    def compute_log_normalizer(self, y: Tensor) -> Tensor:
        return likelihoods.student_t_log_normalizer(y.exp(), self.dof)

    def compute_shift(self, name: str, y: Tensor) -> Tensor:
        if name == "level":
            return torch.zeros_like(y)
        return torch.log1p(-(2 * (-y).exp()).clamp(max=1))

    def compute_drift(self, y: Tensor) -> Tensor:
        """Return the optimal ln level as a function of `y`, up to a constant."""
        return -2 / self.dof * torch.log1p(self.dof * (-y).exp())

    def compute_excess(self, y: Tensor) -> Tensor:
        return 2 / (y.exp() - 4).clamp(min=0)


class WhittleFamily(LikelihoodFamily):
    """The Gaussian likelihood. It has no shape, and ignores y."""

    name = "whittle"
    names = ("variance", "level", "xi", "excess")
    prior_names = ("variance", "level")

    @staticmethod
    def evaluate_kernel(x: Tensor) -> Tensor:
        return x / 2

    def compute_log_stretch(self, y: Tensor) -> Tensor:
        return torch.zeros_like(y)

    compute_log_weight = compute_log_normalizer = compute_log_stretch

    def compute_log_xi(self, y: Tensor) -> Tensor:
        return 0 * y - math.inf  # NaN stays NaN

    def compute_excess(self, y: Tensor) -> Tensor:
        return (0 * y).abs()


FAMILIES: dict[str, type[LikelihoodFamily]] = {
    family.name: family for family in (HyperbolicFamily, WhittleFamily, StudentTFamily)
}


def create_family(name: str, dof: int) -> LikelihoodFamily:
    validate_choice(name, "likelihood", FAMILIES)
    return FAMILIES[name](dof)
