"""The analysis options of ``torchhyp fit``, for one series or for each stack of a batch."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .option_parsing import load_reference_spectra

if TYPE_CHECKING:
    from ..analysis.report import Report
    from ..io.series import Series


@dataclass(frozen=True)
class AnalysisOptions:
    """``arguments`` are those of `characterize`, except the reference spectrum and the device."""

    arguments: dict[str, Any]
    psd: str | None
    asd: str | None
    psd_channels: Sequence[str]
    device: str

    @property
    def is_joint(self) -> bool:
        return self.arguments["channels"] == "joint"

    def load_reference(self, channels: Sequence[str]) -> dict[str, Any]:
        return load_reference_spectra(
            self.psd, self.asd, self.psd_channels, channels, self.is_joint
        )

    def characterize_series(self, series: "Series", channels: Sequence[str]) -> "Report":
        reference = self.load_reference(channels)

        from ..analysis.characterization import characterize

        return characterize(series, **reference, **self.arguments, device=self.device)

    def describe_settings(self) -> dict[str, Any]:
        """Return what determines a result. A reference file is identified by its content."""
        references = {"psd": self.psd, "asd": self.asd}
        for name, text in references.items():
            if text and (path := Path(text).expanduser()).is_file():
                with path.open("rb") as file:
                    references[name] = f"SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"
        return self.arguments | references | {"psd_channel": self.psd_channels}
