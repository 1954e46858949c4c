"""The chains of batched HMC, and their warm-up."""

import torch
from torch import Tensor

from ...numerics.optimize import select_state
from ..target import Target, multiply_matrix_vector, sample_normal
from .adaptation import DurationAdapter, MetricAdapter, StepSizeAdapter
from .settings import HMCSettings
from .transition import ChainState, Transition, TransitionRunner

_GOLDEN_FRACTION = (5**0.5 - 1) / 2
_MIN_LENGTH_FRACTION = 0.3  # of a trajectory, relative to the longest


class ChainSampler:
    """Chains for every element of a batch, each element with its own adaptation.

    Args:
        target: The posterior, in the coordinates of its Laplace approximation.
        settings: The number of chains, and how to adapt.
        warmup_steps: The number of initial iterations that adapt.
        generator: The source of randomness.
        replica_count: The copies of each chain that start from its initial position.

    Attributes:
        target: The coordinates that warm-up has found, and so the metric.
        state: The position of each replica of each chain, in those coordinates.
        last_transition: The latest transition.
    """

    def __init__(
        self,
        target: Target,
        settings: HMCSettings,
        warmup_steps: int,
        generator: torch.Generator,
        replica_count: int = 1,
    ) -> None:
        self.target, self.settings, self._generator = target, settings, generator
        self._runner, loc = TransitionRunner(target, generator), target.loc
        x = 1.5 * sample_normal((settings.chains, 1, *loc.shape), loc, generator)
        x = x.expand(-1, replica_count, -1, -1).flatten(0, 1)
        self.state = ChainState.from_position(self.target, 0 * x)
        self.is_usable = self.state.log_prob[0].isfinite()
        # R-hat needs dispersed starts, but a chain at a very low density may not recover.
        min_log_prob = self.state.log_prob - 10 - 3 * loc.shape[-1]
        for dispersion in (0.1, 0.4, 1):
            dispersed = ChainState.from_position(self.target, dispersion * x)
            self.state = select_state(dispersed.log_prob > min_log_prob, dispersed, self.state)

        initial_step_size = torch.full_like(loc[:, 0], 0.8 * loc.shape[-1] ** -0.25)
        self._step_adapter = StepSizeAdapter(initial_step_size, self.settings.target_acceptance)
        self._duration, self._metric = (
            DurationAdapter(initial_step_size),
            MetricAdapter(warmup_steps),
        )
        self._warmup, self._iteration = warmup_steps, 0
        self._accepted, self._diverged = (
            torch.zeros_like(initial_step_size),
            torch.zeros_like(initial_step_size),
        )
        self._update_step_counts()

    @torch.no_grad()
    def advance_chains(self) -> None:
        """Advance every chain once."""
        self._iteration += 1
        is_warmup = self._iteration <= self._warmup
        # Varying the length avoids resonance. It is chosen on the host, so nothing is read back.
        fraction = 1 - (1 - _MIN_LENGTH_FRACTION) * (self._iteration * _GOLDEN_FRACTION % 1)
        steps = (self._steps * fraction).round_().clamp_(min=1)
        if flat_tail_indices := self.target.reparameterization.flat_tail_indices:
            coordinate = flat_tail_indices[self._iteration % len(flat_tail_indices)]
            self.state = self._runner.run_metropolis_update(self.state, coordinate)
        self.state, self.last_transition = self._runner.run_trajectory(
            self.state,
            self._step_adapter.value if is_warmup else self._step_size,
            steps,
            max(1, round(self._max_step_count * fraction)),
        )
        if is_warmup:
            self._update_adapters(self.last_transition)
        else:
            self._accepted += self.last_transition.acceptance.mean(0)
            self._diverged += self.last_transition.diverging.sum(0)

    def compute_statistics(self) -> dict[str, Tensor]:
        """Return statistics ``[*batch]`` of the transitions after warm-up."""
        draws = max(1, self._iteration - self._warmup)
        statistics = {
            "acceptance": self._accepted / draws,
            "divergence_rate": self._diverged / (draws * len(self.state.x)),
            "step_size": self._step_size,
            "leapfrog_steps": (self._steps * (1 + _MIN_LENGTH_FRACTION) / 2).clamp(min=1),
        }
        return {
            name: value.where(self.is_usable, torch.nan).view(self.target.model.batch_shape)
            for name, value in statistics.items()
        }

    def _update_adapters(self, transition: Transition) -> None:
        self._step_adapter.record_iteration(transition.acceptance)
        has_new_duration = self._duration.record_iteration(transition)
        metric_update = self._metric.record_iteration(self.state.x, self.state.gradient)
        if metric_update or has_new_duration or self._iteration in (5, self._warmup):
            self._update_step_counts()
        if metric_update:
            center, matrix = metric_update
            x = multiply_matrix_vector(torch.linalg.inv_ex(matrix).inverse, self.state.x - center)
            self.target = self.target.apply_affine(center, matrix)
            self.state = ChainState.from_position(self.target, x)
            self._runner = TransitionRunner(self.target, self._generator)
            self._step_adapter.reset_average()

    def _update_step_counts(self) -> None:
        """Set the leapfrog step counts. This synchronizes with the device, in warm-up only."""
        self._step_size, limit = self._step_adapter.mean, self.settings.max_steps
        self._duration.value = self._duration.value.minimum((limit * self._step_size).clamp(min=2))
        self._steps = (
            (self._duration.value / self._step_size).clamp(max=limit).where(self.is_usable, 0)
        )
        self._max_step_count = float(self._steps.max())
