"""`fit`: the entry point of every inference method."""

import math
import warnings

import torch
from torch import Tensor

from ..errors import InputError, validate_choice, validate_count
from ..models.base import Model
from ..models.protocols import SupportsBayesFactor, SupportsProfileLikelihood, SupportsQuadrature
from ..rng import create_generator, resolve_seed
from .convergence import ConvergenceWarning, format_convergence_warning
from .hmc.method import HMC
from .importance.method import Importance
from .laplace import estimate_evidence_by_importance, fit_laplace
from .posterior import Posterior
from .quadrature.method import Quadrature
from .svi.method import SVI

InferenceMethod = Quadrature | HMC | SVI | Importance
Method = str | InferenceMethod
_METHODS: dict[str, type[InferenceMethod]] = {
    "quadrature": Quadrature,
    "hmc": HMC,
    "svi": SVI,
    "importance": Importance,
}


def fit(
    model: Model, method: Method = "auto", *, draws: int = 1000, seed: int | None = None
) -> Posterior:
    """Return the posterior of every element of a model's batch.

    Issues a `ConvergenceWarning` if any element did not converge.

    Args:
        model: The model to fit.
        method: ``"quadrature"``, ``"hmc"``, ``"svi"`` or ``"importance"``; or a `Quadrature`,
            `HMC`, `SVI` or `Importance` with other settings. ``"auto"`` is quadrature for `Binned`,
            importance sampling for a `Parametric` of few parameters, and otherwise HMC.
        draws: Draws in each chain. Quadrature and SVI give one chain.
        seed: Determines the draws. The global random state is neither used nor changed.

    Example:
        >>> from torchhyp import Binned, Power
        >>> noise = torch.randn(2, 4000, generator=torch.Generator().manual_seed(0))
        >>> power = Power(9 * noise.square().sum(0), torch.linspace(1, 2, 4000))
        >>> posterior = fit(Binned(power, bins=1))
        >>> round(posterior.quantile("variance", 0.5).item()), posterior["xi"].shape
        (9, torch.Size([1, 1000, 1]))
    """
    if not isinstance(model, Model):
        raise InputError(f"fit needs a model such as Binned or Spline, not {type(model).__name__}")
    validate_count(draws, "draws")
    settings, seed = resolve_method(method, model), resolve_seed(seed)
    with torch.inference_mode(False), torch.no_grad():
        posterior = settings.fit_model(model, int(draws), seed)
        statistics, log_evidence = posterior.statistics, posterior.log_evidence
        if isinstance(model, SupportsBayesFactor):
            whittle = (
                log_evidence if model.is_whittle else _estimate_whittle_log_evidence(model, seed)
            )
            statistics["log_bayes_factor"] = log_evidence - whittle
        if isinstance(model, SupportsProfileLikelihood) and "likelihood_ratio" not in statistics:
            statistics["likelihood_ratio"] = Quadrature().compute_likelihood_ratio(model)
    if message := format_convergence_warning(statistics):
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return posterior


def resolve_method(method: Method, model: Model | None = None) -> InferenceMethod:
    """Return the settings that `method` names. Without `model`, "auto" is quadrature."""
    if isinstance(method, InferenceMethod):
        return method
    validate_choice(method, "method", ["auto", *_METHODS])
    if method == "auto":
        method = "quadrature" if model is None else model.get_default_method()
    if method == "hmc" and model is not None:
        return HMC.for_model(model)
    return _METHODS[method]()


def _estimate_whittle_log_evidence(model: SupportsBayesFactor, seed: int) -> Tensor | float:
    if (closed_form := model.compute_whittle_log_evidence()) is not None:
        return closed_form
    whittle = model.build_whittle_model()
    if whittle is None:
        return math.nan
    if isinstance(whittle, SupportsQuadrature):
        return Quadrature().integrate_posterior(whittle)[1]["log_evidence"]
    generator = create_generator(seed, whittle.device)
    return estimate_evidence_by_importance(fit_laplace(whittle), 1000, generator).view(
        whittle.batch_shape
    )
