"""Collective operations for studies. Each also works in a single process."""

import contextlib
import functools
import operator
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch.distributed as distributed

from ..spectra.summary import Summary


@contextlib.contextmanager
def join_process_group() -> Iterator[None]:
    """Join the processes that ``torchrun`` started. Messages are small, so gloo suffices."""
    owns_group = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    if owns_group:
        distributed.init_process_group("gloo")
    try:
        yield
    finally:
        if owns_group:
            distributed.destroy_process_group()


def get_rank_and_world_size() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def gather_from_ranks[T](value: T) -> list[T]:
    """Return the ``value`` of every rank, on every rank."""
    values: list[Any] = [value] * get_rank_and_world_size()[1]
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def sum_over_ranks(summary: Summary) -> Summary:
    """Return the summary of one long series, from each rank's summary of its own part.

    The ranks must use the same bin edges. Every rank receives the sum.
    """

    def move_summary(part: Summary, device: Any) -> Summary:
        return replace(
            part,
            **{name: tensor.to(device) for name, tensor in vars(part).items() if name != "dof"},
        )

    parts = gather_from_ranks(move_summary(summary, "cpu"))
    return move_summary(functools.reduce(operator.add, parts), summary.count.device)
