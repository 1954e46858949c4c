"""Derive the uniform time grid of a file's rows from a time column or a declared sample rate."""
