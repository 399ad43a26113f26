"""Shared by `llm` and `debate`: examples, evidence, playbooks, calibration and training."""
