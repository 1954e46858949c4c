"""HMC warm-up. Each batch element adapts independently, from all of its chains."""

import math

import torch
from torch import Tensor

from .transition import Transition

_METRIC_UPDATES = (0.1, 0.3, 0.7)  # as fractions of the warm-up
_DURATION_WINDOW = 20
_TARGET_ELASTICITY = 1.0


class StepSizeAdapter:
    """Stochastic approximation of the step size that gives `target_acceptance`."""

    def __init__(self, initial: Tensor, target_acceptance: float) -> None:
        self._log_step, self._target_acceptance = initial.log(), target_acceptance
        self.value = initial
        self.reset_average()

    def reset_average(self) -> None:
        self._count, self._log_mean = 0, self._log_step

    def record_iteration(self, acceptance: Tensor) -> None:
        self._count += 1
        learning_rate = 1.5 / math.sqrt(self._count + 2)
        self._log_step = self._log_step + learning_rate * (
            acceptance.mean(0) - self._target_acceptance
        )
        self._log_mean = self._log_mean.lerp(self._log_step, 2 / (self._count + 1))
        self.value = self._log_step.exp()

    @property
    def mean(self) -> Tensor:
        return self._log_mean.exp()


class DurationAdapter:
    """Adapts the trajectory duration to maximize the squared jump per gradient.

    That is where the mean squared jump grows in proportion to the time. Its growth is known from
    each trajectory's last momentum, as in ChEES (Hoffman, Radul and Sountsov 2021).
    """

    def __init__(self, like: Tensor) -> None:
        self.value = torch.full_like(like, 2.5)
        self._squared_jump, self._growth, self._count = (
            torch.zeros_like(like),
            torch.zeros_like(like),
            0,
        )

    def record_iteration(self, transition: Transition) -> bool:
        """Accumulate `transition`, and return whether `value` has changed."""
        weight, displacement = transition.acceptance, transition.displacement
        growth = 2 * transition.duration * (displacement * transition.momentum).sum(-1)
        self._squared_jump += (weight * displacement.square().sum(-1)).nan_to_num_(0, 0, 0).sum(0)
        self._growth += (weight * growth).nan_to_num_(0, 0, 0).sum(0)
        self._count += 1
        if self._count % _DURATION_WINDOW:
            return False
        excess = (self._growth / self._squared_jump - _TARGET_ELASTICITY).nan_to_num(0).clamp(-1, 1)
        learning_rate = 0.8 / math.sqrt(self._count / _DURATION_WINDOW)
        self.value = (self.value * (learning_rate * excess).exp()).clamp(min=1)
        self._squared_jump, self._growth = torch.zeros_like(excess), torch.zeros_like(excess)
        return True


class MetricAdapter:
    """The linear map under which draws and their gradients have the same covariance.

    For a normal posterior this is exact with few draws, unlike the covariance of draws alone
    (Seyboldt, Carlson and Carpenter's Fisher adaptation, as in nutpie).
    """

    def __init__(self, warmup: int) -> None:
        self._window_ends = {round(fraction * warmup) for fraction in _METRIC_UPDATES}
        self._count = 0
        self._history: list[tuple[Tensor, Tensor]] = []

    def record_iteration(self, x: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor] | None:
        """Record a state. At the end of a window, return the new center and linear map."""
        self._count += 1
        if self._count <= max(self._window_ends):
            self._history.append((x, gradient))
        if self._count not in self._window_ends or len(self._history) < 10:
            return None
        draws, gradients = (torch.stack(side) for side in zip(*self._history, strict=True))
        self._history = []
        root = torch.linalg.cholesky_ex(_estimate_covariance(gradients)).L.nan_to_num(1, 1, 1)
        values, vectors = torch.linalg.eigh(root.mT @ _estimate_covariance(draws) @ root)
        scaled = vectors * values.clamp(min=1e-12)[:, None] ** 0.25
        matrix = torch.linalg.solve_triangular(root.mT, scaled, upper=True)
        return draws.mean((0, 1)).nan_to_num(0), matrix


def _estimate_covariance(x: Tensor) -> Tensor:
    """Return the shrunken within-chain covariance of ``x[step, chain, element, P]``."""
    rows = (x - x.mean(0)).flatten(0, 1).transpose(0, 1).nan_to_num(0, 0, 0).clamp_(-1e6, 1e6)
    count, size = rows.shape[1:]
    weight = 5 + 2 * size
    eye = torch.eye(size, dtype=x.dtype, device=x.device)
    return (rows.mT @ rows + weight * eye) / (count + weight)
