"""Keep the names in users' files from acting as commands in terminals and spreadsheets."""

import re
from typing import Any


def escape_control_characters(text: str) -> str:
    r"""Replace each character that is not printable by its escape sequence.

    >>> print(escape_control_characters("é\x1b[2J\n"))
    é\x1b[2J\n
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape_formula(cell: Any) -> Any:
    """Prefix a quote to text that a spreadsheet would evaluate. Other values are unchanged."""
    if not isinstance(cell, str):
        return cell
    text = cell.encode(errors="backslashreplace").decode()  # a file name may not be valid UTF-8
    return re.sub(r"^(?=[=+@\t\r-])", "'", text)
