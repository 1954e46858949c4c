"""File formats, each parsed into named columns. `registry` lists them."""

from .registry import read_columns

__all__ = ["read_columns"]
