"""From a time series to whitened power, and from whitened power to a summary."""
