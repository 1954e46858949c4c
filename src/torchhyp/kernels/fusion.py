"""Fusion of a function's elementwise CUDA kernels, once it has processed enough data."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_COMPILE_THRESHOLD = 2**32  # elements; their eager time is about the time that compiling takes


class FusedFunction[Result]:
    """Calls ``function(values, *arguments)``, through `torch.compile` in a long job on CUDA."""

    def __init__(self, function: Callable[..., Result]) -> None:
        self.function = function
        self._element_count = 0
        self._compiled: Callable[..., Result] | None = None

    def __call__(self, values: Tensor, *arguments: Any) -> Result:
        if not values.is_cuda:
            return self.function(values, *arguments)
        self._element_count += values.numel()
        if self._element_count < _COMPILE_THRESHOLD:
            return self.function(values, *arguments)
        self._compiled = self._compiled or torch.compile(self.function, dynamic=True)
        try:
            return self._compiled(values, *arguments)
        except torch._dynamo.exc.TorchDynamoException as error:  # such as a missing Triton
            warnings.warn(f"torch.compile failed, so kernels stay unfused: {error}", stacklevel=2)
            self._compiled = self.function
            return self.function(values, *arguments)
