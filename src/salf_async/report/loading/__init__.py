"""Read a run directory."""
