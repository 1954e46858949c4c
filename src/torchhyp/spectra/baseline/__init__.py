"""The smooth spectrum under a periodogram. Start at `fitting`."""
