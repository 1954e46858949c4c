"""A study's finished chunks on disk, from which it resumes."""

import json
import tokenize
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..io.atomic import write_atomically

FORMAT_VERSION = 1


class CheckpointStore:
    """The completed chunks of a study. If ``directory`` is None, they are kept in memory only."""

    def __init__(self, directory: Path | None, settings: dict[str, Any]) -> None:
        self.chunks: list[pd.DataFrame] = []
        self._directory = directory
        if directory is None:
            return
        settings = json.loads(json.dumps({"format_version": FORMAT_VERSION, **settings}))
        settings_path = directory / "settings.json"
        if settings_path.exists():
            stored = _read_settings(settings_path)
            for key in stored | settings:
                if stored.get(key) != settings.get(key):
                    raise InputError(
                        f"out={directory} holds a study with another {key} ({stored.get(key)}, "
                        f"not {settings.get(key)}): use the same settings, or another directory",
                        parameters=("out",),
                    )
        elif directory.exists() and any(path.name[0] != "." for path in directory.iterdir()):
            raise InputError(
                f"out={directory} is not empty, and holds no study to resume", parameters=("out",)
            )
        self._settings = settings
        completed: set[int] = set()
        for path in sorted(directory.glob(f"chunks/{'[0-9]' * 9}.npy")):
            if (chunk := _read_chunk(path)) is None:
                warnings.warn(f"{path} is damaged, and is computed again", stacklevel=4)
                path.unlink()
                continue
            indices = set(chunk["realization"].unique().tolist())
            if indices & completed or max(indices) >= settings["realizations"]:
                raise InputError(f"{path} belongs to another study: use another directory")
            completed |= indices
            self.chunks.append(chunk)

    @property
    def completed_realizations(self) -> set[int]:
        return {index for chunk in self.chunks for index in chunk["realization"].unique().tolist()}

    def add_chunk(self, chunk: pd.DataFrame) -> None:
        if self._directory:
            if not self.chunks:  # deferred, so that invalid settings leave no files
                with write_atomically(self._directory / "settings.json") as path:
                    path.write_text(json.dumps(self._settings, indent=2), encoding="utf-8")
            first_index = chunk["realization"].iloc[0]
            with write_atomically(self._directory / f"chunks/{first_index:09d}.npy") as path:
                np.save(path, chunk.to_records(index=False))
        self.chunks.append(chunk)


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_text(encoding="utf-8"))
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        raise InputError(
            f"{path} is damaged, so the study cannot resume: restore it, or use another out=",
            parameters=("out",),
        )
    return settings


def _read_chunk(path: Path) -> pd.DataFrame | None:
    """Return the table in ``path``, or None if the file is truncated or holds something else."""
    try:
        with path.open("rb") as file:
            records = np.lib.format.read_array(file)
    except (ValueError, tokenize.TokenError):
        return None
    is_table = records.ndim == 1 and {"realization", "bin"} <= set(records.dtype.names or ())
    if is_table and records["realization"][:1].tolist() == [int(path.stem)]:
        return pd.DataFrame(records)
    return None
