"""LLM calls: routing, request format, pricing, budget and caching, and the embedded server."""
