"""`cascade`: a certified local model answers what it can, and an LLM gets the rest."""
