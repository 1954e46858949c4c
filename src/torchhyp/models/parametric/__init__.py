"""A PSD with physical parameters. Start at `model`."""
