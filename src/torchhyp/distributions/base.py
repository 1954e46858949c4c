"""The base class of the distributions: parameter conversion, dtypes and broadcasting."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..pyro_imports import TorchDistribution
from ..special.tracing import is_eager
from .mixing import MixingDistribution

type Parameter = Tensor | float
type Shape = torch.Size | list[int] | tuple[int, ...]

_COMPLEX_INPUT_MESSAGE = "parameters and values must be real; convert with torch.view_as_real"


def infer_tensor_options(*values: Any) -> dict[str, Any]:
    """Return the promoted floating ``dtype`` and the ``device`` of the tensors and arrays.

    Python numbers and lists do not affect the result.
    """
    arrays = [v for v in values if isinstance(v, (Tensor, np.ndarray))]
    tensors = [v if isinstance(v, Tensor) else torch.as_tensor(v) for v in arrays]
    if any(tensor.is_complex() for tensor in tensors):
        raise InputError(_COMPLEX_INPUT_MESSAGE)
    dtypes = [t.dtype for t in tensors if t.is_floating_point()] or [torch.get_default_dtype()]
    devices = [t.device for t in tensors if not t.is_cpu] or [t.device for t in tensors]
    return {
        "dtype": functools.reduce(torch.promote_types, dtypes),
        "device": devices[0] if devices else None,
    }


def convert_to_tensors(*values: Any) -> list[Tensor]:
    """Convert ``values`` to tensors with a common dtype and device."""
    options = infer_tensor_options(*values)
    return [torch.as_tensor(value, **options) for value in values]


def broadcast_shapes(*shapes: Sequence[int]) -> torch.Size:
    """As ``torch.broadcast_shapes``, whose first call spends half a second importing SymPy."""
    if all(shape == shapes[0] for shape in shapes):
        return torch.Size(shapes[0])
    scalar = torch.empty((), device="cpu")
    try:
        return torch.broadcast_tensors(*(scalar.expand(shape) for shape in shapes))[0].shape
    except RuntimeError:
        raise InputError(f"the shapes {[*map(tuple, shapes)]} must broadcast") from None


class Float64Distribution(TorchDistribution):
    """A distribution that computes in float64 and returns results in its parameters' dtype.

    The attributes are broadcast, as torch.distributions requires. The computations use the
    unbroadcast parameters, so that a λ shared by a batch remains a single Bessel order.
    """

    has_rsample = True
    _joint_constraint = ""  # When the density can be normalised, if not for all valid parameters.

    def __init__(
        self, parameters: dict[str, Any], event_shape: Sequence[int], validate_args: bool | None
    ) -> None:
        self._raw_parameters = parameters
        self._options = infer_tensor_options(*self._raw_parameters.values())
        batch_shapes = []
        for name, value in self._raw_parameters.items():
            tensor = torch.as_tensor(value, **self._options)
            setattr(self, name, tensor)
            batch_shapes.append(tensor.shape[: tensor.ndim - self._get_event_dim(name)])
        batch_shape = broadcast_shapes(*batch_shapes)
        if batch_shape:
            self._broadcast_parameters(batch_shape)
        if torch.compiler.is_compiling():
            validate_args = False  # Checks branch on values, which would break the graph.
        try:
            super().__init__(batch_shape, torch.Size(event_shape), validate_args)
        except ValueError as error:
            raise InputError(*error.args) from None
        if self._validate_args and self._joint_constraint and is_eager():
            self._validate_jointly()

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:  # type: ignore[override]
        expanded = copy.copy(self)
        expanded._batch_shape = torch.Size(batch_shape)
        expanded._broadcast_parameters(expanded._batch_shape)
        return expanded

    def log_prob(self, value: Parameter) -> Tensor:
        value, dtype = self._validate_value(value)
        return self._broadcast_result(self._compute_log_density(value), dtype)

    def entropy(self) -> Tensor:
        return self._broadcast_statistic(self._compute_entropy())

    def _compute_entropy(self) -> Tensor:
        raise NotImplementedError

    def _compute_log_density(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def _build_mixing(self) -> MixingDistribution:
        raise NotImplementedError

    def _broadcast_parameters(self, batch_shape: torch.Size) -> None:
        for name in self._raw_parameters:
            tensor = getattr(self, name)
            event_shape = tensor.shape[tensor.ndim - self._get_event_dim(name) :]
            setattr(self, name, tensor.expand(batch_shape + event_shape))

    def _get_event_dim(self, name: str) -> int:
        return self.arg_constraints[name].event_dim

    def _validate_jointly(self) -> None:
        """Validate the constraints that involve several parameters."""
        mixing = self._build_mixing()
        if not (mixing.is_normalizable() & ~mixing.gamma.isnan()).all():
            names = [name for name in self._raw_parameters if name not in ("loc", "scale_tril")]
            values = ", ".join(f"{name}={self._raw_parameters[name]}" for name in names)
            raise InputError(f"{values} must satisfy {self._joint_constraint}", parameters=names)

    def _get_float64(self, *names: str) -> list[Tensor]:
        """Return the parameters ``names`` in float64, not broadcast."""
        device = self._options["device"]
        return [
            torch.as_tensor(self._raw_parameters[n], dtype=torch.float64, device=device)
            for n in names
        ]

    def _validate_value(self, value: Parameter) -> tuple[Tensor, torch.dtype]:
        """Convert ``value`` as ``_convert_value`` does, and validate that it is in the support."""
        value, dtype = self._convert_value(value)
        if self._validate_args and value.numel():
            try:
                self._validate_sample(value)
            except ValueError as error:
                raise InputError(*error.args) from None
        return value, dtype

    def _convert_value(self, value: Parameter) -> tuple[Tensor, torch.dtype]:
        """Return ``value`` in float64, and the dtype of the result."""
        dtype = self._options["dtype"]
        if isinstance(value, (Tensor, np.ndarray)):
            value = value if isinstance(value, Tensor) else torch.as_tensor(value)
            dtype = torch.promote_types(dtype, value.dtype)
        if dtype.is_complex:
            raise InputError(_COMPLEX_INPUT_MESSAGE)
        return torch.as_tensor(value, dtype=torch.float64, device=self._options["device"]), dtype

    def _broadcast_result(self, result: Tensor, dtype: torch.dtype) -> Tensor:
        """Broadcast a result per observation over the batch, and cast it to ``dtype``."""
        if self.batch_shape:
            result = result.expand(broadcast_shapes(result.shape, self.batch_shape))
        return result.to(dtype).contiguous()

    def _convert_for_scipy(self, **keywords: Tensor) -> dict[str, Any]:
        if (
            not all(value.isfinite().all() for value in keywords.values())
            or not keywords["scale"].all()
        ):
            raise InputError("to_scipy needs finite parameters and a nonzero scale")
        return {name: value.numpy(force=True)[()] for name, value in keywords.items()}

    def _broadcast_statistic(self, result: Tensor, *event_shape: int) -> Tensor:
        """Broadcast a function of the parameters over the batch, and cast it to their dtype."""
        return result.to(self._options["dtype"]).expand(self.batch_shape + event_shape)
