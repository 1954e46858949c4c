"""A user's PSD function, vectorized over vectors of parameters."""

import inspect
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from ...errors import InputError, build_parameter_error
from ...tensors import as_float64, iter_chunks
from ..noise.families import FAMILIES, split_name
from ..parameters import SiteParameters
from ..prior_sampling import parse_prior

_SHAPE_NAMES = {"xi", *(family.shape_name for family in FAMILIES.values())}


def split_priors(
    psd_function: Any, priors: Any, device: torch.device
) -> tuple[dict[str, Distribution], dict[str, Tensor], dict[str, Distribution]]:
    """Return the priors of the free parameters, the fixed values, and the priors of the shape."""
    if not callable(psd_function):
        raise build_parameter_error("psd_function", psd_function, "a function of frequency")
    if not isinstance(priors, Mapping):
        raise build_parameter_error("priors", priors, "a mapping from names to distributions")
    signature = _get_signature(psd_function)
    free, fixed, shape = {}, {}, {}
    for name, prior in priors.items():
        if name not in signature.parameters and split_name(name)[0] in _SHAPE_NAMES:
            shape[name] = parse_prior(name, prior, device)
        elif isinstance(prior, numbers.Real) or getattr(prior, "shape", None) == ():
            fixed[name] = as_float64(prior, name, device)
        else:
            free[name] = parse_prior(name, prior, device)
    if not free:
        raise InputError("priors= must have at least one free parameter", parameters=("priors",))
    try:
        signature.bind(None, **free, **fixed, **_build_time_argument(psd_function, None))
    except TypeError as error:
        message = f"priors= does not match the arguments of psd_function=: {error}"
        raise InputError(message, parameters=("priors", "psd_function")) from None
    return free, fixed, shape


class SpectrumFunction:
    """Evaluates ``psd_function`` at ``theta[..., P]``.

    Attributes:
        has_times: Whether the function has a ``times`` argument.
        channel_shape: The data's channel axes, to which the function's result broadcasts.
    """

    def __init__(
        self, function: Callable[..., Tensor], layout: SiteParameters, fixed: dict[str, Tensor]
    ) -> None:
        self.function, self.layout, self.fixed = function, layout, fixed
        self.has_times = bool(_build_time_argument(function, None))
        self.channel_shape = torch.Size()

    def __call__(self, theta: Tensor, frequencies: Tensor, times: Tensor | None) -> Tensor:
        """Return ``[..., *channel, point]``, for ``frequencies`` and ``times`` of ``[point]``."""
        rows = theta.reshape(-1, theta.shape[-1])
        psd = torch.vmap(self._call_function, (0, None, None))(rows, frequencies, times)
        psd = psd if psd.ndim > 1 else psd[:, None]
        return psd.view(*theta.shape[:-1], *psd.shape[1:]).expand(
            *theta.shape[:-1], *psd.shape[1:-1], len(frequencies)
        )

    def compute_log_psd(self, theta: Tensor, frequencies: Tensor, times: Tensor | None) -> Tensor:
        """Return ``[..., channel or 1, point]``, with the data's channel axes flattened."""
        return self._flatten_channels(self(theta, frequencies, times).log(), theta.shape[:-1])

    def evaluate_grid(self, theta: Tensor, frequencies: Tensor, times: Tensor | None) -> Tensor:
        """Return the PSD ``[..., channel or 1, frequency, time or 1]``."""
        chunks = [
            self._flatten_channels(psd.flatten(-2), theta.shape[:-1])
            for psd in self._iter_grid_chunks(theta, frequencies, times)
        ]
        return torch.cat(chunks, -1).unflatten(-1, (len(frequencies), -1))

    def average_over_times(
        self, theta: Tensor, frequencies: Tensor, times: Tensor | None
    ) -> Tensor:
        """Return the mean PSD over ``times``, ``[..., *channel, frequency]``."""
        chunks = self._iter_grid_chunks(theta, frequencies, times)
        return torch.cat([psd.mean(-1) for psd in chunks], -1)

    def _iter_grid_chunks(
        self, theta: Tensor, frequencies: Tensor, times: Tensor | None
    ) -> Iterator[Tensor]:
        time_count = 1 if times is None else len(times)
        size = 8 * time_count * theta[..., 0].numel()
        for chunk in iter_chunks(len(frequencies), size, theta.device, retain_heap=True):
            selected = frequencies[chunk]
            repeated_times = None if times is None else times.repeat(len(selected))
            repeated = selected[:, None].expand(-1, time_count).flatten()
            yield self(theta, repeated, repeated_times).unflatten(-1, (-1, time_count))

    def _flatten_channels(self, values: Tensor, leading_shape: torch.Size) -> Tensor:
        own_shape, size = values.shape[len(leading_shape) : -1], values.shape[-1]
        if 1 < own_shape.numel() < self.channel_shape.numel():
            missing_axes = [1] * (len(self.channel_shape) - len(own_shape))
            values = values.reshape(*leading_shape, *missing_axes, *own_shape, size)
            values = values.expand(*leading_shape, *self.channel_shape, size)
        return values.reshape(*leading_shape, -1, size)

    def find_channel_shape(
        self, theta: Tensor, frequencies: Tensor, times: Tensor | None
    ) -> torch.Size:
        """Validate the function at prior draws ``theta[row, P]``; return its leading shape."""
        valid_shapes = ((), (1,), frequencies.shape)
        with torch.enable_grad():
            theta = theta.clone().requires_grad_()
            try:
                first = self._call_function(theta[0], frequencies, times)
                if isinstance(first, Tensor) and first.shape[-1:] in valid_shapes:
                    self(theta, frequencies, times)
            except InputError:
                raise
            except Exception as error:
                raise _build_function_error(
                    "must be written in torch for scalar parameters, with no branch on their "
                    f"values (use torch.where). It failed: {error}"
                ) from error
        if not isinstance(first, Tensor) or not first.requires_grad:
            raise _build_function_error("must return a torch tensor that is differentiable")
        if first.dtype != torch.float64:
            raise _build_function_error(f"must return torch.float64, not {first.dtype}")
        if first.shape[-1:] not in valid_shapes:
            raise _build_function_error(
                f"must return [frequency] or [channel, frequency], but gave {list(first.shape)} "
                f"for {len(frequencies)} frequencies. It is called on subsets of the data's"
            )
        return first.shape[:-1]

    def _call_function(self, theta: Tensor, frequencies: Tensor, times: Tensor | None) -> Tensor:
        time_argument = {"times": times} if self.has_times else {}
        return self.function(frequencies, **self.layout.split(theta), **self.fixed, **time_argument)


def _get_signature(function: Callable[..., Tensor]) -> inspect.Signature:
    return inspect.signature(getattr(function, "forward", function))


def _build_time_argument(function: Callable[..., Tensor], times: Tensor | None) -> dict[str, Any]:
    return {"times": times} if "times" in _get_signature(function).parameters else {}


def _build_function_error(problem: str) -> InputError:
    return InputError(f"psd_function= {problem}", parameters=("psd_function",))
