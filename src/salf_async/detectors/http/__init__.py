"""`http`: a classifier behind a URL."""
