"""Adversarial training: attacks on training items, candidate detectors, and model selection."""
