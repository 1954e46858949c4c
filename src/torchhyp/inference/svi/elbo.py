"""Training of the guide on the ELBO, with a stopping rule per batch element."""

import functools

import torch
from torch import Tensor

from ...kernels.cuda_graph import GraphedFunction
from ...progress import track_progress
from ..target import Target
from .guide import WarpedNormal, sample_stratified_noise

_CHECK_INTERVAL = 25  # steps between convergence checks; fewer when each has more particles
_MAX_PARTICLE_MULTIPLE = 16
_TOLERANCE = 0.005  # the smallest significant ELBO increase per parameter
_DECAY_FACTOR, _MAX_STALLS = 0.35, 3


def train_guide(
    target: Target,
    generator: torch.Generator,
    *,
    particles: int,
    learning_rate: float,
    max_steps: int,
    sufficient_variance: float,
) -> tuple[WarpedNormal, dict[str, Tensor]]:
    """Return the trained guide, and each element's ELBO and step count.

    An element's learning rate falls each time that its ELBO stalls, and at the third it stops. It
    also stops once the variance of its log importance weights is below `sufficient_variance`.
    """
    multiple = min(max(target.free_draw_count // particles, 1), _MAX_PARTICLE_MULTIPLE)
    check_interval = round(_CHECK_INTERVAL / multiple**0.5)
    take_step = GraphedFunction(functools.partial(take_adam_step, target))
    (element_count, size), like = target.loc.shape, target.loc[:, 0]
    state = like.new_zeros(3, element_count, size, WarpedNormal.get_weight_count(size))
    stall_count = torch.full_like(like, _MAX_STALLS).masked_fill(
        target.model.is_usable.flatten(), 0
    )
    best_elbo, steps, history = torch.full_like(like, -torch.inf), torch.zeros_like(like), []
    is_active, step_number = stall_count < _MAX_STALLS, like.new_zeros(())
    rates = learning_rate * is_active.to(like)
    for step in track_progress(max_steps, "Fitting the guide"):
        noise = sample_stratified_noise(particles * multiple, target.loc, generator)
        state, moments = take_step(state, noise, rates, step_number.add_(1))
        history.append(moments)
        if (step + 1) % check_interval and step + 1 < max_steps:
            continue
        # The median is robust to rare particles of very low density.
        elbo, variance = torch.stack(history).median(0).values
        steps += len(history) * is_active
        stall_count += is_active & ~(elbo > best_elbo + _TOLERANCE * size)
        stall_count.masked_fill_(variance < sufficient_variance, _MAX_STALLS)
        best_elbo, history = best_elbo.fmax(elbo).where(is_active, best_elbo), []
        is_active = stall_count < _MAX_STALLS
        rates = learning_rate * _DECAY_FACTOR**stall_count * is_active
        if not is_active.any():
            break
    statistics = {
        "elbo": best_elbo + target.compute_log_determinant(),
        "steps": steps,
        "still_improving": is_active.to(like),
    }
    return WarpedNormal(state[0]), statistics


def take_adam_step(
    target: Target, state: Tensor, noise: Tensor, learning_rates: Tensor, step_number: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the next `state`, and the mean and variance of each element's log weights.

    `state` stacks the guide's weights and Adam's two moments. The gradient omits the dependence of
    the guide's density on its weights: it keeps its mean, and loses its noise as the fit becomes
    exact (Roeder, Wu and Duvenaud 2017, arXiv:1703.09194). It is clipped to [-3, 3].
    """
    weights, mean, square = state
    with torch.enable_grad():
        variable = weights.detach().requires_grad_()
        sample = WarpedNormal(variable).transform_noise(noise)
        log_prob, score = target.evaluate_with_gradient(sample.x.detach())
        residual = (score - sample.score).nan_to_num_(0, 0, 0).div_(len(score))
        (gradient,) = torch.autograd.grad((sample.x * residual).sum(), variable)
    gradient = gradient.nan_to_num(0, 0, 0).clamp_(-3, 3)

    rate = step_number.reciprocal()
    mean = mean.lerp(gradient, rate.clamp(min=0.2))
    square = square.lerp(gradient.square(), rate.clamp(min=0.03))
    weights = weights.addcdiv(mean * learning_rates[:, None, None], square.sqrt().add_(1e-3))
    log_weights = (log_prob - sample.log_prob).nan_to_num_(-1e30, -1e30, -1e30)
    variance, elbo = torch.var_mean(log_weights, 0)
    return torch.stack([weights, mean, square]), torch.stack([elbo, variance])
