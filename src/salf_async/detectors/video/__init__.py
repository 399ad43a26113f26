"""`video`: a multimodal detector of text, audio and frames."""
