"""The target density of the samplers: unconstrained, and close to a standard normal."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..models.base import Model
from ..models.reparameterization import Reparameterization
from ..tensors import allocate_buffer, iter_chunks

_OVERHEAD_SIZE = 2**13  # of a tensor on which an operation costs about twice its fixed overhead


@dataclass(frozen=True)
class Target:
    """The density of ``x[..., element, P]``; the unconstrained u is ``loc + factor @ x``.

    Attributes:
        loc: Shape ``[element, P]``, with the model's batch flattened.
        factor: Shape ``[element, P, P]``. Its square is the inverse of HMC's metric.
        evaluation_size: The size of the largest tensor in one element's density.
    """

    model: Model
    reparameterization: Reparameterization
    loc: Tensor
    factor: Tensor
    evaluation_size: int

    @classmethod
    def from_center(cls, model: Model, z: Tensor) -> "Target":
        """Return a target centered on ``z[*batch, P]``, with a fixed initial scale."""
        z = z.double().expand(*model.batch_shape, z.shape[-1])
        reparameterization = model.build_reparameterization(z)
        loc = reparameterization.unconstrain(z).reshape(model.batch_shape.numel(), -1)
        factor = 0.03 * torch.eye(loc.shape[-1], dtype=loc.dtype, device=loc.device)
        factor = factor.expand(len(loc), -1, -1)
        return cls(model, reparameterization, loc, factor, model.get_evaluation_size(z))

    @property
    def free_draw_count(self) -> int:
        """The number of draws whose evaluation costs little more than that of one."""
        return _OVERHEAD_SIZE // (len(self.loc) * max(self.evaluation_size, self.loc.shape[-1]))

    def apply_affine(self, shift: Tensor, matrix: Tensor | None = None) -> "Target":
        """Return the same density in x′, where x = ``shift + matrix @ x′``."""
        factor = self.factor if matrix is None else self.factor @ matrix
        return replace(self, loc=self.to_unconstrained(shift), factor=factor)

    def to_unconstrained(self, x: Tensor) -> Tensor:
        return self.loc + multiply_matrix_vector(self.factor, x)

    def constrain(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """Return z ``[..., *batch, P]`` at ``u[..., element, P]``, and the log Jacobian."""
        return self.reparameterization.constrain(
            u.view(*u.shape[:-2], *self.model.batch_shape, u.shape[-1])
        )

    def log_prob(self, x: Tensor) -> Tensor:
        """Return the log density of u; adding `compute_log_determinant` gives that of x."""
        return self._log_prob(self.to_unconstrained(x))

    def evaluate_with_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        u = self.to_unconstrained(x).requires_grad_()
        with torch.enable_grad():
            log_prob = self._log_prob(u)
            (gradient,) = torch.autograd.grad(log_prob.sum(), u)
        return log_prob.detach(), multiply_matrix_vector(self.factor.mT, gradient)

    def evaluate_in_chunks(self, x: Tensor) -> Tensor:
        """Return the log density of ``x[draw, element, P]``, with −inf for NaN."""
        log_prob = torch.cat([self.log_prob(x[chunk]) for chunk in self.get_chunks(len(x))])
        return (log_prob + self.compute_log_determinant()).nan_to_num_(
            -math.inf, -math.inf, -math.inf
        )

    def constrain_draws(self, u: Tensor, is_usable: Tensor) -> Tensor:
        """Map ``u[chain, draw, element, P]`` to z, with NaN for unusable elements."""
        flat = u.flatten(0, 1)
        z = allocate_buffer(*flat.shape[:2], self.constrain(self.loc)[0].shape[-1], like=flat)
        for chunk in self.get_chunks(len(flat)):
            z[chunk] = self.constrain(flat[chunk].contiguous())[0].view_as(z[chunk])
        z.masked_fill_(~is_usable[:, None], math.nan)
        return z.view(*u.shape[:2], *self.model.batch_shape, -1)

    def compute_log_determinant(self) -> Tensor:
        return torch.linalg.slogdet(self.factor).logabsdet

    def get_chunks(self, count: int) -> list[slice]:
        return list(iter_chunks(count, 8 * len(self.loc) * self.evaluation_size, self.loc.device))

    def _log_prob(self, u: Tensor) -> Tensor:
        z, log_jacobian = self.constrain(u)
        return (self.model.log_prob(z) + log_jacobian).reshape(u.shape[:-1])


def multiply_matrix_vector(matrix: Tensor, x: Tensor) -> Tensor:
    """``matrix[element] @ x[..., element, :]``."""
    rows = x.reshape(-1, *x.shape[-2:]).transpose(0, 1)
    return torch.bmm(rows, matrix.mT).transpose(0, 1).contiguous().view(x.shape)


def sample_normal(shape: tuple[int, ...], like: Tensor, generator: torch.Generator) -> Tensor:
    """Sample a standard normal, in float32 because that is five times faster."""
    samples = torch.randn(shape, generator=generator, device=like.device, dtype=torch.float32)
    return samples.to(like.dtype)


def sample_uniform(shape: tuple[int, ...], like: Tensor, generator: torch.Generator) -> Tensor:
    return like.new_empty(shape).uniform_(generator=generator)
