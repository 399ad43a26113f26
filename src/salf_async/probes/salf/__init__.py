"""`salf`: an LLM rewrites an item, and optimises its prompt from the target's verdicts."""
