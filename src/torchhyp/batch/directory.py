"""A batch's output directory: its lock, its settings, and the summary of its records."""

import contextlib
import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError
from ..io import archive
from ..io.atomic import STAGING_PREFIX, write_together
from ..reporting.sentences import format_batch_headline
from ..reporting.summary import Severity, choose_series_labels, sort_worst_first
from .records import Record

_LEADING_COLUMNS = ["file", "channel", "verdict", "evidence", "result"]
_INTERNAL_COLUMNS = ["name", "severity", "reason"]


@contextlib.contextmanager
def open_batch_directory(
    directory: Path, settings: dict[str, Any], overwrite: bool, inputs: Sequence[Path]
) -> Iterator[Path]:
    """Lock ``directory``, and yield the directory to write the batch to.

    That is ``directory`` itself, unless it holds a result to overwrite. The new batch is then
    staged, and replaces the old result only once it is complete.
    """
    with contextlib.ExitStack() as stack:
        is_resumed = (directory / archive.MANIFEST_FILE).exists() and not overwrite
        stack.enter_context(
            archive.reserve_directory(
                directory, archive.BATCH_ENTRIES, overwrite or is_resumed, inputs=inputs
            )
        )
        existing = archive.list_result_entries(directory)
        if overwrite and any(
            (directory / name).exists() for name in (*existing, *archive.BATCH_ENTRIES)
        ):
            directory = stack.enter_context(write_together(directory, existing))
        manifest, series_directory = (
            directory / name for name in (archive.MANIFEST_FILE, archive.SERIES_DIRECTORY)
        )
        if series_directory.exists():
            _validate_settings(directory, archive.read_json(manifest)["settings"], settings)
        try:
            if not series_directory.exists():
                archive.write_json(manifest, {"settings": settings})
            yield directory
        finally:
            if not series_directory.exists():  # no result, so no output
                shutil.rmtree(directory / archive.CHUNK_DIRECTORY, ignore_errors=True)
                manifest.unlink(missing_ok=True)


def write_summary(
    directory: Path, settings: dict[str, Any], records: Sequence[Record], failures: Sequence[Record]
) -> pd.DataFrame:
    """Write the summary, the overview figure and the manifest, and return the summary."""
    from ..plots.series_map import plot_overview

    rows = [_build_result_row(record) for record in records]
    rows += [_build_failure_row(failure) for failure in failures]
    summary = sort_worst_first(pd.DataFrame(rows).sort_values(["file", "channel"], kind="stable"))
    analysed = summary[summary["result"] != ""]
    bins = pd.concat(
        pd.DataFrame(records[index]["bins"]).assign(row=row, samples_non_gaussian=flag)
        for row, (index, flag) in enumerate(analysed["samples_non_gaussian"].items())
    ).reset_index(drop=True)
    figure = plot_overview(bins, choose_series_labels(analysed), format_batch_headline(summary))
    columns = summary.columns.difference(_LEADING_COLUMNS + _INTERNAL_COLUMNS, sort=False)
    counts = {name: "Int64" for name in columns if name.endswith(("_count", "_bins"))}
    with write_together(directory) as staging:
        figure.savefig(staging / archive.OVERVIEW_FILE)
        table = summary[[*_LEADING_COLUMNS, *columns]].astype(counts)
        archive.write_frame(staging / archive.SUMMARY_FILE, table)
        manifest = {"settings": settings, "summary": summary.to_dict("records")}
        archive.write_json(staging / archive.MANIFEST_FILE, manifest)
    return summary


def delete_incomplete_files(directory: Path, records: Sequence[Record]) -> None:
    """Delete the chunks that none of ``records`` uses, and what an interrupted write left."""
    used_chunks = {record["chunk"] for record in records}
    for path in (directory / archive.CHUNK_DIRECTORY).glob("*.nc"):
        if path.name not in used_chunks:
            path.unlink()
    for parents in (archive.CHUNK_DIRECTORY, f"{archive.SERIES_DIRECTORY}/*/*"):
        for path in list(directory.glob(f"{parents}/{STAGING_PREFIX}*")):
            shutil.rmtree(path)


def _validate_settings(directory: Path, stored: dict[str, Any], settings: dict[str, Any]) -> None:
    settings = json.loads(json.dumps(settings))
    for name in stored | settings:
        if stored.get(name) != settings.get(name):
            raise InputError(
                f"{directory} holds a batch with another {name}= ({stored.get(name)}, not "
                f"{settings.get(name)}): use the same settings or another directory, or replace "
                "it with overwrite=True",
                parameters=(name, "overwrite"),
            )


def _build_result_row(record: Record) -> dict[str, Any]:
    described = record["input"]
    return {
        "file": record["file"],
        "channel": record["channel"],
        "name": record["name"],
        "result": f"{archive.SERIES_DIRECTORY}/{record['name']}",
        **record["summary"],
        "start_time": described.get("start_time"),
        "duration": described["shape"][-1] / described["sample_rate"],
        "sample_rate": described["sample_rate"],
        "file_count": len(record["fingerprint"]),
    }


def _build_failure_row(failure: Record) -> dict[str, Any]:
    return {
        "file": failure["file"],
        "channel": failure["channel"],
        "name": "",
        "result": "",
        "verdict": "error",
        "evidence": failure["message"],
        "severity": int(Severity.NO_ANSWER),
    }
