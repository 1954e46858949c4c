"""From a model to a posterior."""
