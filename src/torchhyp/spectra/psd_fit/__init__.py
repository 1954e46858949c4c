"""The PSD at full resolution, lines included. Start at `fitting`."""
