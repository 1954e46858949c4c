"""Replay of a function's CUDA kernels from a graph, which removes the cost of launching them."""

import collections
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

_EAGER_CALL_COUNT = 2  # for each signature; a function that is rarely called is never captured
# Each graph keeps the memory of its temporaries, and large kernels hide their launch cost anyway.
_MAX_GRAPH_COUNT, _MAX_ARGUMENT_SIZE = 8, 2**21


class GraphedFunction:
    """Calls ``function(*arguments)``, from a CUDA graph once the same signature recurs.

    The signature is the shape, dtype and device of each tensor, and the value of each other
    argument. `function` returns a tuple of tensors, modifies no argument, and draws no random
    numbers. Any other tensor that it reads must outlive this object. If it synchronizes with the
    host, as a user's model may, it always runs eagerly.
    """

    def __init__(self, function: Callable[..., tuple[Tensor, ...]]) -> None:
        self.function = function
        self._call_counts: collections.Counter[Hashable] = collections.Counter()
        self._graphs: dict[Hashable, _CapturedCall] = {}

    def __call__(self, *arguments: Any) -> tuple[Tensor, ...]:
        tensors = [value for value in arguments if isinstance(value, Tensor)]
        if not tensors[0].is_cuda or max(map(Tensor.numel, tensors)) > _MAX_ARGUMENT_SIZE:
            return self.function(*arguments)
        signature = tuple(
            (value.shape, value.dtype, value.device) if isinstance(value, Tensor) else value
            for value in arguments
        )
        self._call_counts[signature] += 1
        with torch.cuda.device(tensors[0].device):
            is_due = self._call_counts[signature] == _EAGER_CALL_COUNT + 1
            has_capacity = len(self._graphs) < _MAX_GRAPH_COUNT
            if is_due and has_capacity and _is_asynchronous(self.function, arguments):
                self._capture_graph(signature, arguments)
            graph = self._graphs.get(signature)
            return graph.replay(arguments) if graph else self.function(*arguments)

    def _capture_graph(self, signature: Hashable, arguments: tuple[Any, ...]) -> None:
        stream = torch.cuda.current_stream()
        try:
            self._graphs[signature] = _CapturedCall(self.function, arguments)
        except RuntimeError:  # an operation that CUDA cannot capture
            torch.cuda.set_stream(stream)


class _CapturedCall:
    def __init__(self, function: Callable[..., tuple[Tensor, ...]], arguments: tuple) -> None:
        self._inputs = [
            value.clone() if isinstance(value, Tensor) else value for value in arguments
        ]
        self._graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # cuBLAS allocates a workspace for each new stream
            function(*self._inputs)
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._outputs = function(*self._inputs)

    def replay(self, arguments: tuple[Any, ...]) -> tuple[Tensor, ...]:
        for static, value in zip(self._inputs, arguments, strict=True):
            if isinstance(value, Tensor):
                static.copy_(value)
        self._graph.replay()
        return tuple(output.clone() for output in self._outputs)


def _is_asynchronous(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
    """Run `function`, and return whether it did so without waiting for the device."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # the mode announces that it is a prototype
        torch.cuda.set_sync_debug_mode("error")
        try:
            function(*arguments)
        except RuntimeError:
            return False
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    return True
