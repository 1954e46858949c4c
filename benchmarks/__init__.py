"""Timings beside peers and floors, and simulations too large for the tests."""
