"""The settings, random generators and figures of one run of an experiment."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure


@dataclass
class ExperimentContext:
    """One run of one experiment.

    Attributes:
        data_path: A file to analyse instead of simulated data, if the script accepts one.
        strain_paths: The files of GW150914 in H1 and in L1.
    """

    name: str
    output_directory: Path
    quick: bool = False
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    seed: int = 0
    data_path: Path | None = None
    strain_paths: list[Path] | None = None
    figures: dict[str, Figure] = field(default_factory=dict)

    def select_size[T](self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def create_generator(self, stream: int = 0) -> torch.Generator:
        """Return a generator seeded by `seed` and ``stream``. Different streams are independent."""
        return torch.Generator(self.device).manual_seed(1000 * self.seed + stream)

    def create_figure(
        self,
        label: str = "",
        rows: int = 1,
        columns: int = 1,
        size: tuple[float, float] | None = None,
        **options: Any,
    ) -> Any:
        """Return the axes of a new figure, saved as ``<name>.png`` or ``<name>-<label>.png``."""
        size = size or (1.6 + 4.2 * columns, 1.0 + 2.6 * rows)
        self.figures[label] = Figure(figsize=size, layout="constrained")
        return self.figures[label].subplots(rows, columns, **options)

    def save_results(self, results: dict[str, Any], seconds: float) -> Path:
        """Write the figures and then the JSON file, whose existence marks a complete run."""
        settings = {"quick": self.quick, "device": str(self.device), "seed": self.seed}
        metadata = {"experiment": self.name, **settings, "seconds": round(seconds, 2)}
        text = json.dumps(
            metadata | _convert_to_json(results), indent=1, allow_nan=False, ensure_ascii=False
        )
        self.output_directory.mkdir(parents=True, exist_ok=True)
        for label, figure in self.figures.items():
            figure.savefig(self.output_directory / f"{self.name}{label and '-'}{label}.png", dpi=90)
        path = self.output_directory / f"{self.name}.json"
        path.write_text(text + "\n", encoding="utf-8")
        return path


def _convert_to_json(value: Any) -> Any:
    """Convert tensors and arrays to lists, and non-finite floats to None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
