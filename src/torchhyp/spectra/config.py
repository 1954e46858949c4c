"""The settings of the whitening pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from ..errors import InputError, validate_choice, validate_positive
from ..psd import CsdLike, PsdLike
from ..units import strip_unit

type TransientMode = Literal["cut", "keep", "ignore"]

_UNITS: dict[str, Literal["Hz", "s"]] = {"band": "Hz", "exclude": "Hz", "segment_duration": "s"}


@dataclass(frozen=True, kw_only=True)
class WhiteningConfig:
    """The keyword arguments of `whiten`, which documents them."""

    psd: PsdLike | None = None
    csd: CsdLike | None = None
    band: tuple[float, float] | None = None
    exclude: Sequence[tuple[float, float]] = ()
    segment_duration: float | None = None
    segments: str = "pooled"
    segment_baseline: str | None = None
    channels: str = "apart"
    transients: TransientMode = "cut"
    transient_snr: float | None = None
    taper: bool = True

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Take the settings that occur among a function's ``arguments``, converting any units."""
        settings = {
            field.name: arguments[field.name] for field in fields(cls) if field.name in arguments
        }
        for name in settings.keys() & _UNITS:
            settings[name] = strip_unit(settings[name], _UNITS[name], name)
        return cls(**settings)

    def __post_init__(self) -> None:
        validate_choice(self.segments, "segments", ("pooled", "joint", "apart"))
        validate_choice(self.channels, "channels", ("apart", "joint"))
        validate_choice(self.transients, "transients", ("cut", "keep", "ignore"))
        if self.transient_snr is not None:
            validate_positive(self.transient_snr, "transient_snr")
        if self.segment_baseline is not None:
            validate_choice(self.segment_baseline, "segment_baseline", ("own", "common"))
        if self.psd is not None and self.csd is not None:
            raise InputError("give psd= or csd=, not both", parameters=("psd", "csd"))
        if self.segment_duration is None and (self.segments != "pooled" or self.segment_baseline):
            raise InputError(
                "segments= and segment_baseline= need a segment_duration=",
                parameters=("segments", "segment_baseline", "segment_duration"),
            )

    @property
    def has_reference(self) -> bool:
        return self.psd is not None or self.csd is not None

    @property
    def has_joint_channels(self) -> bool:
        return self.channels == "joint" or self.csd is not None

    @property
    def has_segment_levels(self) -> bool:
        """Whether each of the combined segments is divided by its own level too."""
        return (self.segment_baseline or ("common" if self.has_reference else "own")) == "own"
