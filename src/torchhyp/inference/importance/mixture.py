"""A mixture of Student-t densities for each batch element, and its fit to weighted draws."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ...tensors import iter_chunks
from ..target import sample_normal, sample_uniform

COMPONENT_COUNT = 8
_NU = 8  # even, so that its χ² is a product of uniform draws
_EM_STEPS = 3
_STRETCH = 2.5  # standard deviations


class StudentMixture(NamedTuple):
    """Components of equal weight, so that a small region of the posterior keeps its own.

    Attributes:
        loc: Shape ``[element, component, P]``.
        scale_tril: Shape ``[element, component, P, P]``.
    """

    loc: Tensor
    scale_tril: Tensor

    @classmethod
    def from_normal(
        cls, like: Tensor, scale: float, generator: torch.Generator
    ) -> "StudentMixture":
        """Return a mixture that covers a centered normal of the shape of ``like[element, P]``."""
        element_count, size = like.shape
        loc = sample_normal((element_count, COMPONENT_COUNT, size), like, generator) * (scale / 2)
        scales = scale * like.new_tensor([0.5, 0.7, 0.7, 1.0, 1.0, 1.0, 1.5, 2.5])
        scale_tril = scales[:, None].expand(-1, size).diag_embed()
        return cls(loc, scale_tril.expand(element_count, -1, -1, -1))

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Return ``x[element, count, P]``, with equally many draws from each component."""
        shape = (*self.loc.shape[:2], count // COMPONENT_COUNT)
        uniform = sample_uniform((_NU // 2, *shape, 1), self.loc, generator)
        scale = (1 - uniform).prod(0).log_().mul_(-2 / _NU).rsqrt_()
        noise = sample_normal((*shape, self.loc.shape[-1]), self.loc, generator).mul_(scale)
        return (noise @ self.scale_tril.mT).add_(self.loc[:, :, None]).flatten(1, 2)

    def log_prob(self, x: Tensor) -> Tensor:
        """Return the log density ``[element, draw]`` of ``x[element, draw, P]``."""
        size = x.shape[-1]
        constant = math.lgamma((_NU + size) / 2) - math.lgamma(_NU / 2)
        constant -= size / 2 * math.log(_NU * math.pi) + math.log(COMPONENT_COUNT)
        chunks = [
            mixture._compute_component_logs(x[elements]).logsumexp(1)
            for elements, mixture in self._iter_chunks(x)
        ]
        return torch.cat(chunks) + constant

    def fit_draws(self, x: Tensor, effective_count: Tensor) -> "StudentMixture":
        """Run expectation maximization on ``x[element, draw, P]``, some of which are repeats."""
        chunks = [
            mixture._fit_chunk(x[elements], effective_count[elements])
            for elements, mixture in self._iter_chunks(x)
        ]
        return StudentMixture(*(torch.cat(field) for field in zip(*chunks, strict=True)))

    def stretch_components(self, factor: Tensor, generator: torch.Generator) -> "StudentMixture":
        """Widen each component along one axis of ``factor[element] @ x``, to explore plateaus.

        An axis is more likely to be selected if the component is already wide along it.
        """
        variances = (factor[:, None] @ self.scale_tril).square().sum(-1)
        growth = variances / factor.square().sum(-1)[:, None]
        axis = (growth / -sample_uniform(growth.shape, growth, generator).log()).argmax(-1)[
            ..., None
        ]
        directions = torch.linalg.inv_ex(factor).inverse.mT.take_along_dim(axis, 1)
        stretch = directions * (_STRETCH * variances.gather(-1, axis).sqrt())
        covariance = (
            self.scale_tril @ self.scale_tril.mT + stretch[..., None] * stretch[..., None, :]
        )
        return self._replace_valid(self.loc, covariance)

    def move_to_points(self, x: Tensor) -> "StudentMixture":
        """Return components at ``x[element, component, P]``, each shaped like the nearest one."""
        nearest = self._compute_component_logs(x).nan_to_num(0).argmax(1)
        return StudentMixture(x, self.scale_tril.take_along_dim(nearest[..., None, None], 1) * 0.8)

    def _replace_valid(self, loc: Tensor, covariance: Tensor) -> "StudentMixture":
        """Return new components, except where ``covariance`` is not positive definite."""
        scale_tril, error_code = torch.linalg.cholesky_ex(covariance)
        is_valid = ((error_code == 0) & scale_tril.sum((-2, -1)).isfinite())[..., None]
        return StudentMixture(
            loc.where(is_valid, self.loc), scale_tril.where(is_valid[..., None], self.scale_tril)
        )

    def _iter_chunks(self, x: Tensor) -> Iterator[tuple[slice, "StudentMixture"]]:
        size = COMPONENT_COUNT * x[0].numel()
        for elements in iter_chunks(len(x), size, x.device, retain_heap=True):
            yield elements, StudentMixture(self.loc[elements], self.scale_tril[elements])

    def _fit_chunk(self, x: Tensor, effective_count: Tensor) -> "StudentMixture":
        mixture, size = self, x.shape[-1]
        augmented = _append_ones(x)
        products = (augmented[..., :, None] * augmented[..., None, :]).flatten(-2)
        # Each component is shrunk to its current moments, as if by size + 2 independent draws.
        prior_weight = ((size + 2) * x.shape[1] / effective_count)[:, None, None]
        prior_covariance = self.scale_tril @ self.scale_tril.mT
        for _ in range(_EM_STEPS):
            memberships = mixture._compute_component_logs(x).softmax(1)
            moments = (memberships @ products).unflatten(-1, (size + 1, size + 1))
            mass, first = moments[..., -1, -1:].clamp(min=1e-300), moments[..., -1, :-1]
            scatter = moments[..., :-1, :-1] - first[..., None] * (first / mass)[..., None, :]
            total = mass + prior_weight
            covariance = (scatter + prior_weight[..., None] * prior_covariance) / total[..., None]
            mixture = self._replace_valid((first + prior_weight * self.loc) / total, covariance)
        return mixture

    def _compute_component_logs(self, x: Tensor) -> Tensor:
        """Return the components' log densities up to a constant, ``[element, component, draw]``."""
        size = x.shape[-1]
        eye = torch.eye(size, dtype=x.dtype, device=x.device)
        inverse = torch.linalg.solve_triangular(self.scale_tril, eye, upper=False)
        affine = torch.cat([inverse, -inverse @ self.loc[..., None]], -1).flatten(1, 2)
        squares = (affine @ _append_ones(x).mT).square_().unflatten(1, (-1, size)).sum(2)
        log_determinant = self.scale_tril.diagonal(0, -2, -1).log().sum(-1, keepdim=True)
        return squares.add_(_NU).div_(_NU).log_().mul_(-(_NU + size) / 2).sub_(log_determinant)


def _append_ones(x: Tensor) -> Tensor:
    return torch.nn.functional.pad(x, (0, 1), value=1)
