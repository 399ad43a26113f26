"""A retrying, rate-limited HTTP POST, for language models and `http` detectors."""
