"""Direct integration of a bin's posterior. Start at `method`."""
