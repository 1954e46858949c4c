"""``torchhyp simulate``."""

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import InputError, validate_positive
from .options import Overwrite, build_option

if TYPE_CHECKING:
    from torch import Generator, Tensor

    from ..lisa import Catalog


class SimulationKind(enum.StrEnum):
    NOISE = "noise"
    PHASE_TRANSITION = "phase-transition"
    GALAXY = "galaxy"
    CONTROL = "control"


_DEFAULT_YEARS = {
    SimulationKind.NOISE: 1,
    SimulationKind.PHASE_TRANSITION: 3,
    SimulationKind.GALAXY: 4,
    SimulationKind.CONTROL: 4,
}
_MIN_SAMPLES, _MAX_SAMPLES, _MAX_BINARIES = 16, 2**27, 200_000_000
_DATA, _GALAXY = "Data", "Galaxy and control"


def run_simulate(
    kind: Annotated[SimulationKind, typer.Argument(help="What to simulate.")],
    out: Annotated[Path, typer.Option(help="HDF5, .npz, .npy, .csv or .txt.", metavar="FILE")],
    years: Annotated[float | None, build_option(_DATA, "By default 1 to 4, by kind.", "Y")] = None,
    duration: Annotated[float | None, build_option(_DATA, "The same, in seconds.", "S")] = None,
    dt: Annotated[float, build_option(_DATA, "Seconds between samples.", "S")] = 15.0,
    channels: Annotated[str, build_option(_DATA, "Some of AET, or some of XYZ.", "NAMES")] = "A",
    generation: Annotated[int, build_option(_DATA, "Of TDI, 1 or 2.", "G")] = 1,
    noise: Annotated[bool, typer.Option(help="Instrument noise.", rich_help_panel=_DATA)] = True,
    binaries: Annotated[
        float | None, build_option(_GALAXY, "To draw; by default 2e7.", "N")
    ] = None,
    catalog: Annotated[Path | None, build_option(_GALAXY, "Binaries of your own.", "FILE")] = None,
    snr: Annotated[
        float | None, build_option(_GALAXY, "Subtract above it; by default 7.", "X")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the data.", metavar="N", min=0)] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda, cuda:1, ...", metavar="D")] = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Write LISA data: noise, a phase transition, the Galaxy, or its Gaussian control."""
    from ..io import writing

    writing.validate_series_path(out, overwrite, [catalog] if catalog else [])
    has_binaries = kind in (SimulationKind.GALAXY, SimulationKind.CONTROL)
    if not has_binaries and (binaries, catalog, snr) != (None, None, None):
        raise InputError("--binaries, --catalog and --snr are for the kinds galaxy and control")
    if catalog and binaries is not None:
        raise InputError("give --binaries or --catalog, not both")
    if binaries is not None and not 1 <= binaries <= _MAX_BINARIES:
        raise InputError(f"--binaries must be from 1 to {_MAX_BINARIES:.0e}, not {binaries:g}")
    if kind == SimulationKind.NOISE and not noise:
        raise InputError("noise with --no-noise leaves nothing to simulate")

    import numpy as np
    import torch

    from .. import lisa
    from ..lisa.noise import validate_channels, validate_generation
    from ..lisa.population import GALAXY_SIZE
    from ..rng import resolve_seed
    from ..tensors import as_numpy, validate_device

    sample_count = _compute_sample_count(years, duration, dt, _DEFAULT_YEARS[kind])
    names, seed = validate_channels(channels.replace(",", "")), resolve_seed(seed)
    validate_generation(generation)
    # Separate generators: a seed gives every kind the same noise, and the control the same Galaxy.
    noise_generator, signal_generator = (
        torch.Generator(validate_device(device)).manual_seed(int(state))
        for state in np.random.SeedSequence(seed).generate_state(2)
    )
    settings: dict[str, Any] = {"kind": kind, "seed": seed, "generation": generation}

    data = torch.zeros((), device=noise_generator.device)
    if has_binaries:
        sources = (
            lisa.read_catalog(catalog, device=device)
            if catalog
            else lisa.draw_galaxy(round(binaries or GALAXY_SIZE), generator=signal_generator)
        )
        data, galaxy_settings = _simulate_unresolved_galaxy(
            sources, sample_count, dt, 7.0 if snr is None else snr, generation
        )
        settings |= galaxy_settings
        del sources
        if kind == SimulationKind.CONTROL:
            data = _replace_with_control(data, names, dt, signal_generator)
    elif kind == SimulationKind.PHASE_TRANSITION:
        data = lisa.phase_transition_signal(
            sample_count, 1 / dt, generation=generation, generator=signal_generator
        )
    data = lisa.in_channels(data, names) if data.ndim else data
    if noise:
        options: dict[str, Any] = {"generation": generation, "generator": noise_generator}
        data = data + lisa.instrument_noise(sample_count, 1 / dt, names, **options)

    values_by_channel = dict(zip(names, as_numpy(data), strict=True))
    writing.write_series(out, values_by_channel, dt, settings | {"noise": noise})
    print(
        f"Wrote {sample_count:,} samples of {', '.join(names)}, {dt:g} s apart, "
        f"to {out} (seed {seed})"
    )


def _compute_sample_count(
    years: float | None, duration: float | None, dt: float, default_years: float
) -> int:
    from ..lisa import YEAR

    if years is not None and duration is not None:
        raise InputError("give --years or --duration, not both")
    for name, value in {"years": years, "duration": duration, "dt": dt}.items():
        if value is not None:
            validate_positive(value, name)
    count = (duration or (years or default_years) * YEAR) / dt * (1 + 1e-12)
    if not _MIN_SAMPLES <= count <= _MAX_SAMPLES:
        raise InputError(
            f"the duration and --dt {dt:g} give {count:.3g} samples; "
            f"expected {_MIN_SAMPLES} to {_MAX_SAMPLES:,}"
        )
    return int(count)


def _simulate_unresolved_galaxy(
    sources: "Catalog", sample_count: int, dt: float, snr: float, generation: int
) -> tuple["Tensor", dict[str, Any]]:
    from .. import lisa

    resolved = lisa.subtract_resolvable(sources, sample_count * dt, snr=snr).resolved
    count = int(resolved.sum())
    print(
        f"{count:,} of {len(sources):,} binaries are above SNR {snr:g}, and are left out",
        flush=True,
    )
    signal = lisa.synthesize(sources, sample_count, 1 / dt, keep=~resolved, generation=generation)
    return signal, {"binaries": len(sources), "resolved": count, "snr": f"{snr:g}"}


def _replace_with_control(aet: "Tensor", names: str, dt: float, generator: "Generator") -> "Tensor":
    """Replace ``aet`` in place by its Gaussian control, up to the last requested channel."""
    from ..lisa import gaussian_control

    required_channels = aet[: max("AET".find(name) % 3 for name in names) + 1]
    required_channels.copy_(gaussian_control(required_channels, 1 / dt, generator=generator))
    return aet
