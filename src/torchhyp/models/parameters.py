"""The map from coordinates to named quantities. A posterior stores it without the data."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import Tensor
from torch.distributions import Distribution

from ..errors import InputError
from .noise.families import (
    SCALE_POWERS,
    LikelihoodFamily,
    StudentTFamily,
    create_family,
    split_name,
)

PARAMETER_CLASSES: dict[str, type["Parameters"]] = {}  # by storage key


class GridQuantiles(Protocol):
    """Quantiles ``[element, q]`` of the posterior that quadrature computes."""

    def compute_shape_quantile(self, q: Tensor) -> Tensor: ...

    def compute_scale_quantile(
        self, q: Tensor, shift: Callable[[Tensor], Tensor] | None
    ) -> Tensor: ...


class Parameters(ABC):
    """Named quantities as functions of ``z[..., *batch, P]``."""

    element_dims: ClassVar[tuple[str, ...]] = ()  # the batch axes that the model itself adds
    storage_key: ClassVar[str]  # unique; a class without its own is restored as plain named draws

    def __init_subclass__(cls) -> None:
        if "storage_key" in vars(cls):
            PARAMETER_CLASSES[cls.storage_key] = cls

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]: ...

    @property
    def sampled_names(self) -> tuple[str, ...]:
        """Quantities that determine z; plots show them by default."""
        return self.names

    def has_quantity(self, name: str) -> bool:
        return name in self.names

    def get_event_dims(self, name: str) -> tuple[str, ...]:
        """The axes of a quantity that follow the batch."""
        return ()

    @abstractmethod
    def compute_value(self, name: str, z: Tensor) -> Tensor: ...

    def compute_grid_quantile(self, name: str, grid: GridQuantiles, q: Tensor) -> Tensor | None:
        """Return exact quantiles ``[element, q]``, or None if only draws can give them."""
        return None

    def curve(self, name: str, z: Tensor, frequencies: Tensor) -> Tensor:
        raise InputError("this model's parameters are not functions of frequency")

    def to_json(self) -> dict[str, Any]:
        """Return the fields that `from_json` needs, if the class has a `storage_key`."""
        return {}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(**fields)


@dataclass(frozen=True)
class SiteParameters(Parameters):
    """z concatenates the priors' variables. A size of None denotes a scalar."""

    sizes: dict[str, int | None]
    storage_key = "sites"

    @classmethod
    def from_priors(cls, priors: Mapping[str, Distribution]) -> Self:
        shapes = {name: prior.event_shape for name, prior in priors.items()}
        if not shapes or any(len(shape) > 1 for shape in shapes.values()):
            raise InputError("a model needs at least one prior, each over a scalar or a vector")
        return cls({name: shape[0] if shape else None for name, shape in shapes.items()})

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.sizes)

    def get_event_dims(self, name: str) -> tuple[str, ...]:
        return (f"{name}_index",) if self.sizes[name] else ()

    def compute_value(self, name: str, z: Tensor) -> Tensor:
        return self.split(z)[name]

    def split(self, z: Tensor) -> dict[str, Tensor]:
        parts = z.split([size or 1 for size in self.sizes.values()], -1)
        return {
            name: part if size else part.squeeze(-1)
            for (name, size), part in zip(self.sizes.items(), parts, strict=True)
        }

    def join(self, values: Mapping[str, Tensor]) -> Tensor:
        sizes = self.sizes.items()
        return concatenate_broadcast(
            [values[name] if size else values[name][..., None] for name, size in sizes]
        )

    def to_json(self) -> dict[str, Any]:
        return {"sizes": self.sizes}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(fields["sizes"])


@dataclass(frozen=True)
class NoiseParameters(Parameters):
    """A likelihood's scale and shape, at frequencies that a subclass's fields define."""

    family: LikelihoodFamily

    @property
    def names(self) -> tuple[str, ...]:
        return self.family.names

    @property
    def sampled_names(self) -> tuple[str, ...]:
        shape = self.family.shape_name
        return (self.family.scale_name, *([f"log10_{shape}"] if shape else []))

    def has_quantity(self, name: str) -> bool:
        return self.family.has_quantity(name)

    def compute_grid_quantile(self, name: str, grid: GridQuantiles, q: Tensor) -> Tensor | None:
        family, (quantity, unit) = self.family, split_name(name)
        if quantity not in SCALE_POWERS:
            y = grid.compute_shape_quantile(q if quantity == family.shape_name else 1 - q)
            return family.compute_value(name, y, y)
        power = SCALE_POWERS[quantity]
        may_diverge = isinstance(family, StudentTFamily) and quantity == "variance"
        compute_shift = (
            _compute_finite_variance_shift
            if may_diverge
            else functools.partial(family.compute_shift, quantity)
        )
        logarithm = power * grid.compute_scale_quantile(
            q if power > 0 else 1 - q, None if quantity == family.scale_name else compute_shift
        )
        if may_diverge:
            shift = family.compute_shift(quantity, grid.compute_shape_quantile(1 - q))
            logarithm = logarithm.masked_fill(shift.isinf(), math.inf)
        return logarithm.exp() if unit is None else logarithm / unit

    def to_json(self) -> dict[str, Any]:
        fields = {
            name: value.tolist() if isinstance(value, Tensor) else value
            for name in self.__dataclass_fields__
            if name in vars(self) and not isinstance(value := getattr(self, name), LikelihoodFamily)
        }
        return {"likelihood": self.family.name, "dof": self.family.dof} | fields

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        fields = {
            name: torch.tensor(value, dtype=torch.float64, device="cpu")
            if isinstance(value, list)
            else value
            for name, value in fields.items()
        }
        return cls(create_family(fields.pop("likelihood"), fields.pop("dof")), **fields)


@dataclass(frozen=True)
class StoredParameters(Parameters):
    """Named quantities whose class could not be restored. z concatenates their flattened values.

    Attributes:
        axes: The sizes of each quantity's own axes, by quantity and then by axis name.
    """

    axes: dict[str, dict[str, int]]
    plotted_names: list[str]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.axes)

    @property
    def sampled_names(self) -> tuple[str, ...]:
        return tuple(self.plotted_names)

    def get_event_dims(self, name: str) -> tuple[str, ...]:
        return tuple(self.axes[name])

    def compute_value(self, name: str, z: Tensor) -> Tensor:
        sizes = [math.prod(axes.values()) for axes in self.axes.values()]
        values = z.split(sizes, -1)[self.names.index(name)]
        return values.reshape(z.shape[:-1] + tuple(self.axes[name].values()))

    def curve(self, name: str, z: Tensor, frequencies: Tensor) -> Tensor:
        raise InputError(
            "this posterior was stored without its model's functions: it has no curves"
        )


def _compute_finite_variance_shift(y: Tensor) -> Tensor:
    """Return Student's ln(level/variance), with large finite values in place of −∞ at ν ≤ 2."""
    excess = y - math.log(2)
    return (-excess).expm1().neg().clamp(min=1e-3).log().add(excess.clamp(max=0), alpha=20)


def concatenate_broadcast(parts: list[Tensor]) -> Tensor:
    """Concatenate along the last axis, broadcasting the others."""
    shapes = {part.shape[:-1] for part in parts}
    if len(shapes) > 1:
        shape = torch.broadcast_tensors(*(part.sum(-1) for part in parts))[0].shape
        parts = [part.expand(*shape, -1) for part in parts]
    return torch.cat(parts, -1)
