"""Constraints on a rewrite: what it must preserve, and how it is extracted from a reply."""
