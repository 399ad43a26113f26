"""The run directory, its append-only logs, their records and their migrations."""
