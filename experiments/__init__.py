"""The papers' results, one script each. ``python -m experiments --help`` runs them.

A script is a file ``e<number>_<name>.py`` with a function ``run_experiment(context) -> dict``. It
plots on ``context.create_figure(...)`` and returns its results. Scripts use torchhyp's public
names, except that `e09_glitch` needs the whitened coefficients, which `whiten` does not return.
"""
