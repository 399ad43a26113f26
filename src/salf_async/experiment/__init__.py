"""Experiment protocols of SALF: learning, validation, testing and their controls."""
