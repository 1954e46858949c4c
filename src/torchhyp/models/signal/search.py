"""Global search for a signal's mode: matched filtering, local optimization and basin hopping."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ...likelihoods import hyperbolic_log_prob, student_t_log_prob, whittle_log_prob
from ...tensors import iter_chunks
from ..noise.families import StudentTFamily
from .angles import AngleSymmetries
from .likelihood import SignalLikelihood
from .objective import SignalObjective
from .support import WaveformSupport
from .waveform import Waveform

_CANDIDATE_COUNT, _MAX_PERTURBATIONS = 32, 3
_ROUNDS = ((7, 12), (10, 6), (40, 6))  # (maximum iterations, candidates kept)
_SCAN_SIZE = 8  # values of each parameter in a one-dimensional scan
_ROBUST_ZETA, _ROBUST_NU = 10.0, 6.0
_MODE_TOLERANCE = 3.0  # in ln p: a secondary mode within this of the highest is reported
_MIN_BARRIER_DEPTH = 6.0  # in ln p: the decrease between two modes that makes them distinct


class ModeSearchResult(NamedTuple):
    z: Tensor
    is_multimodal: Tensor  # whether a distinct mode is within _MODE_TOLERANCE


class ModeSearch:
    """Searches all batch elements at once. Points have the shape ``[point, *batch, P]``."""

    def __init__(
        self, likelihood: SignalLikelihood, waveform: Waveform, angles: AngleSymmetries
    ) -> None:
        self._likelihood, self._waveform, self._angles = likelihood, waveform, angles
        sorted_draws = self._sample_prior(512).sort(0).values
        self._scan_values = sorted_draws[512 // _SCAN_SIZE // 2 :: 512 // _SCAN_SIZE]
        support = WaveformSupport(waveform, angles, sorted_draws[256])
        minimum, low, high, maximum = support.unconstrain(sorted_draws[[0, 81, 431, -1]])
        self._prior_extent = minimum, maximum
        noise = self._approximate_noise(likelihood.data)
        self.objective = SignalObjective(likelihood, waveform, noise, support, (high - low) / 2)

    def find_mode(self, start: Tensor | None, draw_count: int) -> ModeSearchResult:
        """Return the highest mode. ``start[*batch, P]`` is NaN for unspecified parameters."""
        z = self._optimize_candidates(self._generate_candidates(start, draw_count))
        for _ in range(_MAX_PERTURBATIONS if draw_count else 0):
            previous_best = z[:1]
            candidates = self._fit_phase_and_amplitude(self._perturb_mode(z[0], draw_count))
            z = self._optimize_candidates(torch.cat([z[:2], candidates]))
            threshold = self._compute_log_density(previous_best) + _MODE_TOLERANCE
            if not (self._compute_log_density(z[:1]) > threshold).any():
                break
        return self._select_mode(self._angles.find_nearest_copy(z, z[0]), start)

    def polish_mode(self, z: Tensor) -> Tensor:
        """Return the local mode near ``z[*batch, P]``, which is that of a similar likelihood."""
        return self._angles.wrap_angles(self._optimize_candidates(z[None])[0])

    def _generate_candidates(self, start: Tensor | None, draw_count: int) -> Tensor:
        matches, unmodified = [], []
        if start is not None and start.isnan().any():
            starts = start.where(~start.isnan(), self._sample_prior(max(draw_count // 8, 512)))
            matches = [self._select_best_matches(starts, _CANDIDATE_COUNT // 3)]
        elif start is not None:
            unmodified = [start.expand(1, *self._likelihood.batch_shape, -1)]
        if draw_count:
            prior_draws = self._sample_prior(draw_count)
            matches.append(self._select_best_matches(prior_draws, _CANDIDATE_COUNT))
        fitted = self._fit_phase_and_amplitude(torch.cat(unmodified + matches))
        return torch.cat([*unmodified, fitted])

    def _optimize_candidates(self, z: Tensor) -> Tensor:
        """Return the modes that the best of ``z`` converge to, in decreasing log density."""
        for max_iterations, kept_count in _ROUNDS:
            z = _select_top(*self._maximize_locally(z, max_iterations), kept_count)
            noise = self._approximate_noise(self._likelihood.compute_residual(self._waveform(z[0])))
            self.objective = replace(self.objective, point_log_prob=noise)
        return z

    def _perturb_mode(self, mode: Tensor, draw_count: int) -> Tensor:
        """Return, for each parameter, the best matches in which it is far from ``mode``.

        A secondary mode, such as a mirror image on the sky, shares most parameters with the global
        one, so each trial resamples only a few of them.
        """
        trial_count, generator = min(max(draw_count // 64, 16), 512), torch.Generator()
        shape = (trial_count, *[1] * (mode.ndim - 1), mode.shape[-1])
        uniform_sample = torch.rand(shape, generator=generator.manual_seed(0), device="cpu")
        is_resampled = uniform_sample.to(mode.device) < 0.3
        min_distance = (self._scan_values[-1] - self._scan_values[0]) / 5
        prior_draws, candidates = self._sample_prior(trial_count), []
        for column, is_column in enumerate(_build_identity_mask(mode)):
            trials = prior_draws.where(is_resampled | is_column, mode)
            distance = (self._angles.find_nearest_copy(trials, mode) - mode).abs()
            scores = self._compute_overlap(trials).abs() * (distance > min_distance)[..., column]
            candidates.append(_select_top(trials, scores, 2))
        return torch.cat(candidates)

    def _compute_log_density(self, z: Tensor) -> Tensor:
        objective = self._center_objective(z)
        return objective.compute_log_density(objective.support.unconstrain(z))

    def _center_objective(self, z: Tensor) -> SignalObjective:
        return replace(self.objective, support=WaveformSupport(self._waveform, self._angles, z))

    def _sample_prior(self, count: int) -> Tensor:
        return self._waveform.sample_prior(count, len(self._likelihood.batch_shape))

    def _approximate_noise(self, residual: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the noise model with a robust level, and a fixed shape with moderate tails."""
        likelihood, r = self._likelihood, self._likelihood.compute_power(residual)
        dof, family = likelihood.dof, likelihood.family
        if family is None:
            return lambda r: -r / 2
        if (is_typical := likelihood.find_typical_points()) is not None:
            r = r.where(is_typical, math.nan)
        bands = r.split(likelihood.bands.sizes.tolist(), -1)
        if family.shape_name:
            variances = [band.nanmedian(-1).values / (dof - 2 / 3) for band in bands]
        else:
            variances = [band.nanmean(-1) / dof for band in bands]
        band_variance = torch.stack(variances, -1)
        if likelihood.channels != "apart":
            band_variance = band_variance.mean(-2, keepdim=True)
        variance = likelihood.expand_bands(band_variance)
        if isinstance(family, StudentTFamily):
            return lambda r: student_t_log_prob(r, variance, r.new_tensor(_ROBUST_NU), dof)
        if family.shape_name:
            return lambda r: hyperbolic_log_prob(r, variance, r.new_tensor(_ROBUST_ZETA), dof)
        return lambda r: whittle_log_prob(r, variance, dof)

    def _compute_overlap(self, z: Tensor) -> Tensor:
        """Return the complex correlation of each normalised template with the data."""
        likelihood, r = self._likelihood, self._likelihood.compute_power(self._likelihood.data)
        weighted_data = (likelihood.data * self.objective.compute_weights(r)).conj().resolve_conj()
        weights, overlaps = self.objective.compute_weights(0 * r), []
        item_size = 2 * z.shape[1:-1].numel() * weighted_data.shape[-2:].numel()
        for chunk in iter_chunks(len(z), item_size, z.device):
            template = likelihood.transform_template(self._waveform(z[chunk]))
            power = template.real.square() + template.imag.square()
            norm = torch.einsum("n...cf,...cf->n...", power, weights).sqrt()
            overlaps.append(torch.einsum("n...cf,...cf->n...", template, weighted_data) / norm)
        return torch.cat(overlaps).nan_to_num(0, 0, 0)

    def _select_best_matches(self, z: Tensor, count: int) -> Tensor:
        return _select_top(z, self._compute_overlap(z).abs(), count)

    def _fit_phase_and_amplitude(self, z: Tensor) -> Tensor:
        """Set the phase and amplitude, which the overlap ignores, by two one-parameter scans."""
        is_varied = _build_identity_mask(z).view(-1, *[1] * (z.ndim - 1), z.shape[-1])

        def compute_correlation(z: Tensor) -> Tensor:
            return self._compute_overlap(z.flatten(0, 1)).real.view(z.shape[:-1])

        for compute_scores in (compute_correlation, self._compute_log_density):
            trials = self._scan_values[:, None].where(is_varied[:, None], z).flatten(0, 1)
            trials = torch.cat([z[None], trials])
            z = _select_top(trials, compute_scores(trials), 1)[0]
        return z

    def _maximize_locally(self, z: Tensor, max_iterations: int) -> tuple[Tensor, Tensor]:
        objective = self._center_objective(z)
        # A point on a prior's bound maps to infinite u, where the gradient is zero.
        minimum, maximum = self._prior_extent
        margin = 20 * objective.prior_scale
        u = objective.support.unconstrain(z).clamp(minimum - margin, maximum + margin)
        u, log_density, _ = objective.maximize_log_density(u, max_iterations)
        return objective.support.constrain(u)[0], log_density

    def _select_mode(self, z: Tensor, start: Tensor | None) -> ModeSearchResult:
        """Select the first of the sorted modes ``z``, or the competing one nearest ``start``."""
        points = self._angles.wrap_angles(torch.stack([z, (z + z[0]) / 2]))
        objective = self._center_objective(points)
        u = objective.support.unconstrain(points)
        log_density, midpoint_log_density = objective.compute_log_density(u)
        is_distinct = midpoint_log_density < log_density - _MIN_BARRIER_DEPTH
        is_competing = is_distinct & (log_density > log_density[0] - _MODE_TOLERANCE)
        is_multimodal, reference = is_competing.any(0), self._angles.get_midpoint()
        if start is not None:
            offsets = (u[0] - objective.support.unconstrain(start)) / objective.prior_scale
            is_competing[0] = True
            z = _select_top(z, (-offsets.square().nansum(-1)).where(is_competing, -math.inf), 1)
            reference = start.where(~start.isnan(), reference)
        mode = self._angles.find_nearest_copy(z[0], reference)
        return ModeSearchResult(self._angles.wrap_angles(mode), is_multimodal)


def _build_identity_mask(z: Tensor) -> Tensor:
    return torch.eye(z.shape[-1], dtype=torch.bool, device=z.device)


def _select_top(z: Tensor, scores: Tensor, count: int) -> Tensor:
    order = scores.topk(min(count, len(scores)), 0).indices
    return z.expand(*scores.shape, -1).take_along_dim(order[..., None], 0)
