"""One step of Hamiltonian Monte Carlo, for every chain of every element at once."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...kernels.cuda_graph import GraphedFunction
from ...numerics.optimize import select_state
from ..target import Target, sample_normal, sample_uniform

_DIVERGENCE_THRESHOLD = 1000.0  # an error in energy
_STEP_JITTER = 0.4  # occasional small steps let a chain leave regions of high curvature
_PROPOSAL_SCALE = 1.5  # of the Metropolis proposal, in posterior standard deviations


class ChainState(NamedTuple):
    """``x[chain, element, P]``, with its log density and the gradient of that."""

    x: Tensor
    log_prob: Tensor
    gradient: Tensor

    @classmethod
    def from_position(cls, target: Target, x: Tensor) -> "ChainState":
        return cls(x, *target.evaluate_with_gradient(x))


class Transition(NamedTuple):
    """Statistics of each chain's proposal, and the Hamiltonian of its new state."""

    acceptance: Tensor
    diverging: Tensor
    energy: Tensor
    displacement: Tensor
    momentum: Tensor
    duration: Tensor


class TransitionRunner:
    """Draws the random numbers of each update, and runs the rest from CUDA graphs if it can.

    The leapfrog step has its own graph, since the length of a trajectory varies.
    """

    def __init__(self, target: Target, generator: torch.Generator) -> None:
        self._generator = generator
        self._directions = torch.nn.functional.normalize(target.factor, dim=-1, eps=0)
        self._take_leapfrog_step = GraphedFunction(functools.partial(take_leapfrog_step, target))
        self._accept_or_reject = GraphedFunction(accept_or_reject)
        self._update_coordinate = GraphedFunction(functools.partial(update_coordinate, target))

    def run_trajectory(
        self, start: ChainState, step_size: Tensor, steps: Tensor, max_steps: int
    ) -> tuple[ChainState, Transition]:
        """Take `steps` leapfrog steps for each element, then accept or reject."""
        initial = (*start, sample_normal(start.x.shape, start.x, self._generator))
        jitter, uniform_sample = self._sample_uniform_pair(start)
        step_size = step_size * jitter.mul_(2 * _STEP_JITTER).add_(1 - _STEP_JITTER)
        final: tuple[Tensor, ...] = initial
        for step_index in range(max_steps):
            final = self._take_leapfrog_step(step_size * (steps > step_index), final[0], *final[2:])
        result = self._accept_or_reject(uniform_sample, *initial, *final)
        transition = Transition._make((*result[3:], final[3], step_size * steps))
        return ChainState(*result[:3]), transition

    def run_metropolis_update(self, start: ChainState, coordinate: int) -> ChainState:
        direction, uniform_samples = (
            self._directions[:, coordinate],
            self._sample_uniform_pair(start),
        )
        return ChainState(*self._update_coordinate(direction, uniform_samples, *start))

    def _sample_uniform_pair(self, state: ChainState) -> Tensor:
        return sample_uniform((2, *state.log_prob.shape), state.x, self._generator)


def take_leapfrog_step(
    target: Target, step_size: Tensor, x: Tensor, gradient: Tensor, momentum: Tensor
) -> tuple[Tensor, ...]:
    """Return the fields of the next `ChainState`, and the momentum."""
    step = step_size[..., None]
    momentum = momentum.addcmul(step, gradient, value=0.5)
    state = ChainState.from_position(target, x.addcmul(step, momentum))
    return *state, momentum.addcmul(step, state.gradient, value=0.5)


def accept_or_reject(uniform_sample: Tensor, *endpoints: Tensor) -> tuple[Tensor, ...]:
    """Return the fields of the next `ChainState`, and the first four of `Transition`.

    `endpoints` are the state and momentum at the start of a trajectory, and then at its end.
    """
    start, end = ChainState(*endpoints[:3]), ChainState(*endpoints[4:7])
    start_energy, end_energy = (
        momentum.square().sum(-1).mul_(0.5).sub_(state.log_prob)
        for state, momentum in ((start, endpoints[3]), (end, endpoints[7]))
    )
    log_acceptance_ratio = (start_energy - end_energy).nan_to_num_(-math.inf, -math.inf)
    acceptance = log_acceptance_ratio.clamp(max=0).exp_()
    is_accepted = uniform_sample < acceptance
    return (
        *select_state(is_accepted, end, start),
        acceptance,
        log_acceptance_ratio < -_DIVERGENCE_THRESHOLD,
        end_energy.where(is_accepted, start_energy),
        end.x - start.x,
    )


def update_coordinate(
    target: Target, direction: Tensor, uniform_samples: Tensor, *fields: Tensor
) -> ChainState:
    """Propose one coordinate from a Cauchy distribution, shifting the correlated ones.

    HMC adapted to a mode rarely enters or leaves a flat tail. This update does either in one step.
    """
    start, (angle, uniform_sample) = ChainState(*fields), uniform_samples
    old = torch.linalg.vecdot(start.x, direction)
    new = (math.pi * (angle - 0.5)).tan_() * _PROPOSAL_SCALE
    state = ChainState.from_position(target, start.x.addcmul((new - old)[..., None], direction))
    proposal_ratio = (_PROPOSAL_SCALE**2 + new.square()) / (_PROPOSAL_SCALE**2 + old.square())
    acceptance = (state.log_prob - start.log_prob).exp_() * proposal_ratio
    return select_state(uniform_sample < acceptance, state, start)
