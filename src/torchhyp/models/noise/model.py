"""The base class of the binned and spline noise models."""

from torch import Tensor

from ..base import Model
from .families import LikelihoodFamily, WhittleFamily
from .priors import NoisePriors


class NoiseModel(Model):
    """A scale and a shape over frequency. Subclasses implement `SupportsBayesFactor`."""

    family: LikelihoodFamily
    noise_priors: NoisePriors

    @property
    def is_whittle(self) -> bool:
        return isinstance(self.family, WhittleFamily)

    def sites(self, z: Tensor) -> dict[str, Tensor]:
        return {name: self.parameters.compute_value(name, z) for name in self.priors}

    def get_target_acceptance(self) -> float | None:
        # At large dof the log density decreases more steeply in ln zeta.
        return 0.95 if self.family.dof > 16 else None

    def compute_whittle_log_evidence(self) -> Tensor | None:
        return None
