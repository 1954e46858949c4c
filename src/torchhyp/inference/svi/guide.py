"""The variational family: a full covariance per element, applied to warped noise."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..target import multiply_matrix_vector, sample_uniform

_NODE_COUNT, _NODE_RANGE = 13, 3.0  # the nodes of the warp span ± this many standard deviations
_SPACING = 2 * _NODE_RANGE / (_NODE_COUNT - 1)


class GuideSample(NamedTuple):
    """``x[draw, element, P]``, with its log density and that density's gradient in x."""

    x: Tensor
    log_prob: Tensor
    score: Tensor


class WarpedNormal:
    """x = loc + U·warp(ε), with ε standard normal and U upper triangular.

    Each component of ε has its own increasing warp, whose slope is linear between nodes. This can
    represent flat-topped and skewed densities.

    Args:
        weights: Shape ``[element, P, get_weight_count(P)]``. Zeros give a standard normal.
    """

    def __init__(self, weights: Tensor) -> None:
        size = weights.shape[1]
        loc, log_scale, log_slopes, off_diagonal = weights.split([1, 1, _NODE_COUNT, size], -1)
        eye = torch.eye(size, dtype=weights.dtype, device=weights.device)
        self._loc, self._upper = loc[..., 0], eye.add(off_diagonal.triu(1), alpha=size**-0.5)
        # An outer node is repeated, so that the tails are straight lines.
        self._slopes = pad((log_slopes + log_scale).exp(), (1, 1), mode="replicate")
        increments = (self._slopes[..., 1:] + self._slopes[..., :-1]) * (_SPACING / 2)
        node_values = pad(increments, (1, 0)).cumsum(-1)
        self._node_values = node_values - node_values[..., _NODE_COUNT // 2 + 1, None]
        self._curvatures = self._slopes.diff() / _SPACING

    @staticmethod
    def get_weight_count(size: int) -> int:
        return 2 + _NODE_COUNT + size

    def transform_noise(self, noise: Tensor) -> GuideSample:
        """Map ``noise[element, P, draw]`` to draws. Only x is differentiable in the weights."""
        position = noise / _SPACING + (_NODE_COUNT + 1) / 2
        index = position.long().clamp_(0, _NODE_COUNT)
        offset = position.sub_(index).mul_(_SPACING)
        node_value, node_slope, curvature = (
            table.gather(-1, index) for table in (self._node_values, self._slopes, self._curvatures)
        )
        warped = node_value.addcmul(offset, node_slope.addcmul(offset, curvature, value=0.5))
        x = self._loc + multiply_matrix_vector(self._upper, warped.permute(2, 0, 1))

        curvature, size = curvature.detach(), noise.shape[1]
        slope = node_slope.detach().addcmul(offset, curvature)
        energy = slope.log().addcmul_(noise, noise, value=0.5).sum(1)
        warped_score = noise.addcdiv(curvature, slope).div_(slope).neg_()
        score = torch.linalg.solve_triangular(self._upper.detach().mT, warped_score, upper=False)
        return GuideSample(x, -size * math.log(2 * math.pi) / 2 - energy.T, score.permute(2, 0, 1))


def sample_stratified_noise(count: int, like: Tensor, generator: torch.Generator) -> Tensor:
    """Return a standard normal Latin hypercube ``[element, P, count]`` for ``like[element, P]``."""
    strata = sample_uniform((like.shape[-1], count), like, generator).argsort()
    within = sample_uniform((*like.shape, count), like, generator)
    return (within.add_(strata).mul_(2 / count).sub_(1) * (1 - 1e-15)).erfinv_() * math.sqrt(2)
