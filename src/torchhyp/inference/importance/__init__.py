"""Adaptive importance sampling, for models of few parameters. Start at `method`."""
