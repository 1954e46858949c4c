"""The upper tail of the gamma distribution, in closed form."""

import torch
from torch import Tensor

_NEAR_MEAN = 1e-3  # of the signed root, within which the correction takes its limit


def compute_gamma_tail(ratio: Tensor, shape: Tensor) -> Tensor:
    """Return the probability that a gamma variable of mean 1 exceeds ``ratio``.

    This is Barndorff-Nielsen's saddlepoint approximation. For ``shape`` ≥ 1 it is within 7% down to
    1e-12, and it is many times as fast as `torch.special.gammaincc`.
    """
    ratio = ratio.clamp(1e-300, 1e100)
    excess, root_shape = ratio - 1, shape.sqrt()
    root = (2 * (excess - ratio.log())).clamp_(min=0).sqrt_().copysign_(excess)
    correction = ((excess / root).log_() / root).where(root.abs() > _NEAR_MEAN, 1 / 3)
    return torch.special.erfc((root * root_shape + correction / root_shape) / 2**0.5) / 2
