"""Channel patterns: ``all``, or a name with shell wildcards."""

from fnmatch import fnmatchcase

ALL_CHANNELS = "all"


def is_pattern(text: object) -> bool:
    """Whether ``text`` has the syntax of a pattern. A channel of that name takes precedence."""
    return isinstance(text, str) and (text.casefold() == ALL_CHANNELS or bool(set(text) & {*"*?["}))


def matches_pattern(name: str, pattern: str) -> bool:
    pattern = pattern.casefold().strip("/")
    return pattern == ALL_CHANNELS or fnmatchcase(name.casefold(), pattern)
