"""The settings that `HMC` and `BatchedHMC` share."""

from dataclasses import dataclass

from ...errors import build_parameter_error, validate_count


@dataclass(frozen=True)
class HMCSettings:
    """The fields of `HMC`, which documents them, and their validation."""

    chains: int = 4
    warmup: int = 300
    target_acceptance: float = 0.85
    max_steps: int = 128

    def __post_init__(self) -> None:
        validate_count(self.chains, "chains")
        validate_count(self.warmup, "warmup", 0)
        validate_count(self.max_steps, "max_steps")
        if not 0 < self.target_acceptance < 1:
            raise build_parameter_error(
                "target_acceptance", self.target_acceptance, "between 0 and 1"
            )
