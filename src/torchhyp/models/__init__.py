"""Priors and likelihoods joined into posteriors over named parameters."""
