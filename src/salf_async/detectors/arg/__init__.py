"""`arg` and `arg-d`: an encoder guided by an LLM's rationales."""
