"""Convergence checks on the statistics of a fit."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

REFIT_PREFIX = "refit_"  # of the statistics of an element's second fit


class ConvergenceWarning(UserWarning):
    """Some batch elements did not converge. `Posterior.converged` identifies them."""


class _Check(NamedTuple):
    statistic: str
    limit: float
    is_upper_limit: bool
    template: str
    remedy: str


_CHECKS = (
    _Check("r_hat", 1.01, True, "R-hat up to {:.3f}", "take more draws"),
    _Check("ess", 100, False, "as few as {:.0f} effective draws", "take more draws"),
    _Check("divergence_rate", 0.005, True, "up to {:.1%} divergent", "raise target_acceptance"),
    _Check("weight_tail", 0.7, True, "Pareto k up to {:.2f}", "use HMC"),
    _Check("efficiency", 0.2, False, "a guide only {:.0%} efficient", "use HMC"),
    _Check("max_weight", 0.01, True, "one proposal with {:.0%} of the weight", "use HMC"),
    _Check("still_improving", 0.5, True, "an ELBO still rising", "raise max_steps"),
)


def check_convergence(statistics: dict[str, Tensor]) -> Tensor:
    is_passing = statistics["log_evidence"].isfinite()
    for _, is_failing in _iter_failures(statistics):
        is_passing = is_passing & ~is_failing
    return is_passing


def format_convergence_warning(statistics: dict[str, Tensor]) -> str:
    """Describe the failed checks of the fitted elements; empty if there are none."""
    if not any(check.statistic in statistics for check in _CHECKS):
        return ""
    is_fitted, messages, remedies = statistics["log_evidence"].isfinite(), [], []
    for check, is_failing in _iter_failures(statistics):
        if is_failing.any():
            values = statistics[check.statistic][is_failing].double()
            messages.append(
                check.template.format(values.max() if check.is_upper_limit else values.min())
            )
            remedies.append(check.remedy)
    if not messages:
        return ""
    subject = _format_fit_count(is_fitted & ~check_convergence(statistics))
    advice = ", or ".join(dict.fromkeys(remedies))
    return f"{subject} did not converge ({', '.join(messages)}): {advice}"


def format_diagnosis(statistics: dict[str, Tensor]) -> str:
    is_unfitted = ~statistics["log_evidence"].isfinite()
    missing = f"{_format_fit_count(is_unfitted)} had no usable data" if is_unfitted.any() else ""
    return "; ".join(filter(None, [format_convergence_warning(statistics), missing]))


def _iter_failures(statistics: dict[str, Tensor]) -> Iterator[tuple[_Check, Tensor]]:
    is_fitted = statistics["log_evidence"].isfinite()
    is_refitted = statistics.get("refitted", torch.zeros_like(is_fitted))
    for prefix, is_checked in (("", ~is_refitted), (REFIT_PREFIX, is_refitted)):
        for check in _CHECKS:
            if (value := statistics.get(name := prefix + check.statistic)) is not None:
                is_passing = value <= check.limit if check.is_upper_limit else value >= check.limit
                yield check._replace(statistic=name), is_fitted & is_checked & ~is_passing


def _format_fit_count(flags: Tensor) -> str:
    return "the fit" if flags.numel() == 1 else f"{int(flags.sum())} of {flags.numel()} fits"
