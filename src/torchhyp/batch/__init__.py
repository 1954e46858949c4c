"""Analyse many files and channels into one directory. Start at `runner`.

inputs, joining → runner (stacks of equal series) → records → directory (summary, overview)
"""
