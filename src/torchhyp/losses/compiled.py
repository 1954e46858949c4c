"""Access to the cached tables under torch.compile. Importing this loads the compiler."""

from typing import Any

import torch
from torch import Tensor

from .table_cache import get_cached_table


@torch.compiler.assume_constant_result
def get_constant_table(*arguments: Any) -> Tensor:
    """Call ``get_cached_table`` while tracing, and embed the result in the graph."""
    return get_cached_table(*arguments)
