"""Encoders and the training loop, which several detectors share."""
