"""`calibrate`: simulate, fit and score many realisations."""

import contextlib
import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch
from torch import Tensor

from ..errors import InputError, validate_count
from ..inference.convergence import ConvergenceWarning
from ..inference.fitting import Method, fit, resolve_method
from ..inference.quadrature.method import Quadrature
from ..io.locking import lock_directory
from ..models.base import Model
from ..progress import track_progress
from ..rng import resolve_seed
from ..spectra.summary import Summary
from ..tensors import Device, validate_device
from . import distributed
from .checkpoint import CheckpointStore
from .results import Study
from .scoring import score_posterior

type Simulate = Callable[[int, torch.Generator], tuple[Tensor | Summary, Mapping[str, Any]]]
type Analyse = Callable[[Any], Model]
type _Realizations = tuple[Tensor | Summary, dict[str, Tensor]]  # data and true parameters

_MAX_REALIZATIONS = 10**7  # the table of all realisations is held in memory
_WORKSPACE_FACTOR = 12  # times the data's size, for the temporaries of an analysis
_MAX_CPU_BYTES = 2**28  # a CPU gains nothing from larger chunks
_CHUNK_SECONDS = 10.0  # bounds the work lost to an interruption, unless a block takes longer


def calibrate(
    simulate: Simulate,
    analyse: Analyse,
    *,
    realizations: int = 1000,
    seed: int | None = None,
    device: Device = "cpu",
    method: Method = "auto",
    block: int = 50,
    batch: int = 250,
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Study:
    """Measure the calibration of a model's intervals and p-values on simulated data.

    On one kind of device the results depend on the arguments alone: not on the memory, an
    interruption, or the number of processes. Under ``torchrun``, call it on every rank.

    Args:
        simulate: Maps a count and a generator, whose device is the study's, to that many
            realisations ``[count, ...]`` or a `Summary` of them, and their true parameters by name.
            The value named ``"strength"`` is the size of a departure from Gaussian noise.
        analyse: Maps realisations to a model whose batch starts with them.
        block: Realisations in one call of ``simulate``. Each block has its own random stream.
        batch: About how many realisations are fitted at once by a sampler, or from summaries.
            Otherwise quadrature takes as many as fit in memory.
        out: The output directory, from which an interrupted study resumes. It is locked meanwhile.
        settings: Other values that define the study, which are recorded and checked on resuming.

    Example:
        >>> import torchhyp as th
        >>> def simulate(count, generator):
        ...     return torch.randn(count, 1000, generator=generator), {"variance": 2.0}
        >>> def analyse(x):
        ...     return th.Binned(th.whiten(x, 1.0, psd=1.0), bins=1)
        >>> study = calibrate(simulate, analyse, realizations=200, seed=0)
        >>> round(float(study.summary.loc["variance coverage", "value"]), 1)
        0.9
    """
    validate_count(realizations, "realizations", 1, _MAX_REALIZATIONS)
    validate_count(block, "block")
    validate_count(batch, "batch")
    if seed is None and out is not None:
        raise InputError(
            f"out={out} requires seed=, so that the study can resume", parameters=("out", "seed")
        )
    device, resolved_method = validate_device(device or "cpu"), resolve_method(method)
    assert device is not None
    with distributed.join_process_group():
        seed = distributed.gather_from_ranks(resolve_seed(seed))[0]
        settings = {
            **(settings or {}),
            "realizations": realizations,
            "seed": seed,
            "device": device.type,
            "method": method if isinstance(method, str) else dataclasses.asdict(resolved_method),
            "block": block,
            "batch": batch,
        }
        worker = _Worker(simulate, analyse, method, device, seed, block, realizations)
        is_root = distributed.get_rank_and_world_size()[0] == 0
        output_directory = Path(out) if out is not None and is_root else None
        with lock_directory(output_directory) if output_directory else contextlib.nullcontext():
            study = Study(_run_chunks(worker, batch, output_directory, settings), settings)
            if output_directory:
                study.save(output_directory)
    return study


@dataclasses.dataclass
class _Worker:
    simulate: Simulate
    analyse: Analyse
    method: Method
    device: torch.device
    seed: int
    block: int
    realizations: int
    cached_blocks: dict[int, _Realizations] = dataclasses.field(default_factory=dict)

    def simulate_block(self, index: int) -> _Realizations:
        count = min(self.block, self.realizations - index * self.block)
        generator = torch.Generator(self.device).manual_seed(self._derive_seed(0, index))
        data, true_values = self.simulate(count, generator)
        return data, {name: self._expand_truth(value, count) for name, value in true_values.items()}

    def _expand_truth(self, value: Any, count: int) -> Tensor:
        if isinstance(value, int | float):  # filled on the device, without a transfer
            return torch.full((count,), value, dtype=torch.float64, device=self.device)
        tensor = torch.as_tensor(value, dtype=torch.float64, device=self.device)
        return tensor if tensor.ndim else tensor.expand(count)

    def simulate_blocks(self, block_indices: range) -> _Realizations:
        cache = self.cached_blocks
        blocks = (cache.pop(i) if i in cache else self.simulate_block(i) for i in block_indices)
        data, truths = zip(*blocks, strict=True)
        concatenate: Any = Summary.concatenate if isinstance(data[0], Summary) else torch.cat
        joined = {name: torch.cat([truth[name] for truth in truths]) for name in truths[0]}
        return concatenate(data), joined

    def score_blocks(self, block_indices: range) -> pd.DataFrame:
        data, truths = self.simulate_blocks(block_indices)
        model = self.analyse(data)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # in the table
            posterior = fit(model, self.method, seed=self._derive_seed(1, block_indices.start))
        return score_posterior(block_indices.start * self.block, model, posterior, truths)

    def plan_chunks(self) -> tuple[bool, int]:
        """Return whether the chunk size must be fixed, and the bytes that one block needs.

        A sampler's draws depend on the batch that it fits, and so, in the ninth digit, does
        the rounding of a long series' likelihood. The memory of summaries is negligible.
        """
        data, truths = self.simulate_blocks(range(1))
        model = self.analyse(data)
        if isinstance(data, Summary):
            self.cached_blocks[0] = data, truths
            return True, data.weights.nbytes
        is_stochastic = not isinstance(resolve_method(self.method, model), Quadrature)
        return is_stochastic, _WORKSPACE_FACTOR * data.nbytes + 50_000 * model.batch_shape.numel()

    def _derive_seed(self, stream_index: int, block_index: int) -> int:
        # A CPU generator keeps only 32 bits, in which a thousand hashes might collide.
        start = np.random.SeedSequence([self.seed, stream_index]).generate_state(1)[0]
        return int(start) + block_index


def _run_chunks(
    worker: _Worker, batch: int, output_directory: Path | None, settings: dict[str, Any]
) -> pd.DataFrame:
    rank, world_size = distributed.get_rank_and_world_size()
    checkpoint = CheckpointStore(output_directory, settings)
    checkpoint.chunks = distributed.gather_from_ranks(checkpoint.chunks)[0]
    completed = checkpoint.completed_realizations

    # A chunk is a run of consecutive units. A unit is a range of blocks that is never split.
    is_fixed_size, block_bytes = worker.plan_chunks()
    unit_size = max(1, batch // worker.block) if is_fixed_size else 1
    blocks = range(math.ceil(worker.realizations / worker.block))
    units = [blocks[start : start + unit_size] for start in blocks[::unit_size]]
    units = [unit for unit in units if unit.start * worker.block not in completed]
    pending = units[len(units) * rank // world_size : len(units) * (rank + 1) // world_size]
    chunk_size = 1
    max_chunk_size = 1 if is_fixed_size else _get_memory_budget(worker.device) // block_bytes or 1

    with track_progress(worker.realizations - len(completed), "Realisations") as progress_bar:
        if rank > 0:
            progress_bar.close()
        while any(distributed.gather_from_ranks(bool(pending))):
            chunk, start_time = None, time.monotonic()
            unit_count = sum(
                unit.start == pending[0].start + index * unit_size
                for index, unit in enumerate(pending[:chunk_size])
            )
            try:
                if pending:
                    block_indices = range(pending[0].start, pending[unit_count - 1].stop)
                    chunk = worker.score_blocks(block_indices)
            except (torch.OutOfMemoryError, MemoryError) as error:
                if unit_count == 1:
                    message = f"out of memory: reduce block={worker.block} or {batch=}"
                    raise InputError(message) from error
                chunk_size = max_chunk_size = unit_count // 2
            else:
                del pending[:unit_count]
                is_fast = time.monotonic() - start_time < _CHUNK_SECONDS / 4
                chunk_size = min(max_chunk_size, 4 * chunk_size if is_fast else chunk_size)
            for rank_chunk in distributed.gather_from_ranks(chunk):
                if rank_chunk is not None:
                    checkpoint.add_chunk(rank_chunk)
                    progress_bar.update(rank_chunk["realization"].nunique())
    return pd.concat(checkpoint.chunks).sort_values(["realization", "bin"], ignore_index=True)


def _get_memory_budget(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 2
    return min(_MAX_CPU_BYTES, psutil.virtual_memory().available // 4)
