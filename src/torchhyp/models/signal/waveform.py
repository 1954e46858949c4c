"""A user's waveform and its priors, as functions of one vector of parameters."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from ...errors import InputError, build_parameter_error
from ...tensors import as_float64
from ..noise.families import FAMILIES, split_name
from ..parameters import SiteParameters
from ..prior_sampling import parse_prior, sample_priors
from ..priors import get_support_bounds
from .inputs import as_complex

_NOISE_NAMES = {name for family in FAMILIES.values() for name in family.prior_names}


class Waveform:
    """Templates ``[..., channel, frequency]`` at ``z[..., P]``.

    Attributes:
        priors: The priors of the waveform's free parameters.
        noise_priors: The priors of noise parameters.
        has_channels: Whether the user's function returns a channel axis.
        precision: The machine epsilon of the function's output.
    """

    def __init__(self, function: Callable[..., Tensor], priors: Any, frequencies: Tensor) -> None:
        if not callable(function):
            raise build_parameter_error("waveform", function, "a function of named parameters")
        if not isinstance(priors, Mapping):
            raise build_parameter_error("priors", priors, "a mapping from names to distributions")
        self._function, self._frequencies, device = function, frequencies, frequencies.device
        signature = inspect.signature(getattr(function, "forward", function))
        self.noise_priors: dict[str, Distribution] = {}
        self.priors: dict[str, Distribution] = {}
        self.fixed: dict[str, Tensor] = {}
        for name, prior in priors.items():
            if name not in signature.parameters and split_name(name)[0] in _NOISE_NAMES:
                self.noise_priors[name] = parse_prior(name, prior, device)
            elif isinstance(prior, numbers.Real) or getattr(prior, "shape", None) == ():
                self.fixed[name] = as_float64(prior, name, device)
            else:
                self.priors[name] = parse_prior(name, prior, device)
        self._extra_arguments = (
            {"frequencies": frequencies} if "frequencies" in signature.parameters else {}
        )
        try:
            signature.bind(**self.priors, **self.fixed, **self._extra_arguments)
        except TypeError as error:
            message = f"priors= does not match the arguments of waveform=: {error}"
            raise InputError(message, parameters=("priors", "waveform")) from None
        self.layout = SiteParameters.from_priors(self.priors)
        self._batched_function: Callable[[Tensor], Tensor] = self._call_function
        self._vectorize_and_validate()

    def __call__(self, z: Tensor) -> Tensor:
        template = as_complex(
            self._batched_function(z.reshape(-1, z.shape[-1])), "a waveform", z.device
        )
        return template.reshape(*z.shape[:-1], -1, template.shape[-1])

    def log_prior(self, z: Tensor) -> Tensor:
        terms = [self.priors[name].log_prob(x) for name, x in self.layout.split(z).items()]
        return sum(terms[1:], terms[0])

    def get_bounds(
        self, predicate: Callable[[Distribution], bool]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the bounds ``[..., P]`` of priors that satisfy ``predicate``, and their mask.

        The other parameters get the bounds 0 and 1.
        """
        device, lows, highs, flags = self._frequencies.device, {}, {}, {}
        for name, prior in self.priors.items():
            zero = self._frequencies.new_zeros(prior.event_shape)
            low, high = get_support_bounds(prior, device) if predicate(prior) else (0, 1)
            lows[name], highs[name], flags[name] = zero + low, zero + high, zero + predicate(prior)
        return self.layout.join(lows), self.layout.join(highs), self.layout.join(flags).bool()

    def sample_prior(self, count: int, batch_rank: int = 0) -> Tensor:
        """Return fixed draws ``[count, *batch or 1, P]``."""
        device = self._frequencies.device
        return self.layout.join(sample_priors(self.priors, count, batch_rank, device))

    def _call_function(self, z: Tensor) -> Tensor:
        fixed = {name: value.expand(z.shape[:-1]) for name, value in self.fixed.items()}
        return self._function(**self.layout.split(z), **fixed, **self._extra_arguments)

    def _vectorize_and_validate(self) -> None:
        """Apply `torch.vmap` unless the function accepts a row axis, and validate its output."""
        frequency_count = len(self._frequencies)
        row_count = 11 if frequency_count == 7 else 7
        with torch.inference_mode(False), torch.enable_grad():
            z = (
                self.sample_prior(row_count)
                .view(row_count, -1, self.sample_prior(1).shape[-1])[:, 0]
                .requires_grad_()
            )
            try:
                template = self._call_function(z)
                if template.ndim < 2 or len(template) != row_count:
                    raise ValueError(f"{row_count} rows gave the shape {tuple(template.shape)}")
            except InputError:
                raise
            except Exception as error:
                try:
                    self._batched_function = torch.vmap(self._call_function)
                    template = self._batched_function(z)
                except Exception:
                    raise InputError(
                        "the waveform must be written in torch, for parameters that are scalars or "
                        f"of shape [row]; for any other, use SignalLikelihood. It failed: {error}"
                    ) from error
        if not isinstance(template, Tensor) or not template.requires_grad:
            raise InputError(
                "the waveform must return a differentiable torch tensor; for any other, use "
                "SignalLikelihood with a sampler that needs no gradients"
            )
        if template.ndim not in (2, 3) or template.shape[-1] != frequency_count:
            raise InputError(
                f"a template must have the shape [channel, {frequency_count}] or "
                f"[{frequency_count}], to match the frequencies, not {list(template.shape[1:])}"
            )
        if not template.flatten(1).isfinite().all(1).any():
            raise InputError("the waveform is not finite at draws from its priors")
        self.shape, self.has_channels = template.shape[1:], template.ndim == 3
        self.precision = torch.finfo(template.dtype).eps
