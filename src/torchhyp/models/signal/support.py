"""Unconstrained coordinates for a waveform's parameters."""

from functools import partial

import torch
from torch import Tensor
from torch.distributions import Distribution, Uniform

from ..parameters import concatenate_broadcast
from ..priors import Periodic, get_support_bounds
from ..reparameterization import SupportReparameterization
from .angles import AngleSymmetries
from .waveform import Waveform


class WaveformSupport:
    """The maps to the priors' supports, vectorised over all angles and over all intervals.

    Args:
        center: The z about which angles are unwrapped.
        fold_counts: From `AngleSymmetries.count_folds`. The one remaining copy is weighted by the
            number of copies.
    """

    def __init__(
        self,
        waveform: Waveform,
        angles: AngleSymmetries,
        center: Tensor,
        fold_counts: Tensor | None = None,
    ) -> None:
        fold_counts = torch.ones_like(angles.shifts[0]) if fold_counts is None else fold_counts
        self._angles, self._log_copies = angles, fold_counts.log().sum()
        low, high, is_bounded = waveform.get_bounds(partial(_is_interval, device=center.device))
        high = low + (high - low) / fold_counts
        indices = torch.arange(len(fold_counts), device=center.device)
        # The columns of a group are [P], or [member, 1].
        self._groups: list[tuple[Tensor, SupportReparameterization]] = []
        masks = {Periodic: angles.periodic, Uniform: is_bounded & ~angles.periodic}
        for prior_type, mask in masks.items():
            if mask.any():
                group_prior = prior_type(low[..., mask], high[..., mask], validate_args=False)
                self._add_group(indices[mask, None], group_prior, center)
        for name, columns in waveform.layout.split(indices).items():
            if not is_bounded[columns].all():
                self._add_group(columns.view(-1), waveform.priors[name], center)
        self._order = torch.cat([columns.flatten() for columns, _ in self._groups]).argsort()

    def constrain(self, u: Tensor) -> tuple[Tensor, Tensor]:
        parts, total = [], self._log_copies
        for columns, transform in self._groups:
            part, log_jacobian = transform.constrain(u[..., columns])
            parts.append(part)
            total = total + (log_jacobian.sum(-1) if columns.ndim > 1 else log_jacobian)
        z = self._merge_groups(parts)
        return self._angles.wrap_angles(u).where(self._angles.periodic, z), total

    def unconstrain(self, z: Tensor) -> Tensor:
        parts = [transform.unconstrain(z[..., columns]) for columns, transform in self._groups]
        return self._merge_groups(parts)

    def _add_group(self, columns: Tensor, prior: Distribution, center: Tensor) -> None:
        self._groups.append((columns, SupportReparameterization({"": prior}, center[..., columns])))

    def _merge_groups(self, parts: list[Tensor]) -> Tensor:
        flattened = [
            part.flatten(-columns.ndim)
            for part, (columns, _) in zip(parts, self._groups, strict=True)
        ]
        return concatenate_broadcast(flattened)[..., self._order]


def _is_interval(prior: Distribution, device: torch.device) -> bool:
    """Test the actual bounds: the declared support of a log-uniform prior is wider."""
    low, high = get_support_bounds(prior, device)
    return not prior.event_shape and bool((high - low).isfinite().all())
