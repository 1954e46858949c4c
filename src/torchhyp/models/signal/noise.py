"""The noise of a signal model, as a `Binned` model of the residual."""

from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor
from torch.distributions import Distribution, Independent, constraints

from ...errors import InputError
from ...spectra.power import Power
from ..binned import Binned
from ..priors import FlatPrior, get_support_bounds
from .likelihood import SignalLikelihood


def build_noise_model(
    likelihood: SignalLikelihood, priors: Mapping[str, Distribution], residual: Tensor
) -> Binned | None:
    """Return the model with batch ``[*batch, channel, band]``, or None for Gaussian noise."""
    if likelihood.family is None:
        if priors:
            message = f"likelihood='gaussian' accepts no prior on {', '.join(priors)}"
            raise InputError(message, parameters=("likelihood",))
        return None
    r, frequencies = likelihood.compute_power(residual), likelihood.point_frequencies
    mask = likelihood.find_typical_points()
    if likelihood.channels == "pooled":
        frequencies = frequencies.repeat_interleave(r.shape[-2])
        r = r.mT.flatten(-2).unsqueeze(-2)
        mask = None if mask is None else mask.mT.flatten(-2).unsqueeze(-2)
    grid_priors = {
        name: _GridPrior(name, prior, likelihood) if prior.batch_shape else prior
        for name, prior in priors.items()
    }
    power = Power(r, frequencies, dof=likelihood.dof, mask=mask)
    return Binned(power, likelihood.bands.edges, likelihood=likelihood.name, priors=grid_priors)


def build_noise_sites(likelihood: SignalLikelihood, noise: Binned) -> dict[str, Distribution]:
    """Return the priors of ``noise``, with ``noise_shape`` as their event shape."""
    sites: dict[str, Distribution] = {}
    for name, prior in noise.priors.items():
        if isinstance(prior, FlatPrior):
            prior = FlatPrior(likelihood.from_noise_grid(prior.origin))
        elif isinstance(prior, _GridPrior):
            prior = prior.base_prior
        expanded = prior.expand(likelihood.batch_shape + likelihood.noise_shape)
        sites[name] = Independent(expanded, len(likelihood.noise_shape), validate_args=False)
    return sites


class _GridPrior(Distribution):
    """A prior of shape ``[*batch, *noise_shape]``, viewed with a channel and a band axis."""

    arg_constraints: ClassVar[dict] = {}

    def __init__(self, name: str, base_prior: Distribution, likelihood: SignalLikelihood) -> None:
        validate_batch_shape(
            f"the prior on {name}",
            base_prior.batch_shape,
            likelihood.batch_shape + likelihood.noise_shape,
        )
        self.base_prior, self._likelihood = base_prior, likelihood
        self._low, self._high = map(
            likelihood.to_noise_grid, get_support_bounds(base_prior, likelihood.data.device)
        )
        super().__init__(likelihood.batch_shape + likelihood.grid_shape, validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self._low, self._high)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._likelihood.to_noise_grid(
            self.base_prior.log_prob(self._likelihood.from_noise_grid(value))
        )


def validate_batch_shape(
    description: str, shape: tuple[int, ...], expected_shape: tuple[int, ...]
) -> None:
    sizes = zip(shape[::-1], expected_shape[::-1], strict=False)
    if len(shape) > len(expected_shape) or any(
        actual not in (1, expected) for actual, expected in sizes
    ):
        raise InputError(
            f"{description} has the batch shape {tuple(shape)}, which does not broadcast "
            f"to {tuple(expected_shape)}"
        )
