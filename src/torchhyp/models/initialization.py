"""The default initial value of the mode search: the best of prior draws and of line scans."""

import contextlib
import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.distributions import Distribution, Transform

from ..numerics.optimize import select_best_trial
from ..tensors import iter_chunks
from .parameters import concatenate_broadcast
from .reparameterization import build_bijection

_DRAW_COUNT = 128
_MAX_SCANNED_COORDINATES = 16  # with more, all coordinates are scanned together
_SCAN_SPACING = 0.025  # in asinh(distance / prior width)
_SCAN_RADII = (4.0, 40.0, 400.0, 1e4)  # in prior widths
_MAX_SWEEPS = 4
_MIN_INCREASE = 10.0  # of the log density in a sweep; Newton's method does the rest


class InitialValueSearch:
    """A derivative-free search in the priors' unconstrained coordinates, for each element.

    The likelihood may be concentrated many prior widths from the prior's center, beyond a region
    in which it is flat or overflows. A local method does not get there.
    """

    def __init__(
        self, priors: Mapping[str, Distribution], batch_shape: torch.Size, device: torch.device
    ) -> None:
        self._priors = priors
        self._bijections = {name: build_bijection(prior, device) for name, prior in priors.items()}
        centers, widths = zip(
            *(_locate_prior(priors[name], self._bijections[name], device) for name in priors),
            strict=True,
        )
        self._sizes = [center.shape[-1] for center in centers]
        self.center = concatenate_broadcast(list(centers)).expand(*batch_shape, -1)
        self._width = concatenate_broadcast(list(widths)).expand(*batch_shape, -1)

    def constrain(self, u: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Return the priors' variables at ``u[..., *batch, U]``, and the log Jacobian."""
        sites, log_jacobian = {}, u.new_zeros(())
        for (name, bijection), part in zip(
            self._bijections.items(), u.split(self._sizes, -1), strict=True
        ):
            part = part if self._priors[name].event_shape else part[..., 0]
            sites[name] = bijection(part)
            log_jacobian = log_jacobian + bijection.log_abs_det_jacobian(part, sites[name])
        return sites, log_jacobian

    def find_best_sites(
        self, log_prob: Callable[[dict[str, Tensor]], Tensor], evaluation_size: int
    ) -> dict[str, Tensor]:
        """Return the variables with the highest density among all trials."""

        def try_offsets(u: Tensor, best: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
            offsets = offsets.view(len(offsets), *[1] * (u.ndim - 1), -1)
            origin = u
            for chunk in iter_chunks(len(offsets), u.numel() * evaluation_size, u.device):
                trials = origin.addcmul(offsets[chunk], self._width)
                sites, log_jacobian = self.constrain(trials)
                values = (log_prob(sites) + log_jacobian).nan_to_num(*[-math.inf] * 3)
                maximum, trial = select_best_trial(values, trials)
                u, best = trial.where((maximum > best)[..., None], u), best.maximum(maximum)
            return u, best

        u, size = self.center, self.center.shape[-1]
        u, best = try_offsets(u, torch.full_like(u[..., 0], -math.inf), u.new_zeros(1, size))
        generator = torch.Generator("cpu").manual_seed(0)
        draws = torch.randn(_DRAW_COUNT, size, generator=generator, device="cpu").to(u)
        directions = torch.eye(size, dtype=u.dtype, device=u.device)
        directions = directions if size <= _MAX_SCANNED_COORDINATES else u.new_ones(1, size)
        # A likelihood that validates its arguments may raise far from the prior's center.
        ignore_domain_errors = contextlib.suppress(ValueError, torch.linalg.LinAlgError)
        with ignore_domain_errors:
            u, best = try_offsets(u, best, draws)
        is_active = torch.ones_like(best, dtype=torch.bool)
        for _ in range(_MAX_SWEEPS):
            previous_u, previous_best = u, best
            for direction in directions:
                with ignore_domain_errors:
                    for distances in _build_scan_distances(u):
                        u, best = try_offsets(u, best, distances[:, None] * direction)
            u = u.where(is_active[..., None], previous_u)
            is_active = is_active & (best > previous_best + _MIN_INCREASE)
            if not is_active.any():
                break
        return self.constrain(u)[0]


def _build_scan_distances(like: Tensor) -> list[Tensor]:
    """Return signed distances with a constant relative spacing, in groups of increasing radius."""
    ends = [0, *(round(math.asinh(radius) / _SCAN_SPACING) for radius in _SCAN_RADII)]
    distances = (like.new_tensor(range(1, ends[-1] + 1)) * _SCAN_SPACING).sinh()
    return [torch.cat([part, -part]) for part in distances.tensor_split(ends[1:-1])]


def _locate_prior(
    prior: Distribution, bijection: Transform, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return a rough center and width of `prior` in its unconstrained coordinates, ``[..., U]``."""
    shape = bijection.inverse_shape(prior.batch_shape + prior.event_shape)
    center = torch.zeros(shape, dtype=torch.float64, device=device)
    width = torch.ones_like(center)
    estimators = (
        lambda: (prior.mean, prior.mean + prior.stddev),
        lambda: [prior.icdf(center.new_tensor(level)) for level in (0.5, 0.84)],
    )
    for estimate in estimators:  # the last that gives finite values applies
        with contextlib.suppress(NotImplementedError):
            middle, upper = estimate()
            middle = bijection.inv(middle)
            distance = (bijection.inv(upper) - middle).abs()
            center = middle.where(middle.isfinite(), center)
            is_inside = prior.support.check(upper)  # type: ignore[union-attr]
            is_inside = is_inside[..., None] if prior.event_shape else is_inside
            width = distance.where(is_inside & distance.isfinite() & (distance > 0), width)
    return (center, width) if prior.event_shape else (center[..., None], width[..., None])
