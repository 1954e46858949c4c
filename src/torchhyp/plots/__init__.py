"""Figures, drawn without pyplot and its global state."""
