"""The main job: a time series in, a report out."""
