"""From the posteriors to the numbers of each bin, in the data's units."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..inference.fitting import fit
from ..inference.posterior import Posterior
from ..models.binned import Binned
from ..spectra.summary import Summary
from ..tensors import allocate_buffer
from .bin_statistics import BinStatistics
from .significance import WhiteningError, compute_gaussian_p_value

LEVELS = [0.5, 0.05, 0.95]
MIN_FLOOR_POINTS = 12  # with fewer outside its lines, a bin's floor is the baseline's
_BASELINE_INTERVAL = (1.0, 0.6, 1.7)


class Estimates(NamedTuple):
    """Tensors are ``[..., bin]``. The first four add the median and 90% interval as a first axis.

    Attributes:
        psd: The noise floor.
        relative_level: Of the floor to the baseline.
    """

    psd: Tensor
    level: Tensor
    xi: Tensor
    floor_xi: Tensor
    p_value: Tensor
    floor_p_value: Tensor
    floor_count: Tensor
    excess_variance: Tensor
    relative_level: Tensor


def estimate_bins(statistics: BinStatistics, posterior: Posterior, likelihood: str) -> Estimates:
    """Read the ``posterior`` of all points, and fit the bins with lines again without them."""
    power, bins, summary = statistics.power, statistics.bins, statistics.summary
    error = WhiteningError.from_pipeline(statistics.pipeline, bins)
    everything = _read_posterior(posterior, summary, error)
    floor = everything
    if statistics.floor_summary is not None:
        floor_model = Binned(statistics.floor_summary, likelihood=likelihood)
        refitted = _read_posterior(fit(floor_model, seed=0), statistics.floor_summary, error)
        floor = (
            everything.flatten(1, -2).clone()
            if everything.ndim > 2
            else everything[:, None].clone()
        )
        unmasked = floor[:, statistics.series_with_lines]
        floor[:, statistics.series_with_lines] = refitted.where(
            refitted[-1] < unmasked[-1], unmasked
        )
        floor = floor.view_as(everything)
    (_, xi, p_value, _), (variance, floor_xi, floor_p_value, floor_count) = (
        tensor.split([3, 3, 1, 1]) for tensor in (everything, floor)
    )
    is_covered = (floor_count < MIN_FLOOR_POINTS) & (floor_count < summary.count)
    fallback = variance.new_tensor(_BASELINE_INTERVAL).view(-1, *[1] * summary.count.ndim)
    variance = widen_interval(variance, summary.inflation).where(~is_covered, fallback)

    log_baseline = torch.log(
        power.baseline, out=allocate_buffer(*power.baseline.shape, like=variance)
    )
    scale = power.compute_bin_means(log_baseline, bins).exp()
    scale *= statistics.time.average_factor.view_as(scale)
    level = widen_interval(posterior.quantile("level", LEVELS), summary.inflation)
    return Estimates(
        variance * scale * _correct_reference_lines(statistics, variance[0]),
        level * scale,
        xi,
        floor_xi,
        p_value[0],
        floor_p_value[0],
        floor_count[0],
        summary.excess * (summary.dof + 2) / 2,
        variance[0],
    )


def widen_interval(quantiles: Tensor, inflation: Tensor) -> Tensor:
    """Allow for the window, which correlates points that the fit takes as independent."""
    median = quantiles.median(0).values
    # Student's variance can be infinite.
    return (median * (quantiles / median) ** inflation.sqrt()).where(median.isfinite(), quantiles)


def _read_posterior(posterior: Posterior, summary: Summary, error: WhiteningError) -> Tensor:
    """Stack the quantiles of the variance and of ξ, the p-value and the count of points."""
    p_value = compute_gaussian_p_value(posterior.likelihood_ratio, summary, error)
    quantiles = [posterior.quantile(name, LEVELS) for name in ("variance", "xi")]
    return torch.cat([*quantiles, p_value[None], summary.count[None]])


def _correct_reference_lines(statistics: BinStatistics, variance: Tensor) -> Tensor | float:
    """Return the factor that puts the fitted floor under the lines, which a reference may hold."""
    spectrum, power = statistics.pipeline.spectrum, statistics.power
    if spectrum.floor is None or statistics.floor_summary is None:
        return 1.0
    log_ratio = (spectrum.floor / spectrum.baseline).log_().nan_to_num_(0, 0, 0)
    log_ratio = log_ratio.unflatten(0, (len(statistics.is_line), -1)).mean(1)
    is_line = statistics.is_line.view_as(power.mask) & power.is_included
    bins = statistics.bins
    fraction = power.compute_bin_means(is_line.double(), bins)
    mean_ratio = power.compute_bin_means(log_ratio.view_as(is_line).where(is_line, 0), bins)
    return (mean_ratio - fraction * variance.log()).nan_to_num(0, 0, 0).exp()
