"""A waveform's periodic parameters, and the shifts of them that leave it invariant."""

import itertools

import torch
from torch import Tensor

from ..priors import Periodic
from .waveform import Waveform

_MAX_CANDIDATE_SHIFTS = 1024


class AngleSymmetries:
    """Exact degeneracies, such as a binary's (phase + π, polarisation + π/2), found numerically.

    Attributes:
        shifts: The shifts that leave the waveform invariant, in periods, ``[copy, P]``. Row 0 is 0.
        period: The period of each parameter, or 1 if it is not periodic.
    """

    def __init__(self, waveform: Waveform) -> None:
        low, high, self.periodic = waveform.get_bounds(lambda prior: isinstance(prior, Periodic))
        self._low, self.period = low, high - low
        self.shifts = _enumerate_shifts(self.periodic)
        parameter_count = len(self.periodic)
        period = self.period.reshape(-1, parameter_count)[0]
        for point in waveform.sample_prior(2).view(2, -1, parameter_count)[:, 0]:
            template = waveform(point)
            errors = [
                (waveform(point + chunk * period) - template).abs().amax((1, 2))
                for chunk in self.shifts.split(64)
            ]
            is_symmetry = torch.cat(errors) < 1e-5 * template.abs().max()
            is_symmetry[0] = True
            self.shifts = self.shifts[is_symmetry]

    def wrap_angles(self, z: Tensor) -> Tensor:
        return ((z - self._low).remainder(self.period) + self._low).where(self.periodic, z)

    def get_midpoint(self) -> Tensor:
        return self._low + self.period / 2

    def find_nearest_copy(self, z: Tensor, reference: Tensor) -> Tensor:
        """Return the copy of ``z`` that is closest to ``reference``, unwrapped about it."""
        offset = ((z - reference) / self.period).where(self.periodic, 0)
        offset = (offset[..., None, :] + self.shifts + 0.5).remainder(1) - 0.5
        copy_index = offset.square().sum(-1, keepdim=True).argmin(-2, keepdim=True)
        offset = offset.take_along_dim(copy_index, -2).squeeze(-2)
        return (reference + offset * self.period).where(self.periodic, z)

    def count_folds(self, width: Tensor) -> Tensor:
        """Return the divisor of each period, ``[P]``, that leaves exactly one copy in range.

        The angles with the smallest ``width`` relative to their period are divided first.
        """
        relative_width = (width / self.period).reshape(-1, width.shape[-1]).nanmedian(0).values
        fold_counts, shifts = torch.ones_like(relative_width), self.shifts
        for column in relative_width.argsort().tolist():
            fold_counts[column] = len(shifts[:, column].unique())
            shifts = shifts[shifts[:, column] == 0]
        return fold_counts


def _enumerate_shifts(periodic: Tensor) -> Tensor:
    """Return all combinations of quarter periods; of half or whole periods if that is too many."""
    angle_count = int(periodic.sum())
    divisor = next(n for n in (4, 2, 1) if n**angle_count <= _MAX_CANDIDATE_SHIFTS)
    combinations = list(itertools.product(range(divisor), repeat=angle_count))
    shifts = periodic.new_zeros(len(combinations), len(periodic), dtype=torch.float64)
    shifts[:, periodic] = shifts.new_tensor(combinations)
    return shifts / divisor
