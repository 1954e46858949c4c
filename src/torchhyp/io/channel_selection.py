"""Resolve ``channel=`` to columns, or raise an error that lists the available channels."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator

import numpy as np

from ..errors import InputError
from .columns import FREQUENCY_SERIES_ERROR, TIME_COLUMN_ERROR, Column
from .lazy import validate_value_count
from .names import is_flag_label
from .patterns import ALL_CHANNELS, is_pattern, matches_pattern

type ChannelRequest = str | int | None

_MAX_LISTED_CHANNELS = 12


def select_channels(columns: list[Column], requested: ChannelRequest) -> tuple[list[Column], bool]:
    """Return the columns that ``requested`` selects, and whether it is a pattern.

    A pattern also selects a column with an invalid cell, so that its error is not lost.
    """
    if not is_pattern(requested) or _find_matches(columns, pattern := str(requested)):
        return [select_channel(columns, requested)], False
    matches = [
        c
        for c in columns
        if _is_numeric_series(c)
        and c.error_message not in (TIME_COLUMN_ERROR, FREQUENCY_SERIES_ERROR)
        and any(matches_pattern(name, pattern) for name in (c.name, c.label, *c.aliases) if name)
    ]
    channels = [c for c in matches if not c.is_explicit_only and not _holds_flags(c)]
    if pattern.casefold() == ALL_CHANNELS and not channels:
        return [select_channel(columns, None)], True
    if not matches:
        choices = _format_channel_choices(columns)
        raise _build_selection_error(f"no channel matches {pattern!r}: {choices}")
    return channels or matches, True


def build_channel_names(columns: list[Column]) -> dict[Column, str]:
    """Return the name that selects each column: its label if that is unique, or else its path."""
    counts = Counter(name for column in columns for name in {column.label, column.name})
    return {c: c.label if c.label and counts[c.label] == 1 else c.name for c in columns}


def select_channel(columns: list[Column], requested: ChannelRequest) -> Column:
    """Return the one column that ``requested`` matches, or the only channel if it is None."""
    candidates = _find_defaults(columns) if requested is None else _find_matches(columns, requested)
    if not candidates:
        prefix = "" if requested is None else f"there is no channel {requested!r}: "
        raise _build_selection_error(prefix + _format_channel_choices(columns))
    if len(candidates) > 1 and any(not column.error_message for column in candidates):
        description = "channels" if requested is None else f"channels that {requested!r} may mean"
        listed_columns = columns if requested is None else candidates
        raise _build_selection_error(
            f"there are {len(candidates)} {description}: "
            f"{_format_channel_choices(listed_columns, candidates)}"
        )
    column = candidates[0]
    if error := column.error_message:
        has_hint = error == TIME_COLUMN_ERROR or not all(c.error_message for c in columns)
        hint = f"; {_format_channel_choices(columns)}" if has_hint else ""
        raise _build_selection_error(f"{column.display_name} {error}{hint}")
    return column


def validate_column(column: Column) -> None:
    if column.error_message:
        raise _build_selection_error(f"{column.display_name} {column.error_message}")


def read_column_values(column: Column) -> np.ndarray:
    """Return the whole column in float64, or raise its error."""
    validate_column(column)
    validate_value_count(column.length, column.display_name)
    return column.read(slice(0, column.length)).astype(np.float64, copy=False)


def _build_selection_error(message: str) -> InputError:
    parameters = [name for name in ("channel", "psd") if f"{name}=" in message]
    return InputError(message, parameters=parameters)


def _find_defaults(columns: list[Column]) -> list[Column]:
    defaults = [column for column in columns if not column.is_explicit_only]
    # A numeric column with an invalid cell still counts, so that the choice stays explicit.
    return [
        c for c in defaults if _is_numeric_series(c) or (c.dtype.kind == "c" and c.length > 1)
    ] or defaults


def _is_numeric_series(column: Column) -> bool:
    return column.dtype.kind in "iuf" and (column.length > 1 or column.load is not None)


def _holds_flags(column: Column) -> bool:
    return column.dtype.kind in "iu" and is_flag_label(column.label)


def _find_matches(columns: list[Column], requested: str | int) -> list[Column]:
    """Return the matches of the strictest predicate, preferring valid and default channels."""
    predicates = _iter_match_predicates(str(requested).strip())
    groups = filter(None, (list(filter(predicate, columns)) for predicate in predicates))
    matches = min(groups, key=lambda group: all(c.error_message for c in group), default=[])
    matches = [column for column in matches if not column.is_explicit_only] or matches
    return [column for column in matches if not column.error_message] or matches


def _iter_match_predicates(requested: str) -> Iterator[Callable[[Column], bool]]:
    """Yield predicates that match a column to ``requested``, the strictest first."""
    path = requested.strip("/")
    folded = path.casefold()
    yield lambda c: c.name in (requested, path)
    yield lambda c: requested in (c.label, *c.aliases)
    yield lambda c: folded in map(str.casefold, (c.name, c.label, *c.aliases))
    yield lambda c: requested == str(c.number)
    yield lambda c: c.name.casefold().endswith(f"/{folded}")
    # A dataset or group name matches its columns, and a detector name matches its channels.
    yield lambda c: c.name.casefold().startswith((f"{folded}/", f"{folded}:"))


def _format_channel_choices(columns: list[Column], candidates: Collection[Column] = ()) -> str:
    usable = [
        c
        for c in columns
        if c in candidates or (not c.error_message and (c.label or not c.is_explicit_only))
    ]
    if not usable:
        return "the file holds no series of numbers"
    usable.sort(key=lambda column: column.is_explicit_only)
    names = list(build_channel_names(usable).values())[:_MAX_LISTED_CHANNELS]
    listed = ", ".join(name if name.isdecimal() else repr(name[:80]) for name in names)
    remainder = f" and {len(usable) - len(names)} more" if len(usable) > len(names) else ""
    numbering_hint = " (columns count from 0)" if names[0].isdecimal() else ""
    return f"choose with channel= from {listed}{remainder}{numbering_hint}"
