"""Compute the metrics and the findings of a run that has been read."""
