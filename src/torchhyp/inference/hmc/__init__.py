"""Batched Hamiltonian Monte Carlo. Start at `method`."""
