"""The entry point of ``log_kve`` under torch.compile. Importing this loads the compiler."""

import torch

from . import custom_op  # noqa: F401 (registers the operator before tracing starts)
from .autograd import compute_partials

# Dynamo rejects an autograd Function with a forward-mode rule, so it must not trace this call.
compute_traced_partials = torch.compiler.allow_in_graph(compute_partials)
