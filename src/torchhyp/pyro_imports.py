"""The one place that imports Pyro, which on import resets a flag that is the user's to set."""

from torch.distributions import Distribution

_validating = Distribution._validate_args

import pyro  # noqa: E402
from pyro.distributions import TorchDistribution  # noqa: E402
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel  # noqa: E402

Distribution.set_default_validate_args(_validating)

__all__ = ["MCMCKernel", "TorchDistribution", "pyro"]
