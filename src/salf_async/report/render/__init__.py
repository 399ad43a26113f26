"""Render a report as terminal text, HTML and export files."""
