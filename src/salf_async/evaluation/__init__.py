"""Evaluation of detectors under probes: the evaluation set, the trials, and the grid of both."""
