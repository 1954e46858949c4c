"""A cache for constant tensors, such as interpolation matrices."""

import functools
from collections.abc import Callable
from typing import Any, cast

import torch


def cache_constant[Function: Callable[..., Any]](build: Function) -> Function:
    """Cache the result of `build`, which callers must not modify.

    Nothing is evicted, because a CUDA graph reads the tensors by their addresses.
    """

    @functools.cache
    def build_once(*arguments: Any) -> Any:
        with torch.inference_mode(False):  # inference tensors cannot be saved for a backward pass
            return build(*arguments)

    def get_constant(*arguments: Any) -> Any:
        return build_once(*arguments)

    # This is all that torch.compiler.assume_constant_result does, after importing the compiler.
    get_constant._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return cast(Function, get_constant)
