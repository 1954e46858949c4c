"""The losses as ``torch.nn.Module`` classes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError, build_parameter_error
from ..psd import PsdLike
from . import arguments
from .constraints import (
    MAX_LEARNED_LAM,
    XI_LOGIT_GAIN,
    map_log_scale,
    map_reduced_xi_logit,
    map_unconstrained_lam,
    map_xi_logit,
)
from .nll import GENERALIZED, HYPERBOLIC, hyperbolic_nll_loss
from .points import compute_point_loss
from .spectral import hyperbolic_spectral_loss
from .spectral_psd import StoredEstimate, convert_to_stored_form
from .state import LossModule

_ADAPTIVE_HYPERBOLIC = HYPERBOLIC._replace(scale_map=map_log_scale, shape_maps=(map_xi_logit,))
_ADAPTIVE_GENERALIZED = GENERALIZED._replace(
    scale_map=map_log_scale,
    shape_maps=(map_reduced_xi_logit, map_unconstrained_lam),
    is_interpolable=True,  # For λ ≤ −½, the core is at least one scale wide.
)
_INITIAL_LAM = -1.0


class HyperbolicNLLLoss(LossModule):
    """``hyperbolic_nll_loss`` as a Module. Given ``xi`` here, it is called as GaussianNLLLoss is.

    >>> criterion = HyperbolicNLLLoss(xi=0.5)
    >>> criterion(torch.zeros(4), torch.ones(4), torch.ones(4))
    tensor(0.5825)
    """

    _constant_names = ("xi", "eps")

    def __init__(
        self,
        xi: Tensor | float | None = None,
        *,
        dim: int | Sequence[int] | None = None,
        full: bool = False,
        eps: float = 0.0,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        self.xi, self.dim, self.full, self.eps, self.reduction = xi, dim, full, eps, reduction

    def forward(
        self,
        input: Tensor,
        target: Tensor,
        var: Tensor | float,
        xi: Tensor | float | None = None,
        *,
        weight: Tensor | None = None,
    ) -> Tensor:
        xi = self.xi if xi is None else xi
        if xi is None:
            raise InputError("xi= is required, in the constructor or the call", parameters=("xi",))
        return hyperbolic_nll_loss(
            input,
            target,
            var,
            xi,
            weight=weight,
            dim=self.dim,
            full=self.full,
            eps=self.eps,
            reduction=self.reduction,
        )


class AdaptiveHyperbolicLoss(LossModule):
    """A loss with a learnable scale and shape; pass its parameters to the optimizer too.

    ``scale``, ``xi`` and ``lam`` are initial values. They are learned in the shape given, which
    broadcasts with the input's last axes: ``scale=torch.ones(3)`` learns one scale for each of
    three outputs.

    With ``learn_lam`` the loss is ``generalized_hyperbolic_nll_loss``, and λ is learned below −½,
    where the tails range from Gaussian to Cauchy. It starts at ``lam``, by default −1.

    >>> criterion = AdaptiveHyperbolicLoss(scale=torch.ones(3), learn_lam=True)
    >>> criterion(torch.zeros(5, 3), torch.ones(5, 3)).backward()
    >>> criterion.log_scale.grad.shape, criterion.xi.detach(), criterion.lam.detach()
    (torch.Size([3]), tensor(0.5000), tensor(-1.))
    """

    def __init__(
        self,
        scale: Tensor | float = 1.0,
        xi: Tensor | float = 0.5,
        *,
        learn_lam: bool = False,
        lam: Tensor | float | None = None,
        dim: int | Sequence[int] | None = None,
        full: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        log_scale = _convert_initial_value(scale).log()
        if not (log_scale.is_meta or log_scale.isfinite().all()):
            raise build_parameter_error("scale", scale, "positive and finite")
        if lam is not None and not learn_lam:
            message = f"{lam=} is an initial value, and needs learn_lam=True"
            raise InputError(message, parameters=("lam", "learn_lam"))
        self.log_scale = _create_parameter(log_scale, scale)
        self.xi_logit = _create_xi_logit(xi, XI_LOGIT_GAIN if learn_lam else 1.0)
        self.unconstrained_lam = _create_unconstrained_lam(lam) if learn_lam else None
        self.dim, self.full, self.reduction = dim, full, reduction

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "unconstrained_lam"):  # Pickled by version 0.1.
            self.unconstrained_lam = None

    @property
    def scale(self) -> Tensor:
        """The standard deviation of each real component or, with ``learn_lam``, its scale."""
        return self.log_scale.exp()

    @property
    def xi(self) -> Tensor:
        """The shape, from 0 (Gaussian) to 1 (Laplace or, with ``learn_lam``, Student-t)."""
        map_xi = map_xi_logit if self.unconstrained_lam is None else map_reduced_xi_logit
        return map_xi(self.xi_logit)[0]

    @property
    def lam(self) -> Tensor | None:
        """The learned index λ, or None without ``learn_lam``."""
        parameter = self.unconstrained_lam
        return None if parameter is None else map_unconstrained_lam(parameter)[0]

    def forward(self, input: Tensor, target: Tensor, *, weight: Tensor | None = None) -> Tensor:
        operands = arguments.prepare_operands(input, target, torch.float32)
        log_scale = arguments.convert_to_real("scale", self.log_scale, operands[0])
        arguments.validate_shape("scale", log_scale, operands[0].shape)
        family, shape = _ADAPTIVE_HYPERBOLIC, {"xi": self.xi_logit}
        if (lam := self.unconstrained_lam) is not None:
            family, shape["lam"] = _ADAPTIVE_GENERALIZED, lam
        return compute_point_loss(
            family, *operands, log_scale, shape, weight, self.dim, self.full, self.reduction
        )


class HyperbolicSpectralLoss(LossModule):
    """``hyperbolic_spectral_loss`` as a Module; with ``learn_xi``, it learns a ξ for each band.

    >>> criterion = HyperbolicSpectralLoss(256.0, 2 / 256, edges=[4, 32, 128], learn_xi=True)
    >>> criterion(torch.zeros(8, 1024), torch.randn(8, 1024)).backward()
    >>> criterion.xi_logit.grad.shape
    torch.Size([2])
    """

    def __init__(
        self,
        sample_rate: float,
        psd: PsdLike,
        xi: Tensor | Sequence[float] | float = 0.5,
        *,
        edges: Sequence[float] | None = None,
        learn_xi: bool = False,
        dim: int | None = None,
        taper: float = 0.1,
        full: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        self.sample_rate, self.taper = sample_rate, taper
        self.edges = None if edges is None else [float(edge) for edge in edges]
        self.dim, self.full, self.reduction = dim, full, reduction
        self.psd = convert_to_stored_form(psd, sample_rate)
        self._fixed_xi, self.xi_logit = xi, None
        if learn_xi:
            logit = _create_xi_logit(xi).detach()
            band_count = 1 if self.edges is None else len(self.edges) - 1
            self.xi_logit = nn.Parameter(logit.repeat(band_count) if logit.ndim == 0 else logit)

    @property
    def xi(self) -> Tensor | Sequence[float] | float:
        """The shape of each band."""
        return self._fixed_xi if self.xi_logit is None else self.xi_logit.sigmoid()

    def forward(self, input: Tensor, target: Tensor, *, weight: Tensor | None = None) -> Tensor:
        return hyperbolic_spectral_loss(
            input,
            target,
            self.sample_rate,
            self.psd,
            self.xi,
            weight=weight,
            edges=self.edges,
            dim=self.dim,
            taper=self.taper,
            full=self.full,
            reduction=self.reduction,
        )

    def _get_constants(self) -> dict[str, Any]:
        psd, frequencies, estimate = self.psd, None, None
        if isinstance(psd, StoredEstimate):
            estimate, psd = psd.full_psd, None
        elif isinstance(psd, tuple):
            frequencies, psd = psd
        return {
            "sample_rate": self.sample_rate,
            "taper": self.taper,
            "edges": self.edges,
            "xi": self._fixed_xi if self.xi_logit is None else None,
            "psd": psd,
            "psd_frequencies": frequencies,
            "psd_estimate": estimate,
        }

    def _set_constants(self, constants: dict[str, Any]) -> None:
        self.sample_rate, self.taper, self.edges = (
            constants[name] for name in ("sample_rate", "taper", "edges")
        )
        if constants["xi"] is not None:
            self._fixed_xi = constants["xi"]
        if constants["psd_estimate"] is not None:
            self.psd = StoredEstimate(self.sample_rate, constants["psd_estimate"])
        elif constants["psd_frequencies"] is not None:
            self.psd = constants["psd_frequencies"], constants["psd"]
        else:
            self.psd = constants["psd"]

    def _load_constants(self, saved: dict[str, Any]) -> None:
        edges = saved["edges"].tolist() if "edges" in saved else None
        has_psd = "psd" in saved or "psd_estimate" in saved
        other_forms = dict.fromkeys(["psd", "psd_frequencies", "psd_estimate"] if has_psd else [])
        super()._load_constants(other_forms | saved | {"edges": edges})


def _convert_initial_value(value: Any) -> Tensor:
    return torch.as_tensor(value, dtype=torch.float64).detach()


def _create_parameter(values: Tensor, initial_value: Any) -> nn.Parameter:
    """Return ``values`` in the dtype of ``initial_value`` or the default, and at least float32."""
    is_double = isinstance(initial_value, Tensor) and initial_value.dtype == torch.float64
    is_double = is_double or torch.get_default_dtype() == torch.float64
    return nn.Parameter(values if is_double else values.float())


def _create_xi_logit(xi: Tensor | Sequence[float] | float, gain: float = 1.0) -> nn.Parameter:
    logit = _convert_initial_value(xi).logit() / gain
    if not (logit.is_meta or logit.isfinite().all()):
        raise build_parameter_error("xi", xi, "strictly between 0 and 1 to be learned")
    return _create_parameter(logit, xi)


def _create_unconstrained_lam(lam: Tensor | float | None) -> nn.Parameter:
    softplus = MAX_LEARNED_LAM - _convert_initial_value(_INITIAL_LAM if lam is None else lam)
    parameter = softplus + (-(-softplus).expm1()).log()
    if not (parameter.is_meta or parameter.isfinite().all()):
        raise build_parameter_error("lam", lam, f"below {MAX_LEARNED_LAM} to be learned")
    return _create_parameter(parameter, lam)
