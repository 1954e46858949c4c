"""What noise models share: likelihoods, priors and coordinates. Start at `families`."""
