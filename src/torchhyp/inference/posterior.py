"""The result of a fit."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import build_parameter_error
from ..models.parameters import Parameters
from ..tensors import allocate_buffer, as_float64, iter_chunks
from . import convergence
from .quadrature.grid import Grid


class Posterior(Mapping[str, Tensor]):
    """Draws by parameter name, ``[chain, draw, *batch, ...]``, and the statistics of the fit.

    A binned model's batch ends with the bin. A spline's draws have a last axis of knots. A noise
    model also accepts ``"alpha"``, ``"delta"``, and any name with the prefix ``log_`` or
    ``log10_``. An element that could not be fitted is NaN throughout.

    Attributes:
        statistics: One value per element, by name. The properties below read from it.
        transitions: After HMC, ``"diverging"`` and ``"energy"``, ``[chain, draw, *batch]``.
    """

    def __init__(
        self,
        parameters: Parameters,
        sample: Callable[[], Tensor] | Tensor,
        statistics: dict[str, Tensor],
        *,
        grid: Grid | None = None,
        transitions: dict[str, Tensor] | None = None,
    ) -> None:
        self.parameters = parameters
        self.statistics = statistics
        self.grid = grid
        self.transitions = transitions or {}
        self.draw_source = sample

    @functools.cached_property
    def coordinates(self) -> Tensor:
        """The draws in the model's own coordinates, ``[chain, draw, *batch, P]``.

        They are generated on first use, because quadrature's quantiles do not need them.
        """
        return self.draw_source if isinstance(self.draw_source, Tensor) else self.draw_source()

    @property
    def batch_shape(self) -> torch.Size:
        return self.log_evidence.shape

    def __getitem__(self, name: str) -> Tensor:
        name, z = self._validate_name(name), self.coordinates
        chunks = list(iter_chunks(z.shape[1], z[:, 0].numel() // 8, z.device))  # bounds memory
        first = self.parameters.compute_value(name, z[:, chunks[0]])
        if len(chunks) == 1:
            return first
        values = allocate_buffer(*z.shape[:2], *first.shape[2:], like=first)
        values[:, chunks[0]] = first
        for draws in chunks[1:]:
            values[:, draws] = self.parameters.compute_value(name, z[:, draws])
        return values

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.parameters.has_quantity(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.parameters.names)

    def __len__(self) -> int:
        return len(self.parameters.names)

    def __repr__(self) -> str:
        fields = [", ".join(self), f"batch_shape={tuple(self.batch_shape)}", self.diagnosis]
        return f"Posterior({'; '.join(filter(None, fields))})"

    def quantile(self, name: str, q: Any) -> Tensor:
        """A quantile ``[*batch, ...]``, or several ``[q, *batch, ...]``.

        After quadrature of a noise model it does not depend on the draws.
        """
        q = as_float64(q, "q")
        if not all(0 <= level <= 1 for level in q.flatten().tolist()):
            raise build_parameter_error("q", q.tolist(), "between 0 and 1")
        q = q.to(self.log_evidence.device)
        if self.grid is not None:
            values = self.parameters.compute_grid_quantile(
                self._validate_name(name), self.grid, q.flatten()
            )
            if values is not None:
                return values.T.reshape(q.shape + self.batch_shape)
        return compute_sample_quantile(self[name], q)

    def curve(self, name: str, frequencies: Any) -> Tensor:
        """Draws of a parameter at frequencies in Hz, ``[chain, draw, *batch, frequency]``."""
        frequencies = as_float64(frequencies, "frequencies", self.log_evidence.device)
        return self.parameters.curve(
            self._validate_name(name), self.coordinates, frequencies.contiguous()
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one netCDF file, which `load_posterior` and ArviZ open. It replaces ``path``."""
        from .serialization import save_posterior  # xarray is slow to import

        return save_posterior(self, Path(path).expanduser())

    @property
    def converged(self) -> Tensor:
        """Which elements were fitted and passed every check, ``[*batch]``."""
        return convergence.check_convergence(self.statistics)

    @property
    def diagnosis(self) -> str:
        """A one-line description of the failures; empty if every element has `converged`."""
        return convergence.format_diagnosis(self.statistics)

    @property
    def log_evidence(self) -> Tensor:
        """ln of the likelihood's integral over the prior, ``[*batch]``."""
        return self.statistics["log_evidence"]

    @property
    def log_bayes_factor(self) -> Tensor:
        """ln of the evidence over that of the Whittle likelihood, ``[*batch]``."""
        return self._get_statistic("log_bayes_factor", "a noise model")

    @property
    def likelihood_ratio(self) -> Tensor:
        """Twice the hyperbolic likelihood's gain in maximum ln L over Whittle's, ``[*batch]``.

        It depends on the data alone, not on the likelihood, priors or method of the fit.
        """
        return self._get_statistic("likelihood_ratio", "a binned model")

    @property
    def r_hat(self) -> Tensor:
        """The largest R-hat among an element's coordinates, ``[*batch]``."""
        return self._get_statistic("r_hat", "HMC")

    @property
    def ess(self) -> Tensor:
        """The minimum bulk or tail ESS among an element's coordinates, ``[*batch]``."""
        return self._get_statistic("ess", "HMC")

    @property
    def pareto_k(self) -> Tensor:
        """The Pareto shape of the tail of the guide's importance weights, ``[*batch]``."""
        return self._get_statistic("pareto_k", "SVI")

    def _get_statistic(self, name: str, source: str) -> Tensor:
        if name not in self.statistics:
            raise AttributeError(f"only a posterior from {source} has {name}")
        return self.statistics[name]

    def _validate_name(self, name: str) -> str:
        if name not in self:
            raise KeyError(f"{name!r} is not one of the parameters {', '.join(self)}")
        return name


def compute_sample_quantile(draws: Tensor, q: Any) -> Tensor:
    """Quantiles ``[*q, ...]`` of ``draws[chain, draw, ...]``, of any size, infinities included."""
    q = as_float64(q, "q", draws.device)
    columns = draws.reshape(draws.shape[0] * draws.shape[1], -1).T
    position = q.flatten() * (columns.shape[-1] - 1)
    chunks = []
    for chunk in iter_chunks(len(columns), columns.shape[-1], draws.device):
        sorted_draws = columns[chunk].contiguous().sort().values
        low, high = (
            sorted_draws[:, position.floor().long()],
            sorted_draws[:, position.ceil().long()],
        )
        chunks.append(low.lerp(high, position.frac()).where(high.isfinite(), high))
    return torch.cat(chunks).T.reshape(q.shape + draws.shape[2:])
