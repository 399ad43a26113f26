"""Video decoding and feature extraction, and AgentAug's synthetic records."""
