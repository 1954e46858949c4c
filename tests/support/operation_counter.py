"""Counts of the tensor operations and host synchronizations that a call would have on CUDA."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# These return a Python number, or a tensor whose shape depends on the data.
_SYNCHRONIZING_NAMES = {"_local_scalar_dense", "equal", "nonzero", "_linalg_check_errors"}


class OperationCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operation_count = self.wait_count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        has_mask = name.startswith("index") and isinstance(args[1], list)
        has_mask = has_mask and any(i is not None and i.dtype == torch.bool for i in args[1])
        self.operation_count += not operation.is_view
        self.wait_count += has_mask or name in _SYNCHRONIZING_NAMES
        return operation(*args, **(kwargs or {}))


def count_operations(function):
    """Return the operations and waits of a second call, when constants have been cached."""
    function()
    with OperationCounter() as counter:
        function()
    return counter.operation_count, counter.wait_count
