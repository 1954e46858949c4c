"""Batched variational inference. Start at `method`."""
