"""`debate`: two teams of LLM debaters argue, and an LLM judge gives the verdict."""
