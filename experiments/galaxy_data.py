"""The Galaxy and its Gaussian control in channel A, as experiments 5 and 6 share them."""

import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

import torchhyp as th

from .context import ExperimentContext
from .toy_noise import DT


@dataclass
class Galaxy:
    """The series that the experiments analyse.

    Attributes:
        signal: The unresolved binaries alone, ``[time]``.
        data: With instrument noise, by name: ``"galaxy"``, and ``"control"`` with the same noise.
        band: The frequencies to analyse, in Hz.
        catalog: The results of the source subtraction. It is empty for a signal from a file.
    """

    signal: Tensor
    data: dict[str, Tensor]
    dt: float
    band: tuple[float, float]
    catalog: dict

    @property
    def duration(self) -> float:
        return len(self.signal) * self.dt

    @property
    def edges(self) -> list[float]:
        """Ten bins a decade, so 20 at full size. Two of them span 2 to 3.2 mHz."""
        all_edges = [2e-4 * 10 ** (step / 10) for step in range(21)]
        return [f for f in all_edges if 0.99 * self.band[0] < f < 1.01 * self.band[1]]


def load_galaxy(context: ExperimentContext) -> Galaxy:
    if context.data_path:
        signal, dt, catalog = *_read_signal(context.data_path, context.device), {}
        band = (2e-4, min(2e-2, 0.5 / dt))
    else:
        catalog = _load_cached_simulation(context)
        signal, dt, band = (
            catalog.pop("signal"),
            DT,
            context.select_size((2e-4, 2e-2), (1e-3, 1e-2)),
        )
    noise = th.lisa.instrument_noise(
        len(signal), 1 / dt, "A", generator=context.create_generator(1)
    )[0]
    control = th.lisa.gaussian_control(signal, 1 / dt, generator=context.create_generator(2))
    return Galaxy(signal, {"galaxy": signal + noise, "control": control + noise}, dt, band, catalog)


def _read_signal(path: Path, device: torch.device) -> tuple[Tensor, float]:
    """Read channel A, or the only channel, of a file that contains the signal without noise."""
    try:
        series = th.read(path)
    except th.InputError:
        series = th.read(path, channel="A")
    if series.duration < th.lisa.YEAR / 5 or series.sample_rate < 0.01:
        raise th.InputError(f"{path.name}: needs a fifth of a year, sampled every 100 s or faster")
    signal = torch.tensor(series.values[...], dtype=torch.float64, device=device)
    return signal, 1 / series.sample_rate


def _load_cached_simulation(context: ExperimentContext) -> dict:
    version, size = th.__version__, context.select_size("full", "quick")
    path = (
        context.output_directory
        / "cache"
        / f"galaxy-{version}-{size}-{context.device.type}-{context.seed}.pt"
    )
    if not path.exists():
        simulation = _simulate_galaxy(context)
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(simulation, path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    return torch.load(path, context.device, weights_only=True)


def _simulate_galaxy(context: ExperimentContext) -> dict:
    """Simulate four years above 0.1 mHz, or in a quick run one year above 0.7 mHz."""
    start, sample_count = time.perf_counter(), int(context.select_size(4, 1) * th.lisa.YEAR / DT)
    catalog = th.lisa.draw_galaxy(
        band=(context.select_size(1e-4, 7e-4), 2e-2), generator=context.create_generator()
    )
    subtraction = th.lisa.subtract_resolvable(catalog, sample_count * DT)
    signal = th.lisa.synthesize(catalog, sample_count, keep=~subtraction.resolved)[0].clone()
    resolved = catalog[subtraction.resolved]
    return {
        "signal": signal,
        "binaries": len(catalog),
        "rounds": subtraction.rounds,
        "f0": resolved["f0"].clone(),
        "snr": subtraction.snr,
        "frequencies": subtraction.frequencies,
        "confusion": subtraction.confusion,
        "seconds": time.perf_counter() - start,
    }
