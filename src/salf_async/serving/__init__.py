"""Scoring with a saved detector, outside a run: the classifier, the server and the stream."""
